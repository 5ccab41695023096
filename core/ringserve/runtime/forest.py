"""Boosted trees from an ONNX ``TreeEnsemble``, walked without a branch.

All trees go down one level together. Their steps are independent, so the processor overlaps them,
whereas walking one tree at a time waits for every load and mispredicts half its turns.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import BundleError, Floats, Ints
from ringserve.jit.kernels import exact_kernel, kernel
from ringserve.runtime.onnx_nodes import read_nodes

# A node's `link` holds its input in the low bits and its first child's number above them.
INPUT_BITS = 10
MAX_COLUMNS = 1 << (INPUT_BITS - 1)
MAX_NODES = 1 << (32 - INPUT_BITS)
_NODE = np.dtype([("threshold", np.float32), ("link", np.uint32)], align=True)
_INPUT_MASK, _CHILD_SHIFT = np.uint32((1 << INPUT_BITS) - 1), np.uint32(INPUT_BITS)


class Forest(NamedTuple):
    """Nodes in breadth-first order over all trees, with the roots first, grouped by class.

    From a node, an input at or above the threshold goes to the second child. Input 2 c is column
    c with a missing value as -inf, and input 2 c + 1 the same with +inf. A leaf is its own first
    child, with a NaN threshold.
    """

    nodes: NDArray[np.void]
    values: Floats
    class_starts: Ints
    base_margins: Floats
    depth: int


def read_forest(model: bytes, columns: Ints) -> Forest:
    """Read a graph that export wrote, whose feature i is column ``columns[i]`` of a table."""
    graph = read_nodes(model)
    if [node.operator for node in graph] != ["TreeEnsemble", "Add", "Softmax"]:
        raise BundleError("the trees are not in the form that `ringserve export pfrich` writes")
    trees, base_margins = graph[0].attributes, graph[1].weights[0].copy()
    splits, leaves = len(trees["nodes_splits"]), len(trees["leaf_weights"])
    if 2 * splits + len(trees["tree_roots"]) > MAX_NODES or columns.max() >= MAX_COLUMNS:
        raise BundleError(f"the trees may have {MAX_NODES:,} nodes and {MAX_COLUMNS} features")
    # Number the leaves after the splits.
    children = np.stack(
        [
            trees[f"nodes_{side}nodeids"] + splits * trees[f"nodes_{side}leafs"]
            for side in ("true", "false")
        ],
        axis=1,
    )
    if not np.array_equal(
        np.sort(np.append(children, trees["tree_roots"])), np.arange(splits + leaves)
    ):
        raise BundleError("the trees have a node with no parent, or with several")
    first_leaves = trees["tree_roots"].copy()
    while (inner := first_leaves < splits).any():
        first_leaves[inner] = children[first_leaves[inner], 0]
    classes = trees["leaf_targetids"][first_leaves - splits]
    levels = [trees["tree_roots"][np.argsort(classes, kind="stable")]]
    while (parents := levels[-1][levels[-1] < splits]).size:
        levels.append(children[parents].ravel())
    order = np.concatenate(levels)

    is_split = order < splits
    first_child = np.arange(len(order))
    first_child[is_split] = len(classes) + 2 * np.arange(np.count_nonzero(is_split))
    missing_is_high = trees["nodes_missing_value_tracks_true"] == 0
    inputs = 2 * columns[trees["nodes_featureids"]] + missing_is_high
    nodes = np.empty(len(order), _NODE)
    nodes["threshold"] = np.append(trees["nodes_splits"], np.full(leaves, np.nan))[order]
    nodes["link"] = np.pad(inputs, (0, leaves))[order] + (first_child << INPUT_BITS)
    values = np.pad(trees["leaf_weights"], (splits, 0))[order]
    class_starts = np.searchsorted(np.sort(classes), np.arange(len(base_margins) + 1))
    return Forest(nodes, values, class_starts, base_margins, len(levels) - 1)


@exact_kernel
def descend(nodes: NDArray[np.void], inputs: Floats, depth: int, at: NDArray[np.uint32]) -> None:
    """Leave each tree's leaf in `at`."""
    for tree in range(len(at)):
        at[tree] = tree
    for _ in range(depth):
        for tree in range(len(at)):
            node = nodes[at[tree]]
            second = inputs[node["link"] & _INPUT_MASK] >= node["threshold"]
            at[tree] = (node["link"] >> _CHILD_SHIFT) + np.uint32(second)


@kernel
def predict(
    nodes: NDArray[np.void],
    values: Floats,
    class_starts: Ints,
    base_margins: Floats,
    depth: int,
    table: Floats,
) -> Floats:
    """Return the softmax of each class's summed leaves, for the fields of a `Forest`."""
    classes = len(base_margins)
    probabilities, margins = np.empty((len(table), classes), np.float32), np.empty(classes)
    inputs, at = np.empty(2 * table.shape[1], np.float32), np.empty(class_starts[-1], np.uint32)
    for row in range(len(table)):
        for column in range(table.shape[1]):
            value = table[row, column]
            inputs[2 * column] = -math.inf if math.isnan(value) else value
            inputs[2 * column + 1] = math.inf if math.isnan(value) else value
        descend(nodes, inputs, depth, at)
        highest, total = -math.inf, 0.0
        for index in range(classes):
            margin = np.float64(base_margins[index])
            for leaf in at[class_starts[index] : class_starts[index + 1]]:
                margin += values[leaf]
            margins[index], highest = margin, max(highest, margin)
        for index in range(classes):
            margins[index] = math.exp(margins[index] - highest)
            total += margins[index]
        for index in range(classes):
            probabilities[row, index] = margins[index] / total
    return probabilities
