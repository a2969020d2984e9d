"""t-SNE embeddings of a network's activations, layer by layer."""

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from torch.nn import functional

from ctviewer.networks.classifier import Classifier
from ctviewer.training.engine.loop import ProgressCallback, get_device, load_batch

_MAX_SAMPLE_COUNT = 300
_BATCH_SIZE = 8


def embed_layers(
    network: Classifier, inputs: np.ndarray, rows: np.ndarray, labels: np.ndarray, on_progress: ProgressCallback
) -> dict[str, np.ndarray]:
    """Return, for each layer of `network`, the t-SNE x, y and label of a sample of `rows` of `inputs`."""
    sample_indices = np.random.default_rng(0).permutation(len(rows))[:_MAX_SAMPLE_COUNT]
    if len(sample_indices) < _BATCH_SIZE:
        return {}
    batches_by_layer: dict[str, list[np.ndarray]] = {}
    for batch_rows in np.array_split(rows[sample_indices], len(sample_indices) // _BATCH_SIZE):
        images = load_batch(inputs, batch_rows, get_device(network))
        with torch.no_grad():
            activations = {"Raw images": images} | network.compute_layer_activations(images)
        for name, values in activations.items():
            if values.ndim == 4:
                values = functional.adaptive_avg_pool2d(values.cpu(), 32 if values is images else 3)
            batches_by_layer.setdefault(name, []).append(values.flatten(1).cpu().numpy())
    embeddings = {}
    for layer_index, (name, batches) in enumerate(batches_by_layer.items()):
        on_progress(layer_index / len(batches_by_layer))
        features = np.concatenate(batches)
        components = PCA(min(30, *features.shape), random_state=0).fit_transform(features)
        # The published perplexity of 200 needs thousands of images.
        tsne = TSNE(perplexity=min(200, len(features) / 8), max_iter=400, init="random", random_state=0)
        embeddings[name] = np.column_stack([tsne.fit_transform(components), labels[sample_indices]])
    return embeddings
