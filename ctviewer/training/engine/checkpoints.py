"""Saves the training state after each epoch, so that an interrupted run can resume."""

import shutil
from pathlib import Path

import msgspec
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save

from ctviewer.storage import write_bytes
from ctviewer.training.engine.loop import TrainingState
from ctviewer.training.engine.schedule import EpochMetrics

_HISTORY_TENSOR = "history"
"""The tensor that holds the metrics of each epoch, as JSON."""


class CheckpointStore:
    """One file in `directory` for each stage. Files with another `fingerprint` of data and settings are ignored."""

    def __init__(self, directory: Path, fingerprint: str) -> None:
        self._directory = directory
        self._fingerprint = fingerprint

    def _get_path(self, stage_number: int) -> Path:
        return self._directory / f"{self._fingerprint}-{stage_number}.safetensors"

    def load_state(self, stage_number: int) -> TrainingState | None:
        """Return the last saved state of the stage `stage_number`, or None if it is missing or damaged."""
        try:
            tensors = load(self._get_path(stage_number).read_bytes())
        except (FileNotFoundError, SafetensorError):
            return None
        history = msgspec.json.decode(tensors.pop(_HISTORY_TENSOR).numpy().tobytes(), type=list[EpochMetrics])
        return TrainingState(history, tensors)

    def save_state(self, stage_number: int, state: TrainingState) -> None:
        """Save `state` atomically as that of the stage `stage_number`."""
        tensors = {name: tensor.cpu().contiguous() for name, tensor in state.tensors.items()}
        tensors[_HISTORY_TENSOR] = torch.frombuffer(bytearray(msgspec.json.encode(state.history)), dtype=torch.uint8)
        write_bytes(self._get_path(stage_number), save(tensors))

    def delete_all(self) -> None:
        """Delete the directory and every checkpoint in it."""
        shutil.rmtree(self._directory, ignore_errors=True)
