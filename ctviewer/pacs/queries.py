"""Queries for studies, for the series of a study, and for a patient's prior chest studies."""

import datetime
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from ctviewer.errors import InputError
from ctviewer.imaging.body_parts import is_non_chest_body_part
from ctviewer.imaging.series import RADIOGRAPH_MODALITIES, DicomMetadata
from ctviewer.pacs.connection import Connection
from ctviewer.readers.dicom.attributes import get_decimal_values, get_text_value, read_metadata
from ctviewer.readers.studies import is_prior

MAX_MATCH_COUNT = 2000
_MAX_KEY_LENGTH = 64


@dataclass(frozen=True)
class Query:
    """The criteria of a study query. An empty field matches any value."""

    patient_name: str = ""
    patient_id: str = ""
    accession: str = ""
    since: str = ""
    until: str = ""
    modality: str = ""


@dataclass(frozen=True)
class QueryMatch:
    """A study or series in a query response."""

    metadata: DicomMetadata
    modalities: str
    instance_count: int | None


@dataclass(frozen=True)
class QueryResult:
    """The result of a query."""

    matches: list[QueryMatch]
    warning: str = ""
    """The reason that the result may be incomplete."""


def _to_dicom_date(text: str) -> str:
    """Return the ISO date `text` as YYYYMMDD, or an empty string if it is blank."""
    try:
        return f"{datetime.date.fromisoformat(text.strip()):%Y%m%d}" if text.strip() else ""
    except ValueError:
        raise InputError(f"{text} is not a date in the form YYYY-MM-DD.") from None


def _run_query(connection: Connection, level: str, **keys: str) -> QueryResult:
    """Return up to `MAX_MATCH_COUNT` matches of `keys` at `level`. An error after the first match becomes a warning."""
    if any(len(value) > _MAX_KEY_LENGTH or "\\" in value for value in keys.values()):
        raise InputError(f"A search term may have up to {_MAX_KEY_LENGTH} characters, and no backslash.")
    modality_keyword = "ModalitiesInStudy" if level == "STUDY" else "Modality"
    count_keyword = f"NumberOf{level.capitalize()}RelatedInstances"
    matches: list[QueryMatch] = []
    try:
        for dataset in connection.find_matches(level, {modality_keyword: "", count_keyword: ""} | keys):
            if len(matches) == MAX_MATCH_COUNT:
                return QueryResult(matches, f"There are more than {MAX_MATCH_COUNT:,} matches; narrow the search.")
            counts = get_decimal_values(dataset, count_keyword, 1)
            instance_count = int(counts[0]) if counts else None
            matches.append(
                QueryMatch(read_metadata(dataset), get_text_value(dataset, modality_keyword), instance_count)
            )
    except InputError as error:
        if not matches:
            raise
        return QueryResult(matches, f"The list is not complete: {error}")
    return QueryResult(matches)


def find_studies(connection: Connection, query: Query) -> QueryResult:
    """Return the studies that match `query`, newest first.

    `query.patient_name` matches by prefix, and may be "Family Given" or "Family, Given".
    """
    start_date = _to_dicom_date(query.since)
    end_date = _to_dicom_date(query.until)
    keys = {
        "PatientID": query.patient_id.strip(),
        "AccessionNumber": query.accession.strip(),
        "StudyDate": f"{start_date}-{end_date}" if start_date or end_date else "",
        "ModalitiesInStudy": query.modality.strip().upper(),
        "PatientBirthDate": "",
        "StudyTime": "",
        "StudyDescription": "",
        "StudyInstanceUID": "",
    }
    name_pattern = "".join(f"{word.rstrip('*')}*" for word in query.patient_name.replace(",", " ").split())
    result = _run_query(connection, "STUDY", **keys, PatientName=name_pattern)
    matches = result.matches
    ascii_pattern = re.sub(r"[^ -~]+", "*", name_pattern)
    if not matches and ascii_pattern != name_pattern and len(ascii_pattern.replace("*", "")) > 2:
        # Many servers cannot match non-ASCII letters, so those become wildcards and the matches are filtered locally.
        result = _run_query(connection, "STUDY", **keys, PatientName=ascii_pattern)
        matches = [
            match
            for match in result.matches
            if fnmatchcase(match.metadata.patient_name.casefold(), name_pattern.casefold())
        ]
    return QueryResult(sorted(matches, key=lambda match: match.metadata.study_datetime, reverse=True), result.warning)


def find_series(connection: Connection, study_uid: str) -> QueryResult:
    """Return the series of the study `study_uid`."""
    return _run_query(connection, "SERIES", StudyInstanceUID=study_uid, SeriesInstanceUID="", SeriesDescription="")


def find_priors(connection: Connection, current: DicomMetadata) -> QueryResult:
    """Return the patient's CT and X-ray studies before `current`, except those described as another body part."""
    if not current.patient_id.strip("*? "):
        raise InputError("The open study has no patient ID to search by.")
    result = find_studies(connection, Query(patient_id=current.patient_id))
    priors = [
        match
        for match in result.matches
        if is_prior(match.metadata, current)
        and set(match.modalities.split() or ["CT"]) & {"CT", *RADIOGRAPH_MODALITIES}
        and not is_non_chest_body_part(match.metadata.study_description)
    ]
    warning = result.warning
    if mismatch_count := sum(match.metadata.patient != current.patient for match in result.matches):
        verb = "was" if mismatch_count == 1 else "were"
        warning += f" {mismatch_count} with this ID but another name or birth date {verb} left out."
    return QueryResult(priors, warning.strip())
