"""Read a physicist's ONNX classifier, and give it the interface of a bin's graph."""

import ast

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ringserve.batch import UsageError
from ringserve.detectors.rich1.yolo.export.classes import in_order
from ringserve.detectors.rich1.yolo.export.weights import Weights
from ringserve.export.onnx_graph import serialise, true_inputs
from ringserve.networks.yolo_layers import SIZES, yolo_layers

_OWN = "own/"


class OnnxFile:
    """A graph from images [rings, channels, size, size] to probabilities or logits."""

    def __init__(self, model: onnx.ModelProto, image_size: int) -> None:
        self._model = model
        self._image_size = image_size
        if len(inputs := true_inputs(model)) != 1:
            raise UsageError(f"it must take the images alone, and has {len(inputs)} inputs")
        self._input = inputs[0]
        shape = [max(axis.dim_value, 0) for axis in self._input.type.tensor_type.shape.dim]
        if len(shape) != 4 or shape[1] not in (1, 3):
            raise UsageError(f"its input is {shape}, and must be [rings, 1 or 3, size, size]")
        self.fixed_batch, self._channels, *sides = shape

        notes = {each.key: each.value for each in model.metadata_props}
        if notes.get("task", "classify") != "classify":
            raise UsageError(f"it is an Ultralytics model for {notes['task']}, not for classify")
        try:
            self.names = in_order(ast.literal_eval(notes.get("names", "[]")))
            # A graph that takes any size still says at which one it was exported.
            sides += ast.literal_eval(notes.get("imgsz", "[]"))
        except (ValueError, SyntaxError, TypeError, KeyError) as error:
            raise UsageError("its metadata `names` or `imgsz` is not Ultralytics' list") from error
        for side in sides:
            require_size(side, image_size)

    def as_bin_graph(self, softmax: bool) -> bytes:
        """Taking float32 ``images`` of one channel, and giving float32 ``probabilities``."""
        model = onnx.compose.add_prefix(self._model, _OWN)
        graph, kind = model.graph, self._input.type.tensor_type.elem_type
        before = [
            helper.make_node("Concat", ["images"] * self._channels, ["coloured"], axis=1),
            helper.make_node("Cast", ["coloured"], [_OWN + self._input.name], to=kind),
        ]
        after = [
            helper.make_node("Cast", [graph.output[0].name], ["scores"], to=TensorProto.FLOAT),
            helper.make_node("Softmax" if softmax else "Identity", ["scores"], ["probabilities"]),
        ]
        rings, side = self.fixed_batch or "rings", self._image_size
        images = helper.make_tensor_value_info("images", TensorProto.FLOAT, [rings, 1, side, side])
        output = helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, None)
        nodes = [*before, *graph.node, *after]
        wrapped = helper.make_graph(nodes, "bin", [images], [output], graph.initializer)
        model.graph.CopyFrom(wrapped)
        model.ClearField("metadata_props")
        return serialise(model)

    def yolo_weights(self) -> Weights | None:
        """The weights, if they have the names and shapes of a YOLO11 size that we know."""
        graph = self._model.graph
        tensors = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            # Torch's exporter keeps one copy of equal tensors.
            if node.op_type == "Identity" and node.input[0] in tensors:
                tensors[node.output[0]] = tensors[node.input[0]]
        pairs = {
            node.input[1]: node.input[1:]
            for node in graph.node
            if node.op_type in ("Conv", "Gemm") and all(name in tensors for name in node.input[1:])
        }
        for size, architecture in SIZES.items():
            layers = yolo_layers(architecture, classes=0, channels=self._channels)
            arrays = []
            for layer in layers:
                if not (pair := pairs.get(f"{layer.key}.weight")):
                    break
                weight, *bias = (numpy_helper.to_array(tensors[name]) for name in pair)
                shape = (layer.width or len(weight), layer.fan_in, layer.kernel, layer.kernel)
                if weight.shape not in (shape, shape[:2]) or weight.dtype != np.float32:
                    break
                zeros = np.zeros(len(weight), np.float32)
                arrays.append((weight.reshape(shape), bias[0] if bias else zeros))
            else:
                return Weights(size, arrays)
        return None


def require_size(side: object, image_size: int) -> None:
    """Refuse a model whose images' ``side``, where it is known, is not the recipe's."""
    if side and side != image_size:
        raise UsageError(
            f"its input size is {side} pixels, and [image] has size = {image_size}; "
            "use the size that it was trained at"
        )
