"""The training loop, with its loss functions, augmentation and checkpoints."""
