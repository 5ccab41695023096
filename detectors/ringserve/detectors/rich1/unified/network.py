"""The scorer as a kernel: a call of ONNX Runtime costs several times its arithmetic."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ringserve.batch import Floats, Ints
from ringserve.jit.kernels import kernel
from ringserve.jit.matrices import LINEAR, RELU, TOGETHER, multiply, packed
from ringserve.jit.vectors import WIDTH, blocks_of
from ringserve.runtime.engines import Engine
from ringserve.runtime.onnx_nodes import read_layers

_TRIAL_RINGS = 256


class Perceptron(NamedTuple):
    """Dense layers with a ReLU between them."""

    matrices: Floats
    """Each layer's packed matrix, padded with zeros to the size of the largest."""
    widths: Ints
    """The number of features, and of each layer's outputs."""


def read_perceptron(graph: bytes, engine: Engine, columns: int) -> Perceptron | None:
    """The network of ``graph``, if `add_corrections` gives the same answers as its ``engine``."""
    layers = read_layers(graph)[1]
    widths = [columns, *(len(layer.bias) for layer in layers)]
    shapes = [layer.weights.shape for layer in layers]
    if not layers or shapes != list(pairwise(widths)):
        return None
    matrices = np.zeros((len(layers), -(-max(widths) // WIDTH), 1 + max(widths), WIDTH), np.float32)
    for matrix, layer in zip(matrices, layers, strict=True):
        own = packed(layer.weights, layer.bias)
        matrix[: own.shape[0], : own.shape[1]] = own
    network = Perceptron(matrices, np.array(widths))

    features = np.random.default_rng(0).standard_normal((_TRIAL_RINGS, columns), np.float32)
    add_corrections(*network, features, ours := np.zeros(_TRIAL_RINGS, np.float32))
    theirs = engine.run({"features": features})[0].ravel()
    same = theirs.shape == ours.shape and np.abs(ours - theirs).max() <= 1e-5 * np.abs(theirs).max()
    return network if same else None


@kernel
def add_corrections(matrices: Floats, widths: Ints, features: Floats, scores: Floats) -> None:
    """Add to each ring's score the network's output times its first feature, the visibility."""
    rows = matrices.shape[1] * WIDTH
    inputs, outputs = blocks_of(rows), blocks_of(rows)
    # Each lane is a ring. The last block repeats its last one.
    for first in range(0, len(features), WIDTH):
        for lane in range(WIDTH):
            ring = np.uint64(min(first + lane, len(features) - 1))
            for column in range(np.uint64(features.shape[1])):
                inputs[column, lane] = features[ring, column]
        for layer in range(len(matrices)):
            wanted = widths[layer + 1] + -widths[layer + 1] % TOGETHER
            floor = RELU if layer < len(matrices) - 1 else LINEAR
            multiply(matrices[layer], inputs[: widths[layer]], outputs[:wanted], floor)
            inputs, outputs = outputs, inputs
        for lane in range(min(WIDTH, len(features) - first)):
            scores[first + lane] += inputs[0, lane] * features[first + lane, 0]
