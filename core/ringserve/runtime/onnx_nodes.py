"""Read an ONNX file's weights with protobuf alone: a server has no ``onnx`` package.

They come by name (`read_weights`), by layer (`read_layers`) or by operator (`read_nodes`). None of
these follows the wiring, so a kernel that stands in for a user's graph must be compared with it.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from numpy.typing import NDArray

_Field = descriptor_pb2.FieldDescriptorProto

# The part of onnx.proto that is read, as name: (number, type). A list marks a repeated field.
_SCHEMA: dict[str, dict[str, tuple[int, Any]]] = {
    "Model": {"graph": (7, "Graph")},
    "Graph": {"node": (1, ["Node"]), "initializer": (5, ["Tensor"])},
    "Node": {
        "input": (1, [_Field.TYPE_STRING]),
        "output": (2, [_Field.TYPE_STRING]),
        "op_type": (4, _Field.TYPE_STRING),
        "attribute": (5, ["Attribute"]),
    },
    "Attribute": {
        "name": (1, _Field.TYPE_STRING),
        "f": (2, _Field.TYPE_FLOAT),
        "i": (3, _Field.TYPE_INT64),
        "t": (5, "Tensor"),
        "ints": (8, [_Field.TYPE_INT64]),
    },
    "Tensor": {
        "dims": (1, [_Field.TYPE_INT64]),
        "data_type": (2, _Field.TYPE_INT32),
        "float_data": (4, [_Field.TYPE_FLOAT]),
        "name": (8, _Field.TYPE_STRING),
        "raw_data": (9, _Field.TYPE_BYTES),
    },
}
_FLOAT32 = 1
_RESHAPING = {"Constant", "Flatten", "Identity", "Reshape", "Shape", "Squeeze", "Unsqueeze"}


def _model_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="onnx_subset.proto")
    for message_name, fields in _SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for name, (number, kind) in fields.items():
            field = message.field.add(name=name, number=number, label=_Field.LABEL_OPTIONAL)
            if isinstance(kind, list):
                field.label, kind = _Field.LABEL_REPEATED, kind[0]
            if isinstance(kind, str):
                field.type, field.type_name = _Field.TYPE_MESSAGE, kind
            else:
                field.type = kind
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Model"))


_Model = _model_class()


@dataclass(frozen=True)
class Node:
    """One operator, with those of its inputs that are float32 constants."""

    operator: str
    weights: list[NDArray[np.float32]]
    attributes: dict[str, Any]


@dataclass(frozen=True)
class Layer:
    """An operator with learnt weights, in the same form whichever way it was exported."""

    kind: Literal["dense", "convolution", "norm"]
    weights: NDArray[np.float32]
    """Dense: [inputs, outputs]. Convolution: [outputs, inputs, ...]. Norm: each channel's scale."""
    bias: NDArray[np.float32]
    """One for each output, and zeros if the graph has none."""
    attributes: dict[str, Any]
    then: list[str]
    """The operators between this layer and the next, but for those that only reshape."""


def read_weights(model: bytes) -> dict[str, NDArray[np.float32]]:
    """Return a graph's float32 constants, by name. They are read-only."""
    return _constants(_Model.FromString(model).graph)


def read_layers(model: bytes) -> tuple[list[str], list[Layer]]:
    """Return the operators that come before a graph's first layer, and its layers as they run."""
    before: list[str] = []
    layers: list[Layer] = []
    nodes = [node for node in read_nodes(model) if node.operator not in _RESHAPING][::-1]
    while nodes:
        node = nodes.pop()
        weights = node.weights
        if node.operator == "MatMul" and weights and nodes and nodes[-1].operator == "Add":
            weights = weights + (nodes.pop().weights if nodes[-1].weights else [])
        if layer := _layer(node, weights):
            layers.append(layer)
        else:
            (layers[-1].then if layers else before).append(node.operator)
    return before, layers


def read_nodes(model: bytes) -> list[Node]:
    """Return a graph's nodes in the order in which they run."""
    graph = _Model.FromString(model).graph
    constants = _constants(graph)
    return [
        Node(
            node.op_type,
            [constants[name] for name in node.input if name in constants],
            {attribute.name: _value(attribute) for attribute in node.attribute},
        )
        for node in graph.node
    ]


def _layer(node: Node, given: list[NDArray[np.float32]]) -> Layer | None:
    if not given:
        return None
    weights, *rest = given
    kind: Literal["dense", "convolution", "norm"]
    if node.operator in ("Gemm", "MatMul") and weights.ndim == 2:
        weights = weights.T if node.attributes.get("transB") else weights
        kind, outputs = "dense", weights.shape[1]
    elif node.operator == "Conv":
        kind, outputs = "convolution", len(weights)
    elif node.operator == "LayerNormalization":
        kind, weights, outputs = "norm", weights.ravel(), weights.size
    else:
        return None
    bias = rest[0].ravel() if rest else np.zeros(outputs, np.float32)
    return Layer(kind, weights, bias, node.attributes, []) if len(bias) == outputs else None


def _constants(graph: Any) -> dict[str, NDArray[np.float32]]:
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    tensors |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    return {name: _array(tensor) for name, tensor in tensors.items() if _is_float_array(tensor)}


def _is_float_array(tensor: Any) -> bool:
    stored = tensor.HasField("raw_data") or tensor.float_data
    return bool(tensor.data_type == _FLOAT32 and stored)


def _array(tensor: Any) -> NDArray[np.float32]:
    raw = tensor.raw_data or np.array(tensor.float_data, "<f4").tobytes()
    return np.frombuffer(raw, "<f4").reshape(tensor.dims)


def _value(attribute: Any) -> Any:
    if _is_float_array(attribute.t):
        return _array(attribute.t)
    if attribute.ints:
        return np.array(attribute.ints, np.int64)
    return attribute.f if attribute.HasField("f") else attribute.i
