"""Keeps a fine-tuned detector's logits on the scale to which its probabilities were calibrated."""

from collections.abc import Sequence

import numpy as np
import torch

from ctviewer.analysis.nodules.candidates import CENTER_CELLS, Peak, crop_with_padding, get_crop_box
from ctviewer.networks.volume_unet import VolumeUNet
from ctviewer.training.engine.loop import get_device
from ctviewer.training.engine.nodule_samples import NoduleVolume


@torch.no_grad()
def compute_nodule_logits(network: VolumeUNet, volumes: Sequence[NoduleVolume]) -> np.ndarray:
    """Return the highest logit of `network` at the center of each nodule in `volumes`."""
    logits = []
    for volume in volumes:
        for row in volume.nodules:
            crop = crop_with_padding(np.asarray(volume.values), get_crop_box(Peak(row[:3], 0)))
            cells = network.eval()(torch.from_numpy(crop)[None, None].to(get_device(network)))[0, 0]
            logits.append(float(cells[CENTER_CELLS].max()))
    return np.array(logits)


@torch.no_grad()
def restore_nodule_logits(network: VolumeUNet, initial_network: VolumeUNet, volumes: Sequence[NoduleVolume]) -> None:
    """Raise the bias of `network` by the median drop of its logits from `initial_network`, on the nodules in `volumes`.

    Training against a few hard negatives lowers all logits, which would put nodules below the lowest probability that
    is listed. The ranking of the candidates does not change.
    """
    drops = compute_nodule_logits(initial_network, volumes) - compute_nodule_logits(network, volumes)
    assert network.head.bias is not None
    network.head.bias.add_(max(float(np.median(drops)), 0))
