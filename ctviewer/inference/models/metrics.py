"""A model's test metrics, as its card and the stored runs record them."""

from typing import Annotated, ClassVar

from msgspec import Meta, Struct, field


def format_with_interval(value: float | None, interval: tuple[float, float] | None, format_spec: str) -> str:
    """Return `value` and `interval` in `format_spec`, such as "84.2% (78.0% to 90.1%)", or "n/a" for None."""
    if value is None:
        return "n/a"
    if interval is None:
        return format(value, format_spec)
    lower, upper = interval
    return f"{value:{format_spec}} ({lower:{format_spec}} to {upper:{format_spec}})"


class ClassificationMetrics(Struct, frozen=True):
    """A classifier's metrics on labeled cases. A metric is None where it is undefined for those cases."""

    case_count: int = field(name="cases")
    group_count: int = field(name="groups")
    accuracy: float
    balanced_accuracy: float
    auc: float | None
    sensitivity: float | None
    specificity: float | None
    precision: float | None
    f1: float | None
    coverage: float = field(name="answered")
    """The fraction of the cases for which a label was predicted."""
    selective_error_rate: float | None = field(name="wrong_when_answered")
    """The fraction of those predictions that were wrong."""
    confusion: tuple[tuple[int, ...], ...]
    """The confusion matrix, with a row for each true class."""
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    """95% confidence intervals by metric name, clustered by patient."""
    abnormal_auc: float | None = None
    """The AUC of all other classes against the negative class."""

    TITLES: ClassVar[dict[str, str]] = {
        "accuracy": "Accuracy",
        "balanced_accuracy": "Balanced accuracy",
        "sensitivity": "Sensitivity",
        "specificity": "Specificity",
        "precision": "Precision",
        "f1": "F1",
        "auc": "AUC",
    }

    @property
    def titles(self) -> dict[str, str]:
        """The display title of each metric, by name."""
        if len(self.confusion) == 2:
            return dict(self.TITLES)
        titles = {} if self.abnormal_auc is None else {"abnormal_auc": "AUC, abnormal against not"}
        for name, title in self.TITLES.items():
            titles[name] = title if "accuracy" in name else f"{title}, mean of the classes"
        return titles

    def format_metric(self, name: str) -> str:
        """Return the metric `name` with its interval."""
        format_spec = ".3f" if name in ("auc", "abnormal_auc", "f1") else ".1%"
        return format_with_interval(getattr(self, name), self.intervals.get(name), format_spec)


class FindingMetrics(Struct, frozen=True):
    """One finding's metrics on the cases in which it is labeled present or absent."""

    auc: float | None
    interval: tuple[float, float] | None
    """The 95% confidence interval of `auc`, from a bootstrap over groups."""
    positive_counts: tuple[int, int, int] = field(name="with_it")
    """The numbers of positive cases that were predicted present, unsure and absent."""
    negative_counts: tuple[int, int, int] = field(name="without_it")

    HEADINGS: ClassVar = ("AUC", "With it: present / unsure / absent", "Without it: present / unsure / absent")
    SUMMARY_HEADINGS: ClassVar = ("AUC", "Sensitivity", "With it: detected / borderline", "Without it")
    SENSITIVITY_NOTE: ClassVar = (
        "Sensitivity counts detected and borderline calls. A finding that is not detected may still be there."
    )

    @property
    def is_above_chance(self) -> bool:
        return bool(self.interval and self.interval[0] > 0.5)

    @property
    def sensitivity(self) -> float | None:
        """The fraction of the positive cases that were predicted present or unsure; None if there are none."""
        positive_count = sum(self.positive_counts)
        return sum(self.positive_counts[:2]) / positive_count if positive_count else None

    def format_row(self) -> tuple[str, ...]:
        """Return one table cell for each of `HEADINGS`."""
        count_cells = (
            " / ".join(f"{count:,}" for count in counts) for counts in (self.positive_counts, self.negative_counts)
        )
        return format_with_interval(self.auc, self.interval, ".2f"), *count_cells

    def format_summary_row(self) -> tuple[str, ...]:
        """Return one table cell for each of `SUMMARY_HEADINGS`."""
        count_cells = (
            f"{counts[0]:,} / {counts[1]:,} of {sum(counts):,}"
            for counts in (self.positive_counts, self.negative_counts)
        )
        auc_cell = format_with_interval(self.auc, self.interval, ".2f")
        return auc_cell, format_with_interval(self.sensitivity, None, ".0%"), *count_cells


class NegativePredictionCount(Struct, frozen=True):
    """The number of cases in one test subset for which the negative class was predicted."""

    title: str
    case_count: Annotated[int, Meta(gt=0)] = field(name="cases")
    negative_count: int = field(name="cleared")


class SegmentationMetrics(Struct, frozen=True):
    """The agreement of a CT segmentation with the ground truth, as means over the patients of one test set."""

    title: str
    patient_count: int = field(name="patients")
    opacity_dice: float | None
    """The mean over the patients who have opacity."""
    within_two_points_count: int = field(name="within_two_points")
    """The number of patients whose opacity percentage is within 2 points of the ground truth."""
    lung_dice: float | None
    lesion_in_lung_fraction: float | None = field(name="lesions_in_lungs")
    """The fraction of the ground-truth lesions that lies inside the predicted lungs."""

    HEADINGS: ClassVar = ("Patients", "Opacity Dice", "Share of lung within 2 points", "Lung Dice")

    def format_row(self) -> tuple[str, ...]:
        """Return one table cell for each of `HEADINGS`."""
        return (
            f"{self.patient_count:,}",
            format_with_interval(self.opacity_dice, None, ".3f"),
            f"{self.within_two_points_count:,}",
            format_with_interval(self.lung_dice, None, ".3f"),
        )
