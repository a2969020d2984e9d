"""Preprocesses radiographs as the wizard does, and caches the arrays in a work directory."""

from itertools import batched
from pathlib import Path

import numpy as np
from radiograph_datasets import Radiograph, create_cases

from ctviewer.inference.models.card import ModelCard
from ctviewer.storage import open_atomically
from ctviewer.training.data.dataset import PreprocessedDataset, build_dataset

_CHUNK_SIZE = 1000
_MAP_STRIDE = 8


def write_chunk(path: Path, radiographs: list[Radiograph], card: ModelCard) -> None:
    """Write the network's input and the target maps for each of `radiographs` that `card` accepts to `path`."""
    dataset = build_dataset(create_cases(radiographs), card, _MAP_STRIDE)
    with open_atomically(path) as file:
        np.savez(
            file,
            inputs=dataset.inputs,
            target_maps=dataset.target_maps,
            ratios=dataset.cardiothoracic_ratios,
            row_counts=list(map(len, dataset.bags)),
        )


def load_cached_dataset(directory: Path, radiographs: list[Radiograph], card: ModelCard) -> PreprocessedDataset:
    """Return `radiographs` preprocessed for `card`. The chunks that `directory` lacks are computed first."""
    archives = []
    for index, chunk in enumerate(batched(radiographs, _CHUNK_SIZE, strict=False)):
        path = directory / f"{index}.npz"
        if not path.exists():
            write_chunk(path, list(chunk), card)
        archives.append(np.load(path))

    def concatenate_chunks(name: str) -> np.ndarray:
        return np.concatenate([archive[name] for archive in archives])

    row_counts = concatenate_chunks("row_counts")
    bags = np.split(np.arange(row_counts.sum()), row_counts.cumsum()[:-1])
    return PreprocessedDataset(
        concatenate_chunks("inputs"), bags, concatenate_chunks("target_maps"), concatenate_chunks("ratios")
    )
