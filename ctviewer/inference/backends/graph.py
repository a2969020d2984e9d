"""A network's ONNX graph. It is stored in the weights file and refers to the weights there by name."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct, field

from ctviewer.inference.backends.backend import NamedArrays
from ctviewer.inference.models.bundle import ModelBundle
from ctviewer.inference.models.card import ModelCard
from ctviewer.inference.models.migrations import migrate_graph_metadata
from ctviewer.inference.models.tensors import (
    GRAPH_METADATA_TENSOR,
    GRAPH_TENSOR,
    DamagedWeightsError,
    read_verified_tensors,
)
from ctviewer.networks.registry import TensorSpec
from ctviewer.storage import BUNDLED_MODELS_DIRECTORY

TOLERANCE = 0.01
"""The maximum error of a logit, or of the mean of a map. A probability then changes by at most a quarter of it."""
REFERENCE_MISMATCH_REASON = "they do not reproduce their stored reference outputs"
_ALLOWED_OPERATORS = """
Abs Add And AveragePool BatchNormalization Cast CastLike Clip Concat Constant ConstantOfShape Conv DepthToSpace Div
Equal Exp Expand Flatten Gather GatherElements GatherND Gemm GlobalAveragePool Greater GreaterOrEqual HardSigmoid
HardSwish Identity Less LessOrEqual Log LogSoftmax MatMul Max MaxPool Min Mul Neg Not Pad Pow Range Reciprocal ReduceMax
ReduceMean ReduceSum Relu Reshape Resize ScatterElements ScatterND Shape Sigmoid Slice Softmax Softplus Split Sqrt
Squeeze Sub Tanh Tile TopK Transpose Unsqueeze Where
""".split()  # noqa: SIM905
"""The operators of a graph that is not bundled. None of them loops, calls other code or opens a file."""
_MAX_INPUT_VALUES = 2**28


class GraphMetadata(Struct, frozen=True, kw_only=True):
    """What must be known about a graph before it is loaded."""

    weight_names: tuple[str, ...] = field(name="weights")
    inputs: dict[str, TensorSpec]
    """The shapes that the graph was traced with. The first axis is its batch size."""
    reference_outputs: dict[str, list[float]] = field(name="answer")
    """`summarize_output` of each of PyTorch's outputs for `create_reference_inputs`."""
    network_signature: str = field(name="network")
    """`compute_network_signature` of the card that the graph was traced for."""
    cell_centers: tuple[float, float] | None = field(default=None, name="cell_centres")

    def __post_init__(self) -> None:
        if len({spec.shape[:1] for spec in self.inputs.values()}) != 1 or not self.reference_outputs:
            raise ValueError("a graph needs inputs of one batch size, and outputs")
        for spec in self.inputs.values():
            has_valid_shape = len(spec.shape) > 1 and min(spec.shape) > 0 and prod(spec.shape) <= _MAX_INPUT_VALUES
            if not has_valid_shape or spec.dtype not in ("uint8", "int16", "float32"):
                raise ValueError(f"invalid graph input {spec}")

    @property
    def batch_size(self) -> int:
        return next(iter(self.inputs.values())).shape[0]

    def compute_reference_error(self, outputs: NamedArrays) -> float:
        """Return the maximum difference of `outputs` from `reference_outputs`. NaN counts as infinite."""
        errors = [
            np.abs(summarize_output(outputs[name]) - np.array(expected)).max()
            for name, expected in self.reference_outputs.items()
        ]
        return float(np.nan_to_num(np.max(errors), nan=np.inf))


@dataclass(frozen=True, eq=False)
class OnnxGraph:
    """A serialized graph, with its weights as float32."""

    content: bytes
    metadata: GraphMetadata
    weights: dict[str, np.ndarray]


def compute_network_signature(card: ModelCard) -> str:
    """Return the values in `card` that determine a classifier's graph, or "" for a network without classes."""
    config = card.network_config
    if not config.class_count:
        return ""
    values = (
        config.spec,
        config.image_size,
        config.input_channels,
        config.class_count,
        config.negative_index,
        config.finding_count,
    )
    return msgspec.json.encode(values).decode()


def create_reference_inputs(specs: Mapping[str, TensorSpec]) -> dict[str, np.ndarray]:
    """Return an asymmetric pattern of rings and stripes for each of `specs`. Stored reference outputs depend on it."""
    inputs = {}
    for name, spec in specs.items():
        y, x = np.indices(spec.shape[-2:]) / spec.shape[-1]
        rings = np.sin(70 * ((y - 0.4) ** 2 + (x - 0.3) ** 2))
        stripes = np.sin(23 * x * (1 + y))
        pattern = (128 + 110 * (rings * y + stripes * (1 - y))).round()
        inputs[name] = np.broadcast_to(pattern, spec.shape).astype(spec.dtype, "C")
    return inputs


def summarize_output(output: np.ndarray) -> np.ndarray:
    """Return the logits of the first sample of `output`, or the mean of each of its maps."""
    return output[0].reshape(output.shape[1], -1).mean(1, np.float64)


def is_safe_graph(content: bytes, weight_names: tuple[str, ...]) -> bool:
    """Return whether the graph `content` only does arithmetic on its inputs and on the weights `weight_names`."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.ModelProto.FromString(content)
    except DecodeError:
        return False
    graph = model.graph
    types = onnx.AttributeProto
    allowed_types = (types.FLOAT, types.INT, types.STRING, types.TENSOR, types.FLOATS, types.INTS)
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    initializer_names = [tensor.name for tensor in graph.initializer]
    constants = [tensor for tensor in graph.initializer if tensor.name not in weight_names]
    constants += [attribute.t for attribute in attributes]
    return (
        not (model.functions or model.training_info or graph.sparse_initializer)
        and len(initializer_names) == len(set(initializer_names))
        and all(node.domain == "" and node.op_type in _ALLOWED_OPERATORS for node in graph.node)
        and all(attribute.type in allowed_types for attribute in attributes)
        and not any(attribute.HasField("g") or attribute.HasField("sparse_tensor") for attribute in attributes)
        and not any(tensor.external_data or tensor.data_location for tensor in constants)
    )


def decode_graph_metadata(model: ModelBundle, tensors: NamedArrays) -> GraphMetadata | None:
    """Return the metadata in the `tensors` of `model`, or None if no graph was traced for its card's network."""
    if GRAPH_METADATA_TENSOR not in tensors:
        return None
    try:
        document = msgspec.json.decode(tensors[GRAPH_METADATA_TENSOR].tobytes(), type=dict[str, Any])
        metadata = msgspec.convert(migrate_graph_metadata(document), GraphMetadata)
    except msgspec.MsgspecError, RecursionError, UnicodeError:
        raise DamagedWeightsError.from_reason(model, "the metadata of their graph cannot be read") from None
    return metadata if metadata.network_signature == compute_network_signature(model.card) else None


def read_graph(model: ModelBundle) -> OnnxGraph | None:
    """Return the graph of `model`, or None if it has none that may be run. Raises DamagedWeightsError."""
    tensors = read_verified_tensors(model)
    metadata = decode_graph_metadata(model, tensors)
    if metadata is None or not {GRAPH_TENSOR, *metadata.weight_names} <= tensors.keys():
        return None
    content = tensors[GRAPH_TENSOR].tobytes()
    if not (model.directory.is_relative_to(BUNDLED_MODELS_DIRECTORY) or is_safe_graph(content, metadata.weight_names)):
        return None
    return OnnxGraph(content, metadata, {name: tensors[name].astype(np.float32) for name in metadata.weight_names})
