"""Fit the CT/radiograph classifier and the chest CT statistics: `python tools/train_modality_classifier.py DATA`.

DATA contains the directories named below. `TEST_DATASETS` are from other hospitals and are only evaluated.
"""

import json
import sys
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from ctviewer import load
from ctviewer.imaging.windows import WINDOW_PRESETS, Window
from ctviewer.inference.input_validation import CHEST_CT_STATISTICS_PATH, compute_chest_features
from ctviewer.inference.models.card import PreprocessingConfig
from ctviewer.inference.preprocessing import preprocess_slice
from ctviewer.readers.files import find_files
from ctviewer.readers.modality import COEFFICIENTS_PATH, compute_modality_features
from ctviewer.readers.raster_images import read_pages
from ctviewer.storage import write_bytes

TRAINING_DATASETS = {"ct-covid": True, "ct-cancer": True, "ct-lesions": True, "xray": False, "xray-lateral": False}
TEST_DATASETS = {"ct-covid-other": True, "xray-other": False}
FULL_SCAN_PATH = "dicom/chest-covid"
"""A full scan, for the windows and the slices without lung that the image datasets lack."""


def _load_images(directory: Path) -> list[np.ndarray]:
    return [read_pages(file)[0].read_grayscale() for file in find_files([directory], []) if file.path.endswith(".jpg")]


def _fit_chest_ct(slices: list[np.ndarray]) -> None:
    preprocessed_slices = (preprocess_slice(image, PreprocessingConfig("lungs", 96), "ct") for image in slices)
    features = np.array([compute_chest_features(item.crop) for item in preprocessed_slices if item.is_usable])
    whitening = np.linalg.cholesky(np.linalg.inv(np.cov(features.T) + 3e-4 * np.eye(features.shape[1])))
    statistics = {"mean": features.mean(0).round(4).tolist(), "whitening": whitening.round(2).tolist()}
    write_bytes(CHEST_CT_STATISTICS_PATH, json.dumps(statistics).encode() + b"\n")


def main(data_directory: Path) -> None:
    examples = [
        (image, is_ct) for name, is_ct in TRAINING_DATASETS.items() for image in _load_images(data_directory / name)
    ]
    windows = (*WINDOW_PRESETS, Window(4000, 1000))
    examples += [
        (window.to_uint8(plane), True)
        for plane in load(data_directory / FULL_SCAN_PATH)[0].pixels
        for window in windows
    ]
    # Gamma augmentation, because the contrast of exported images varies widely.
    examples += [((image / 255) ** gamma, is_ct) for image, is_ct in examples[::2] for gamma in (0.6, 1.8)]
    features = [compute_modality_features(image) for image, _ in examples]
    model = LogisticRegression(C=30, max_iter=2000).fit(features, [is_ct for _, is_ct in examples])
    weights = {"weights": model.coef_[0].round(3).tolist(), "bias": round(float(model.intercept_[0]), 3)}
    write_bytes(COEFFICIENTS_PATH, json.dumps(weights).encode() + b"\n")
    _fit_chest_ct(
        [
            image
            for name, is_ct in TRAINING_DATASETS.items()
            if is_ct
            for image in _load_images(data_directory / name)[::3]
        ]
    )
    for name, is_ct in TEST_DATASETS.items():
        predictions = model.predict([compute_modality_features(image) for image in _load_images(data_directory / name)])
        print(f"{name}: {(predictions == is_ct).sum()} of {len(predictions)} correct")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
