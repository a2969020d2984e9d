"""The table of results that the worklist and `predict --csv` write."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ctviewer.analysis.opacities import flatten_opacities
from ctviewer.inference.results.summary import ResultSummary
from ctviewer.storage import write_csv

_Columns = list[tuple[str, object]]
"""The heading and the value of each cell."""


def _get_column_groups(row: ResultSummary) -> list[_Columns]:
    """Return the cells of `row` in groups. The table has each group's union of headings over all rows, in order."""
    findings: _Columns = []
    for name, finding in row.findings.items():
        findings += [(name, finding.probability), (f"{name}_call", finding.status), (f"{name}_place", finding.location)]
    return [
        [("source", row.source), ("model", row.model_name), ("verdict", row.predicted_label), ("reason", row.reason)],
        list(row.probabilities.items()),
        [
            ("note", row.note),
            ("status", row.status),
            ("wording", row.display_text),
            ("patient", row.patient),
            ("patient_id", row.patient_id),
            ("accession", row.accession),
            ("study_time", row.study_time),
            ("modality", row.modality),
            ("series", row.series_description),
            ("warnings", row.warnings),
        ],
        list(row.abnormal_probabilities.items()),
        findings,
        [("cardiothoracic_ratio", row.cardiothoracic_ratio), ("ratio_note", row.ratio_note)],
        list(flatten_opacities(row.opacities).items()),
        [(f"{name}_score", finding.score) for name, finding in row.findings.items() if finding.score is not None],
        list(row.measurements.items()),
        [(f"{name}_count", count) for name, count in row.detection_counts.items()],
        [("summary", row.summary)],
        [] if row.nodules is None else [("largest_nodule_mm", row.largest_nodule_mm)],
    ]


def write_results_csv(
    path: Path, rows: Sequence[ResultSummary], encoding: str = "utf-8", extra_cells: Sequence[Mapping[str, str]] = ()
) -> None:
    """Write `rows` to `path`, with a column for each class, finding and measurement that any of them has.

    `extra_cells` has further values, by heading, for each of the first rows.
    """
    records = [
        {(index, heading): value for index, group in enumerate(_get_column_groups(row)) for heading, value in group}
        for row in (ResultSummary(""), *rows)  # The empty row supplies the fixed headings if there is no other.
    ]
    extra_group_index = len(_get_column_groups(ResultSummary("")))
    for record, cells in zip(records[1:], extra_cells, strict=False):
        record.update({(extra_group_index, heading): value for heading, value in cells.items()})
    columns = sorted(dict.fromkeys(column for record in records for column in record), key=lambda column: column[0])
    values = ([record.get(column) for column in columns] for record in records[1:])
    write_csv(path, [[heading for _, heading in columns], *values], encoding)
