"""YOLO11 weights as ONNX graphs: a plain one for one bin, and the fused one for all."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

from ringserve.detectors.rich1.yolo.contents import TILE, Stack
from ringserve.detectors.rich1.yolo.export.weights import Weights
from ringserve.networks.yolo_layers import IMAGE, Channels, Layer

_OPSET, _IR_VERSION = 18, 9


class _Graph:
    """Collects nodes, with the channels on ``axis``."""

    def __init__(self, axis: int) -> None:
        self.axis = axis
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.outputs: dict[int, tuple[str, int]] = {}
        """The name and the width of each layer's output."""

    def constant(self, values: ArrayLike, name: str = "") -> str:
        name = name or f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def add(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        name = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output or name], name, **attributes))
        return output or name

    def reshape(self, x: str, *shape: int) -> str:
        return self.add("Reshape", x, self.constant(shape))

    def cut(self, x: str, start: int, stop: int, axis: int) -> str:
        return self.add("Slice", x, *(self.constant([each]) for each in (start, stop, axis)))

    def gather(self, inputs: Sequence[Channels]) -> str:
        parts = []
        for each in inputs:
            x, width = self.outputs[each.layer]
            parts.append(x if each.width == width else self.cut(x, *each[1:], self.axis))
        return parts[0] if len(parts) == 1 else self.add("Concat", *parts, axis=self.axis)

    def finish(self, index: int, layer: Layer, x: str) -> None:
        if layer.silu:
            x = self.add("Mul", x, self.add("Sigmoid", x))
        if layer.residual:
            x = self.add("Add", x, self.gather([layer.residual]))
        self.outputs[index] = x, layer.width

    def attend(self, layer: Layer, by_head: str) -> tuple[str, str]:
        """From [rings, heads, pixels, queries + keys + values], the mixed and the plain values."""
        depth = layer.width // layer.heads // 2
        queries, keys, values = (
            self.cut(by_head, a * depth, b * depth, 3) for a, b in [(0, 1), (1, 2), (2, 4)]
        )
        scores = self.add("MatMul", queries, self.add("Transpose", keys, perm=[0, 1, 3, 2]))
        scores = self.add("Mul", scores, self.constant(np.float32(depth**-0.5)))
        return self.add("MatMul", self.add("Softmax", scores, axis=-1), values), values

    def model(self, inputs: list[onnx.ValueInfoProto], shape: list[Any]) -> onnx.ModelProto:
        """End with the softmax of the last layer, which has this ``shape``."""
        self.add("Softmax", self.outputs[max(self.outputs)][0], output="probabilities", axis=-1)
        output = helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, shape)
        opsets = [helper.make_opsetid("", _OPSET)]
        graph = helper.make_graph(self.nodes, "yolo11", inputs, [output])
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        model.graph.initializer.extend(self.constants)
        return model


def plain_graph(weights: Weights, image_size: int) -> onnx.ModelProto:
    """``images`` [rings, channels, size, size] to ``probabilities`` [rings, classes]."""
    graph = _Graph(axis=1)
    graph.outputs[IMAGE] = "images", weights.channels
    for index, (layer, (weight, bias)) in enumerate(
        zip(weights.layers, weights.arrays, strict=True)
    ):
        linear = layer.kind == "linear"
        parameters = (
            graph.constant(weight[..., 0, 0] if linear else weight, f"{layer.key}.weight"),
            graph.constant(bias, f"{layer.key}.bias"),
        )
        window = {"pads": [layer.kernel // 2] * 4, "strides": [layer.stride] * 2}
        x, side = graph.gather(layer.inputs), image_size // layer.reduction
        if linear:
            pooled = graph.add("Flatten", graph.add("GlobalAveragePool", x))
            x = graph.add("Gemm", pooled, *parameters, transB=1)
        elif layer.kind == "attention":
            x = graph.reshape(x, 0, layer.heads, -1, side**2)
            mixed, values = (
                graph.reshape(graph.add("Transpose", each, perm=[0, 1, 3, 2]), 0, -1, side, side)
                for each in graph.attend(layer, graph.add("Transpose", x, perm=[0, 1, 3, 2]))
            )
            local = graph.add("Conv", values, *parameters, group=layer.width, **window)  # type: ignore[arg-type]
            x = graph.add("Add", mixed, local)
        else:
            x = graph.add("Conv", x, *parameters, **window)  # type: ignore[arg-type]
        graph.finish(index, layer, x)
    shape = ["rings", weights.channels, image_size, image_size]
    images = helper.make_tensor_value_info("images", TensorProto.FLOAT, shape)  # type: ignore[arg-type]
    return graph.model([images], ["rings", weights.classes])


def fused_graph(
    layers: Sequence[Layer], stacks: Sequence[Stack], image_size: int
) -> onnx.ModelProto:
    """``images`` [tiles, TILE, size, size] and ``bins`` [tiles] to each ring's probabilities.

    Activations are [tiles, TILE x pixels, channels], so a convolution is one batched matrix
    product with each tile's own weights. A grouped convolution would waste most of its work on
    bins that are not full, and cannot take more rings in one bin than it has room for.
    """
    graph = _Graph(axis=2)
    graph.outputs[IMAGE] = graph.reshape("images", 0, -1, 1), 1

    def patches(x: str, layer: Layer, channels: int) -> str:
        """[tiles, TILE x output pixels, taps x channels]"""
        window = layer.window(image_size)
        if len(window.taps) == 1:
            return x
        x = graph.reshape(x, 0, TILE, window.input_pixels, channels)
        x = graph.add("Pad", x, graph.constant([0, 0, 0, 0, 0, 0, 1, 0]))
        x = graph.add("Gather", x, graph.constant(window.sources), axis=2)
        return graph.reshape(x, 0, -1, len(window.taps) * channels)

    for index, (layer, stack) in enumerate(zip(layers, stacks, strict=True)):
        weight = graph.add("Gather", graph.constant(stack.weight, f"weights.{index}"), "bins")
        bias = graph.add("Gather", graph.constant(stack.bias, f"biases.{index}"), "bins")
        x, width = graph.gather(layer.inputs), layer.width
        if layer.kind == "attention":
            pixels, taps = layer.window(image_size).sources.shape
            x = graph.reshape(x, -1, pixels, layer.heads, 2 * width // layer.heads)
            mixed, values = (
                graph.reshape(
                    graph.add("Transpose", v, perm=[0, 2, 1, 3]), -1, TILE * pixels, width
                )
                for v in graph.attend(layer, graph.add("Transpose", x, perm=[0, 2, 1, 3]))
            )
            local = graph.reshape(patches(values, layer, width), 0, -1, taps, width)
            local = graph.add("Mul", local, graph.reshape(weight, 0, 1, taps, width))
            x = graph.add("ReduceSum", local, graph.constant([2]), keepdims=0)
            x = graph.add("Add", x, mixed)
        else:
            if layer.kind == "linear":
                x = graph.reshape(x, 0, TILE, -1, layer.fan_in)
                x = graph.add("ReduceMean", x, graph.constant([2]), keepdims=0)
            x = graph.add("MatMul", patches(x, layer, layer.fan_in), weight)
        graph.finish(index, layer, graph.add("Add", x, bias))
    shape: list[Any] = ["tiles", TILE, image_size, image_size]
    inputs = [
        helper.make_tensor_value_info("images", TensorProto.FLOAT, shape),
        helper.make_tensor_value_info("bins", TensorProto.INT64, ["tiles"]),
    ]
    return graph.model(inputs, ["tiles", TILE, layers[-1].width])
