"""The lesions of two displayed studies that the reader has not yet related, and what is proposed for each."""

from collections.abc import Sequence
from dataclasses import dataclass

from ctviewer.analysis.lesions.measurements import Lesion, compute_lesion_measurements
from ctviewer.analysis.registration import Registration
from ctviewer.imaging.cropped_mask import CroppedMask
from ctviewer.imaging.series import Series
from ctviewer.reporting.study_report import ReportEntry
from ctviewer.reporting.tracking import build_history
from ctviewer.services.lesion_matching import LesionMatch, ScanLesions, Segmenter, match_lesions
from ctviewer.workspace.viewer.series_view_model import SeriesViewModel


@dataclass(frozen=True, eq=False)
class Proposal:
    """What is proposed for one lesion, which has an entry in the prior's report, in the current one, or in both."""

    prior_entry: ReportEntry | None
    current_entry: ReportEntry | None
    match: LesionMatch
    """It has neither lesion if none has been looked for, as without a registration."""

    @property
    def entries(self) -> list[ReportEntry]:
        return [entry for entry in (self.prior_entry, self.current_entry) if entry]

    @property
    def id(self) -> str:
        return self.entries[0].id

    @property
    def can_be_confirmed(self) -> bool:
        return bool(self.match.prior and self.match.current) or not self.match.reason


def format_site_title(entry: ReportEntry) -> str:
    """Return the title of the site, in another study, at which the lesion `entry` is absent."""
    description = entry.annotation.lesion_description
    title = f"Site of {entry.annotation.name or entry.annotation.title.lower()}"
    return f"{title}, {description.lobe}" if description and description.lobe else title


def list_unrelated_entries(
    current: SeriesViewModel, prior: SeriesViewModel
) -> tuple[list[ReportEntry], list[ReportEntry]]:
    """Return the lesions of `current`, and those of `prior`, whose course between the two has not been stated."""
    report = current.report.value
    history = build_history(report, current.series.header.metadata.study_date)

    def is_unrelated(entry: ReportEntry) -> bool:
        track = history.get_track(entry.id)
        return bool(entry.annotation.lesion_mask) and (track is None or track.status in (None, "not yet measured"))

    paired_ids = {entry.prior_lesion_id for entry in report.entries}
    prior_entries = [entry for entry in prior.report.value.entries if entry.id not in paired_ids]
    return list(filter(is_unrelated, report.entries)), list(filter(is_unrelated, prior_entries))


@dataclass(frozen=True, eq=False)
class DisplayedLesions:
    """A snapshot of the lesions on one displayed series, which a worker thread may read."""

    series: Series
    unrelated_regions: Sequence[tuple[ReportEntry, CroppedMask]]
    related_regions: Sequence[CroppedMask]
    detected_lesions: Sequence[Lesion]

    @classmethod
    def from_view_model(cls, view_model: SeriesViewModel, unrelated_entries: Sequence[ReportEntry]) -> DisplayedLesions:
        """Return the lesions that are measured on the series of `view_model` or projected onto it."""
        annotations = view_model.annotations
        regions = {item.id: item.lesion.region for item in annotations.committed_items if item.lesion}
        regions |= annotations.projected_lesions
        unrelated_regions = [(entry, regions.pop(entry.id)) for entry in unrelated_entries if entry.id in regions]
        detected = [item.lesion for item in view_model.nodules.visible_items if item.status == "undecided"]
        return cls(view_model.series, unrelated_regions, list(regions.values()), detected)

    def measure_lesions(self) -> tuple[ScanLesions, dict[Lesion | None, ReportEntry]]:
        """Return the input of `match_lesions`, and the entry of each of its `lesions`."""

        def measure_region(region: CroppedMask) -> Lesion:
            return Lesion(region, compute_lesion_measurements(region, self.series))

        lesions = [measure_region(region) for _, region in self.unrelated_regions]
        paired_lesions = [measure_region(region) for region in self.related_regions]
        entries = (entry for entry, _ in self.unrelated_regions)
        scan = ScanLesions(self.series, lesions, self.detected_lesions, paired_lesions)
        return scan, dict(zip(lesions, entries, strict=True))


def create_proposals(
    current: DisplayedLesions, prior: DisplayedLesions, registration: Registration, segment: Segmenter
) -> list[Proposal]:
    """Return a proposal for each unrelated lesion of `current` and `prior`. It is meant for a worker thread."""
    current_scan, current_entries = current.measure_lesions()
    prior_scan, prior_entries = prior.measure_lesions()
    return [
        Proposal(prior_entries.get(match.prior), current_entries.get(match.current), match)
        for match in match_lesions(current_scan, prior_scan, registration, segment)
    ]
