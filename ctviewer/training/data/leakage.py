"""Detects test-set leakage, using signatures of the training images that are stored with a model's weights.

A signature is 40 bytes: a hash of a 64-pixel thumbnail, and the signs of its 256 lowest-frequency DCT coefficients,
which are robust to resizing and JPEG compression. It contains no name, ID or path, and cannot be inverted to an image.
"""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import xxhash
from safetensors import SafetensorError, safe_open

from ctviewer.inference.models.bundle import WEIGHTS_FILENAME
from ctviewer.inference.models.tensors import TRAINING_SIGNATURES_TENSOR, update_tensors

SIGNATURE_WORD_COUNT = 5
"""The length of a signature in 64-bit words. The first word is the hash."""
EMPTY_SIGNATURES = np.zeros((0, SIGNATURE_WORD_COUNT), np.int64)
_MAX_HAMMING_DISTANCE = 24
"""The greatest number of signs in which two copies of an image differ."""


def compute_signature(thumbnail: np.ndarray) -> np.ndarray:
    """Return the signature of a square uint8 `thumbnail`."""
    signs = cv2.dct(thumbnail.astype(np.float32))[:16, :16] > 0
    return np.frombuffer(xxhash.xxh3_64_digest(thumbnail.tobytes()) + np.packbits(signs).tobytes(), "<i8")


def read_training_signatures(model_directory: Path) -> np.ndarray:
    """Return the signatures of the model in `model_directory`. A model from before they were stored has none."""
    try:
        with safe_open(model_directory / WEIGHTS_FILENAME, "numpy") as file:
            return file.get_tensor(TRAINING_SIGNATURES_TENSOR).astype(np.int64).reshape(-1, SIGNATURE_WORD_COUNT)
    except SafetensorError, ValueError:
        return EMPTY_SIGNATURES


def add_training_signatures(model_directory: Path, signatures: Sequence[np.ndarray]) -> None:
    """Add `signatures` to the model in `model_directory`. They are sorted, so their order reveals nothing."""
    merged = np.unique(np.concatenate([read_training_signatures(model_directory), *signatures]), axis=0)
    update_tensors(model_directory, {TRAINING_SIGNATURES_TENSOR: merged})


def _has_near_duplicate(signature: np.ndarray, training_signs: np.ndarray) -> bool:
    """Return whether `signature` is near one column of `training_signs`, and much nearer than to the fourth nearest.

    The second condition rejects the slices of a phantom, which are all near each other.
    """
    distances = sum(
        np.bitwise_count(training_words ^ word).astype(np.int16)
        for training_words, word in zip(training_signs, signature[1:].view(np.uint64), strict=True)
    )
    nearest = np.partition(distances, (0, 3))[:4] if training_signs.shape[1] > 3 else np.zeros(4)
    return bool(nearest[0] <= _MAX_HAMMING_DISTANCE and 3 * nearest[0] + 12 < nearest[3])


def match_signatures(case_signatures: Sequence[np.ndarray], training_signatures: np.ndarray) -> np.ndarray:
    """Return, for each case in `case_signatures`, whether any of its slices matches one of `training_signatures`."""
    training_hashes = set(training_signatures[:, 0].tolist())
    training_signs = np.ascontiguousarray(training_signatures[:, 1:].T).view(np.uint64)

    def is_match(signature: np.ndarray) -> bool:
        return signature[0] in training_hashes or _has_near_duplicate(signature, training_signs)

    return np.array([any(map(is_match, signatures)) for signatures in case_signatures], bool)
