"""The hyperparameters and the per-epoch metrics of the loop. The window uses this module, so it imports no torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Schedule:
    """The hyperparameters of one training stage."""

    epoch_count: int
    batch_size: int
    learning_rate: float
    optimizer: str = "adam"
    augmentation: str = "none"
    use_cosine_decay: bool = True
    """Whether to use warm-up, cosine decay and weight decay. The published methods use a constant learning rate."""
    early_stopping_patience: int = 0
    """Stop after this many epochs without a lower validation loss, and restore the best weights. 0 disables this."""
    seed: int = 0


@dataclass(frozen=True)
class EpochMetrics:
    """The metrics after one epoch. The field names are JSON keys in checkpoints."""

    number: int
    training_loss: float
    validation_loss: float
    validation_accuracy: float
    """The class-balanced accuracy."""
