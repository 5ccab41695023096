"""Recognise the paper's kind of CNN in an ONNX graph, and prepare it for the sparse kernels."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ringserve.batch import Floats
from ringserve.detectors.pfrich.geometry import Doubles
from ringserve.detectors.pfrich.hybrid.sparse_kernels import PATTERN_BASE, PATTERNS, Head, Stage
from ringserve.jit.vectors import WIDTH, blocks_of
from ringserve.runtime.onnx_nodes import Layer, read_layers

# Concat builds the shape of a Reshape.
_AFTER_A_CONVOLUTION = {"Relu", "MaxPool", "ReduceMean", "GlobalAveragePool", "Concat"}


class SparseNetwork(NamedTuple):
    """The first two arguments of `embed_sparse`: the fields of each `Stage`, and of the `Head`."""

    stages: tuple[tuple[Any, ...], ...]
    head: tuple[Any, ...]


def read_sparse_network(model: bytes, size: int, patterns: bool) -> SparseNetwork | None:
    """Take the weights from an ONNX file; None if it is another architecture.

    This reads operators and shapes, not strides or wiring: compare the result with the graph.
    """
    before, layers = read_layers(model)
    if set(before) - {"Concat"} or len(layers) < 3:
        return None
    *convolutions, projection, norm = layers
    if (projection.kind, projection.then, norm.kind, norm.then) != ("dense", [], "norm", []):
        return None
    stages: list[Stage] = []
    empty = np.zeros((size, size, 1))
    for layer in convolutions:
        pool = 2 if "MaxPool" in layer.then else 1
        known = "Relu" in layer.then and _AFTER_A_CONVOLUTION.issuperset(layer.then)
        if not known or layer.weights.shape[1:] != (empty.shape[2], 3, 3) or len(empty) < pool:
            return None
        tabulated = patterns and len(stages) == 1 and stages[0].pool == 2
        stage, empty = _stage(layer, pool, empty, convolutions[0] if tabulated else None)
        stages.append(stage)
    if projection.weights.shape != (empty.shape[2], len(norm.weights)):
        return None
    return SparseNetwork(tuple(map(tuple, stages)), tuple(_head(projection, norm, empty)))


def _stage(
    convolution: Layer, pool: int, empty: Doubles, first: Layer | None
) -> tuple[Stage, Doubles]:
    """Return a stage, and its output for the empty image, whose input to it is `empty`.

    Given the `first` convolution, the stage also takes that one's patterns.
    """
    filters = convolution.weights
    size, side, channels = len(empty), len(empty) // pool, len(filters)
    windows = sliding_window_view(np.pad(empty, ((1, 1), (1, 1), (0, 0))), (3, 3), axis=(0, 1))
    sums = np.tensordot(windows, filters, axes=((2, 3, 4), (1, 2, 3))) + convolution.bias
    blocks = sums[: side * pool, : side * pool].reshape(side, pool, side, pool, channels)
    blocks = blocks.swapaxes(1, 2).reshape(side * side, pool * pool, channels).astype(np.float32)
    output = blocks.max(axis=1, keepdims=True).clip(min=0)
    table = np.concatenate([blocks, output], axis=1)
    as_bytes = table.reshape(len(table), -1).view(f"V{table[0].nbytes}").ravel()
    _, distinct, kinds = np.unique(as_bytes, return_index=True, return_inverse=True)
    # A site feeds the neighbour on its left through the filter's right-hand column.
    weights = filters[:, :, ::-1, ::-1].transpose(1, 2, 3, 0)
    first_pattern = len(weights) if first else 0
    if first:
        weights = np.concatenate([weights, np.tensordot(_pattern_changes(first), weights, 1)])
    empties = _grouped(table[distinct])
    stage = Stage(size, pool, _grouped(weights), kinds.astype(np.int32), empties, first_pattern)
    return stage, output.reshape(side, side, channels).astype(np.float64)


def _pattern_changes(first: Layer) -> Doubles:
    """Return how each pattern of hits changes its block of the first stage: [pattern, channel]."""
    filters = np.pad(first.weights[:, 0, ::-1, ::-1], ((0, 0), (1, 1), (1, 1)))
    responses = np.zeros((PATTERN_BASE, len(filters), 4))
    # In the order of `find_patterns`: the corner of the hit's reach, then its place in the block.
    for digit, (down, across, y, x) in enumerate(product((0, 2), (0, 2), (0, 1), (0, 1)), 1):
        top, left = 1 + down - y, 1 + across - x
        responses[digit] = filters[:, top : top + 2, left : left + 2].reshape(-1, 4)
    sums = (responses[:, None] + responses).reshape(PATTERNS, -1, 4).max(axis=2) + first.bias
    return np.asarray(sums.clip(min=0) - first.bias.clip(min=0))


def _head(projection: Layer, norm: Layer, empty: Doubles) -> Head:
    return Head(
        _floats(projection.weights / len(empty) ** 2),
        _floats(empty.mean(axis=(0, 1)) @ projection.weights + projection.bias),
        _floats(norm.weights),
        _floats(norm.bias),
        float(norm.attributes.get("epsilon", 1e-5)),
    )


def _floats(values: Floats | Doubles) -> Floats:
    return np.array(values, np.float32, order="C")


def _grouped(values: Floats) -> Floats:
    """Rearrange [..., channels] as [group, row, WIDTH], with zeros for channels beyond the last."""
    rows = values.reshape(-1, values.shape[-1])
    groups = np.pad(rows, ((0, 0), (0, -rows.shape[1] % WIDTH))).reshape(len(rows), -1, WIDTH)
    aligned = blocks_of(groups.size // WIDTH).reshape(-1, len(rows), WIDTH)
    aligned[...] = groups.swapaxes(0, 1)
    return aligned
