"""ONNX files as people save them, and as a bundle holds them."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from ringserve.batch import UsageError


def read_onnx(path: Path) -> onnx.ModelProto:
    """The model in ``path``, with any weights that its exporter left in a file beside it."""
    try:
        model = onnx.load(path, "protobuf")
    except (DecodeError, OSError, onnx.checker.ValidationError) as error:
        raise UsageError(f"{path} is not a whole ONNX file: {error}") from error
    if not model.graph.output:
        raise UsageError(f"{path} is not a whole ONNX file: its graph has no output")
    return model


def true_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """The inputs that a caller must give. Older exporters list the weights among them too."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return [each for each in model.graph.input if each.name not in weights]


def serialise(model: onnx.ModelProto) -> bytes:
    """The graph without the exporter's notes, which hold stack traces with the user's paths."""
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    for tensor in graph.initializer:
        tensor.ClearField("metadata_props")
    return bytes(model.SerializeToString())
