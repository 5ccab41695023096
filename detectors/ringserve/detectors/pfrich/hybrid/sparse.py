"""Recognise the paper's kind of CNN in an ONNX graph, and prepare it for the sparse kernels."""

import re
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ringserve.batch import Floats
from ringserve.detectors.pfrich.geometry import Table
from ringserve.detectors.pfrich.hybrid.sparse_kernels import Head, Stage, vectors
from ringserve.jit.vectors import WIDTH
from ringserve.runtime.onnx_nodes import Node, read_nodes

_ARCHITECTURE = re.compile(
    r"(Conv (Relu MaxPool|MaxPool Relu|Relu) )+"
    r"(ReduceMean|GlobalAveragePool) (Gemm|MatMul) LayerNormalization"
)
_RESHAPING = {"Concat", "Constant", "Flatten", "Identity", "Reshape", "Shape", "Squeeze"}


class SparseNetwork(NamedTuple):
    """The first two arguments of `embed_sparse`."""

    stages: tuple[Stage, ...]
    head: Head


def read_sparse_network(model: bytes, size: int) -> SparseNetwork | None:
    """Take the weights from an ONNX file; None if it is another architecture.

    This reads operators and shapes, not strides or wiring: compare the result with the graph.
    """
    nodes = [node for node in read_nodes(model) if node.operator not in _RESHAPING]
    operators = [node.operator for node in nodes]
    if not _ARCHITECTURE.fullmatch(" ".join(operators)):
        return None
    stages, empty = [], np.zeros((size, size, 1))
    for index, node in enumerate(nodes):
        if node.operator == "Conv":
            pool = 2 if "MaxPool" in operators[index + 1 : index + 3] else 1
            filters = node.weights[0].shape[1:] if node.weights else ()
            if filters != (empty.shape[2], 3, 3) or len(empty) < pool:
                return None
            stage, empty = _stage(node, pool, empty)
            stages.append(stage)
    head = _head(nodes[-2], nodes[-1], empty)
    return SparseNetwork(tuple(stages), head) if head else None


def _stage(convolution: Node, pool: int, empty: Table) -> tuple[Stage, Table]:
    """Return a stage, and its output for the empty image, whose input to it is `empty`."""
    filters, *bias = convolution.weights
    size, side, channels = len(empty), len(empty) // pool, len(filters)
    windows = sliding_window_view(np.pad(empty, ((1, 1), (1, 1), (0, 0))), (3, 3), axis=(0, 1))
    sums = np.tensordot(windows, filters, axes=((2, 3, 4), (1, 2, 3))) + sum(bias)
    blocks = sums[: side * pool, : side * pool].reshape(side, pool, side, pool, channels)
    blocks = blocks.swapaxes(1, 2).reshape(side * side, pool * pool, channels).astype(np.float32)
    output = blocks.max(axis=1, keepdims=True).clip(min=0)
    table = np.concatenate([blocks, output], axis=1)
    as_bytes = table.reshape(len(table), -1).view(f"V{table[0].nbytes}").ravel()
    _, distinct, kinds = np.unique(as_bytes, return_index=True, return_inverse=True)
    # A site feeds the neighbour on its left through the filter's right-hand column.
    weights = filters[:, :, ::-1, ::-1].transpose(1, 2, 3, 0)
    stage = Stage(size, pool, _grouped(weights), kinds.astype(np.int32), _grouped(table[distinct]))
    return stage, output.reshape(side, side, channels).astype(np.float64)


def _head(projection: Node, norm: Node, empty: Table) -> Head | None:
    if not (projection.weights and norm.weights):
        return None
    (matrix, *bias), (scale, *shift) = projection.weights, norm.weights
    matrix = matrix.T if projection.attributes.get("transB") else matrix
    if matrix.shape != (empty.shape[2], scale.size):
        return None
    return Head(
        _floats(matrix / len(empty) ** 2),
        _floats((empty.mean(axis=(0, 1)) @ matrix + sum(bias)).ravel()),
        _floats(scale.ravel()),
        _floats((np.zeros_like(scale) + sum(shift)).ravel()),
        float(norm.attributes.get("epsilon", 1e-5)),
    )


def _floats(values: Floats | Table) -> Floats:
    return np.array(values, np.float32, order="C")


def _grouped(values: Floats) -> Floats:
    """Rearrange [..., channels] as [group, row, WIDTH], with zeros for channels beyond the last."""
    rows = values.reshape(-1, values.shape[-1])
    groups = np.pad(rows, ((0, 0), (0, -rows.shape[1] % WIDTH))).reshape(len(rows), -1, WIDTH)
    aligned = vectors(groups.size // WIDTH).reshape(-1, len(rows), WIDTH)
    aligned[...] = groups.swapaxes(0, 1)
    return aligned
