"""The content-based identity of a series: its patient key and a hash of each slice's pixel values.

Stored records depend on these hashes. A change to them, or to the values that a reader returns, needs a migration.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

import numpy as np
import xxhash

PatientKey = tuple[str, str, str]
"""Patient ID, case-folded name and birth date. Stored keys hash its `repr`, so it must stay a built-in tuple."""


def create_patient_key(patient_id: str, name: str, birth_date: str) -> PatientKey:
    """Return the key that must be equal for two series or records to belong to the same patient."""
    return patient_id, name.casefold(), birth_date


def compute_stored_key(content: object) -> str:
    """Return the truncated SHA-256 of `ascii(content)`, as record format 1 did. It is stored, so it must not change."""
    return hashlib.sha256(ascii(content).encode()).hexdigest()[:24]


def compute_digest(content: object) -> str:
    """Return the 128-bit XXH3 hash of `ascii(content)`, in hexadecimal."""
    return xxhash.xxh3_128_hexdigest(ascii(content).encode())


def compute_slice_hash(pixels: np.ndarray) -> int:
    """Return a signed 64-bit hash of the shape and values of the 2-D array `pixels`, independent of its dtype."""
    if pixels.dtype != np.int16:
        with np.errstate(invalid="ignore"):
            integer_pixels = pixels.astype(np.int16)
        pixels = integer_pixels if np.array_equal(integer_pixels, pixels) else pixels.astype(np.float32)
    return xxhash.xxh3_64_intdigest(np.ascontiguousarray(pixels).data, seed=pixels.shape[1]) - 2**63


@dataclass(frozen=True)
class Fingerprint:
    """The identity of a series. Cache keys hash its `repr`, which includes the class and field names."""

    patient: PatientKey
    slices: tuple[int, ...]
    """The hash of each slice."""

    def is_same_series(self, other: Fingerprint) -> bool:
        """Return whether `other` has the same patient, and more than half of each series' slices are in both."""
        hashes = set(self.slices)
        other_hashes = set(other.slices)
        return self.patient == other.patient and 2 * len(hashes & other_hashes) > max(len(hashes), len(other_hashes))
