"""The texture features of the selected ellipse or lesion, compared with the patient's unaffected lung."""

from PySide6.QtWidgets import QWidget

from ctviewer.analysis.annotations import rasterize_ellipse
from ctviewer.analysis.features import (
    DEFAULT_BIN_WIDTH,
    FEATURE_DESCRIPTIONS,
    compute_radiomic_features,
    extract_unaffected_lung,
    format_extraction_settings,
)
from ctviewer.analysis.lungs import Lungs
from ctviewer.analysis.reformat import SLICE
from ctviewer.imaging.cropped_mask import CroppedMask
from ctviewer.ui.dialogs.task import TaskDialog
from ctviewer.ui.widgets import Table, create_button, create_column, create_label, create_row
from ctviewer.workspace.session import Session
from ctviewer.workspace.viewer.series_view_model import SeriesViewModel


class TextureDialog(TaskDialog):
    """One row for each texture feature of `region`, with its description."""

    def __init__(
        self, parent: QWidget, session: Session, view_model: SeriesViewModel, title: str, region: CroppedMask
    ) -> None:
        super().__init__(parent, session, "Texture")
        self.table = Table("Feature", title, "Unaffected lung", "Description")
        settings_text = format_extraction_settings(DEFAULT_BIN_WIDTH)
        note = f"Unaffected lung: the same slices, excluding opacity or lesions. {settings_text}."
        self.setLayout(
            create_column(
                self.table,
                create_label(note, "muted", wrap=True),
                self.status_bar,
                create_row(None, create_button("Close", self.close)),
                margin=16,
            )
        )
        self.resize(1060, 600)
        series = view_model.series
        segmentation = view_model.layers.lung_segmentation
        lungs = Lungs(series, segmentation.labels) if segmentation and not segmentation.spans_image else None
        lesion_regions = [item.lesion.region for item in view_model.annotations.committed_items if item.lesion]

        def compute_feature_columns(_progress: object) -> list[dict[str, float | None]]:
            regions = [
                region,
                extract_unaffected_lung(lungs, region.box[0], [region, *lesion_regions]) if lungs else None,
            ]
            return [compute_radiomic_features(series, roi) if roi and roi.mask.any() else {} for roi in regions]

        self.task_runner.start("Measuring", compute_feature_columns, self._show_features)

    def _show_features(self, feature_columns: list[dict[str, float | None]]) -> str:
        def format_row(name: str) -> list[str]:
            title = name.replace("_", " ").capitalize().replace("Glcm", "GLCM")
            values = [features.get(name) for features in feature_columns]
            return [title, *("" if value is None else f"{value:.4g}" for value in values), FEATURE_DESCRIPTIONS[name]]

        self.table.set_rows(map(format_row, FEATURE_DESCRIPTIONS))
        return ""


def open_texture_dialog(parent: QWidget, session: Session, view_model: SeriesViewModel) -> None:
    """Open the dialog for the selected annotation of `view_model`, or notify the user that none is suitable."""
    item = view_model.annotations.selected_item
    if item and item.lesion:
        TextureDialog(parent, session, view_model, item.title, item.lesion.region).open()
    elif item and item.tool == "ellipse" and item.axis == SLICE:
        region = rasterize_ellipse(item, view_model.series.get_slice(item.position).shape)
        TextureDialog(parent, session, view_model, item.title, region).open()
    else:
        session.notifications.show_message("Select a lesion, or an ellipse on a slice, to see its texture.")
