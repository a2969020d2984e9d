"""The label rules and the loss that train the model `xray`."""

import numpy as np
import pytest
import torch
from radiograph_datasets import Radiograph
from radiograph_labels import FINDING_NAMES, merge_nih_labels
from radiograph_training import PublicRadiographLoss

from ctviewer.networks.multilabel_net import MultilabelNet
from ctviewer.training.engine.findings_loss import FindingsBatch
from ctviewer.training.engine.loop import UNKNOWN_LABEL, BagDataset
from ctviewer.training.engine.simulation import FIRST_FINDING


@pytest.mark.parametrize(
    ("nih_labels", "rsna_class", "finding_name", "expected"),
    [
        ({"Effusion"}, "", "effusion", ("opacity", True)),
        ({"Effusion"}, "Normal", "effusion", ("normal", False)),
        ({"Nodule"}, "Normal", "nodule-or-mass", ("normal", None)),
        ({"No Finding"}, "Lung Opacity", "consolidation", ("opacity", True)),
        ({"No Finding"}, "No Lung Opacity / Not Normal", "consolidation", ("", False)),
        ({"Infiltration"}, "", "consolidation", ("", None)),
    ],
)
def test_nih_labels_defer_to_rsna(nih_labels, rsna_class, finding_name, expected):
    label, findings = merge_nih_labels(nih_labels, rsna_class, None)
    assert (label, findings.get(finding_name)) == expected


def test_nih_labels_defer_to_adjudication():
    row = {"Pneumothorax": "YES", "Nodule or mass": "NO", "Airspace opacity": "NO"}
    label, findings = merge_nih_labels({"No Finding"}, "", row)
    assert (label, findings["pneumothorax"]) == ("", True)


def test_pneumothorax_runs_are_relative_and_column_major():
    mask = Radiograph(None, "siim", "", 0, pneumothorax_runs=("1029 2 1022 1",)).decode_pneumothorax_mask()
    assert np.argwhere(mask).tolist() == [[5, 1], [5, 2], [6, 1]]


def test_radiograph_loss_raises_the_pneumothorax_map_only_inside_the_mask():
    index = FINDING_NAMES.index("pneumothorax")
    findings = np.full((1, len(FINDING_NAMES)), np.nan, np.float32)
    findings[0, index] = 1
    maps = torch.zeros(1, FIRST_FINDING + len(FINDING_NAMES), 16, 16)
    maps[0, FIRST_FINDING + index, :4, :4] = 1
    batch = FindingsBatch(torch.zeros(1, 1, 128, 128), maps, np.array([UNKNOWN_LABEL]), findings)
    loss = PublicRadiographLoss(BagDataset(np.zeros(1), [], batch.labels, 3, 1, findings=findings), np.ones(1), None)
    network = MultilabelNet(3, "resnet18-short", 1, len(FINDING_NAMES)).eval()
    features = torch.ones_like(network.forward_features(batch.images)).requires_grad_()
    (gradient,) = torch.autograd.grad(loss.compute_feature_loss(network, features, batch), features)
    change = (network.compute_finding_evidence(features - gradient) - network.compute_finding_evidence(features))[
        0, index
    ]
    assert (change[:2, :2] > 0).all()
    assert (change[5:] < 0).all()
