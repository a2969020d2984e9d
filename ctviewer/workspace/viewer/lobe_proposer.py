"""Proposes the lobe of each of the reader's nodules, as soon as the lungs of its series are segmented."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import msgspec

from ctviewer.analysis.annotation_serialization import StoredAnnotation
from ctviewer.analysis.lesions.measurements import Lesion
from ctviewer.analysis.lobes import LobeModel, assign_lobe, fit_lobes
from ctviewer.analysis.lungs import Lungs
from ctviewer.analysis.stored_masks import StoredMask
from ctviewer.services.worker_thread import CancellationToken, Dispatcher, WorkerThread
from ctviewer.workspace.viewer.series_view_model import SeriesViewModel


@dataclass
class _SeriesState:
    skipped_masks: set[StoredMask | None]
    """The masks that are being located, that lie in no lobe, or that were stored without one."""
    get_lobe_model: Callable[[], LobeModel | None] | None = None
    """It fits the model on its first call. None until the lungs are segmented."""


def _lacks_lobe(annotation: StoredAnnotation) -> bool:
    description = annotation.lesion_description
    return bool(description and description.nodule_type and not annotation.lesion_properties.lobe)


class LobeProposer:
    """A proposal is saved without an undo step, and never replaces the reader's lobe."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._worker = WorkerThread("propose-lobe", dispatcher)
        self._states: dict[SeriesViewModel, _SeriesState] = {}

    @property
    def busy(self) -> bool:
        return self._worker.busy

    def attach_series(self, view_model: SeriesViewModel) -> None:
        """Propose lobes for the loaded `view_model` from now on. Opening a study does not change its report."""
        annotations = (entry.annotation for entry in view_model.report.value.entries)
        self._states[view_model] = _SeriesState({item.lesion_mask for item in annotations if _lacks_lobe(item)})
        view_model.report.changed.connect(self.request_lobes)

    def detach_series(self, view_model: SeriesViewModel) -> None:
        """Release `view_model`, which is no longer displayed."""
        if self._states.pop(view_model, None):
            view_model.report.changed.disconnect(self.request_lobes)

    def request_lobes(self) -> None:
        """Start locating each nodule that has no lobe yet."""
        for view_model, state in self._states.items():
            for entry in view_model.report.value.entries:
                mask = entry.annotation.lesion_mask
                if not _lacks_lobe(entry.annotation) or mask in state.skipped_masks:
                    continue
                item = view_model.annotations.get_item(entry.id)
                segmentation = view_model.layers.lung_segmentation
                if item and item.lesion and segmentation and not segmentation.spans_image:
                    lungs = Lungs(view_model.series, segmentation.labels)
                    state.get_lobe_model = state.get_lobe_model or cache(partial(fit_lobes, lungs))
                    state.skipped_masks.add(mask)
                    job = partial(self._locate_lesion, view_model, state.get_lobe_model, entry.annotation, item.lesion)
                    self._worker.submit(job, queue=True)

    def _locate_lesion(
        self,
        view_model: SeriesViewModel,
        get_lobe_model: Callable[[], LobeModel | None],
        annotation: StoredAnnotation,
        lesion: Lesion,
        token: CancellationToken,
    ) -> None:
        located = assign_lobe(lesion, get_lobe_model(), view_model.series.header)
        if located.lobe:
            token.dispatch(partial(self._store_lobe, view_model, annotation, located))

    def _store_lobe(self, view_model: SeriesViewModel, annotation: StoredAnnotation, located: Lesion) -> None:
        """Store the lobe of `located`, unless the mask of `annotation` has been edited in the meantime."""
        if view_model not in self._states:
            return
        self._states[view_model].skipped_masks.discard(annotation.lesion_mask)
        report = view_model.report
        entry = report.value.get_entry(annotation.id)
        if entry and entry.annotation.lesion_mask == annotation.lesion_mask:
            properties = msgspec.structs.replace(
                entry.annotation.lesion_properties, lobe=located.lobe, is_near_fissure=located.is_near_fissure
            )
            updated = msgspec.structs.replace(entry.annotation, lesion_properties=properties)
            report.edit_value(report.value.put_entry(replace(entry, annotation=updated)))

    def close(self) -> None:
        """Stop the worker thread."""
        self._worker.close()
