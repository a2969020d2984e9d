"""Evaluates the bundled radiograph U-Net, and writes the metrics to its card."""

import json

import numpy as np
from anatomy_datasets import Radiograph, read_csv_rows
from msgspec import structs

from ctviewer.analysis.resampling import resize_image
from ctviewer.inference.models.bundle import write_card
from ctviewer.inference.models.repository import get_radiograph_segmentation_model
from ctviewer.inference.models.segmentation import RadiographSegmentationConfig
from ctviewer.inference.radiograph_anatomy import segment_radiograph
from ctviewer.training.data.masks import find_mask

_CORRUPTIONS = {
    "upper 55%": lambda image: image[: round(0.55 * len(image))],
    "lower 40%": lambda image: image[round(0.6 * len(image)) :],
    "upper half": lambda image: image[: len(image) // 2],
    "lower half": lambda image: image[len(image) // 2 :],
    "one side": lambda image: image[:, : image.shape[1] // 2],
    "negative": lambda image: 255 - image,
}


def _count_rejections(images: list[np.ndarray]) -> dict[str, int]:
    count = sum(bool(segment_radiograph(np.ascontiguousarray(image)).rejection_reason) for image in images)
    return {"films": len(images), "declined": count}


def _compute_mean_dice(radiographs: list[Radiograph], name: str) -> dict[str, float]:
    scores = []
    for radiograph in radiographs:
        predicted_mask = getattr(segment_radiograph(radiograph.read_image()), name) > 0
        ground_truth = resize_image(find_mask(str(radiograph.path), name), *predicted_mask.shape) > 127
        scores.append(2 * (predicted_mask & ground_truth).sum() / (predicted_mask.sum() + ground_truth.sum()))
    return {"films": len(radiographs), "mean": round(float(np.mean(scores)), 4)}


def compute_ratio_errors(radiographs: list[Radiograph]) -> np.ndarray:
    """Return the cardiothoracic ratio errors against `ratios.csv`; infinite where the model gives no ratio."""
    reference_ratios = {
        row["file"]: row["cardiothoracic_ratio"] for row in read_csv_rows(radiographs[0].path.parent / "ratios.csv")
    }
    errors = []
    for radiograph in (radiograph for radiograph in radiographs if reference_ratios.get(radiograph.path.name)):
        anatomy = segment_radiograph(image := radiograph.read_image())
        diameters = anatomy.measure_diameters(image.shape)
        errors.append(diameters.ratio - float(reference_ratios[radiograph.path.name]) if diameters else np.inf)
    return np.array(errors)


def write_test_metrics(radiographs: list[Radiograph], laterals: list[np.ndarray]) -> None:
    """Evaluate the held-out `radiographs` and `laterals`, and write the metrics to the model card."""
    by_source = {
        name: [radiograph for radiograph in radiographs if radiograph.source == name]
        for name in dict.fromkeys(radiograph.source for radiograph in radiographs)
    }
    normal_images = [radiograph.read_image() for radiograph in radiographs if radiograph.is_normal]
    errors = np.abs(compute_ratio_errors(by_source["xray-heart"]))
    test_metrics = {
        "lung_dice": _compute_mean_dice(by_source["xray"], "lungs"),
        "heart_dice": _compute_mean_dice(by_source["xray-heart"], "heart"),
        "ratio": {
            "films": len(errors),
            "within_0.03": int((errors <= 0.03).sum()),
            "median_error": round(float(np.median(errors)), 3),
        },
        "whole": {
            name: _count_rejections([radiograph.read_image() for radiograph in subset])
            for name, subset in by_source.items()
        },
        "spoiled": {
            name: _count_rejections(list(map(corrupt, normal_images))) for name, corrupt in _CORRUPTIONS.items()
        },
        "lateral": _count_rejections(laterals),
    }
    print(json.dumps(test_metrics))
    model = get_radiograph_segmentation_model()
    config = structs.replace(model.card.get_task(RadiographSegmentationConfig), test_metrics=test_metrics)
    write_card(model.directory, model.card.with_task(config))
