"""Boosted trees from an ONNX ``TreeEnsemble``, walked without a branch.

One walk at a time would wait for every load and mispredict half its turns. Independent steps
overlap instead: eight rows go down each tree together, and a row left over goes down all the trees.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import BundleError, Floats, Ints
from ringserve.jit.kernels import kernel
from ringserve.jit.vectors import inner_kernel, step_kernel
from ringserve.runtime.onnx_nodes import read_nodes, read_weights

# A node's `link` holds its input in the low bits and its first child's number above them.
INPUT_BITS = 10
MAX_COLUMNS = 1 << (INPUT_BITS - 1)
MAX_NODES = 1 << (32 - INPUT_BITS)
_NODE = np.dtype([("threshold", np.float32), ("link", np.uint32)], align=True)
_INPUT_MASK, _CHILD_SHIFT = np.uint32((1 << INPUT_BITS) - 1), np.uint32(INPUT_BITS)
_ABREAST = 8
_ROWS_IN_CACHE = 32

Indices = NDArray[np.uint32]
Sums = NDArray[np.float64]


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
    trees = next((node.attributes for node in graph if node.operator == "TreeEnsemble"), None)
    if trees is None or "base_margins" not in (weights := read_weights(model)):
        raise BundleError("the trees are not in the form that `ringserve export pfrich` writes")
    base_margins = weights["base_margins"].copy()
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


@inner_kernel
def step(nodes: NDArray[np.void], inputs: Floats, at: np.uint32) -> np.uint32:
    """Return the child to which `inputs` go. Unsigned numbers spare numba's test for negatives."""
    node = nodes[at]
    second = inputs[node["link"] & _INPUT_MASK] >= node["threshold"]
    return np.uint32((node["link"] >> _CHILD_SHIFT) + np.uint32(second))


@step_kernel
def add_for_one(
    nodes: NDArray[np.void], values: Floats, depth: int, first: int, at: Indices, inputs: Floats
) -> float:
    """Return one row's sum over as many trees from `first` as `at` has room for."""
    for tree in range(len(at)):
        at[tree] = first + tree
    for _ in range(depth):
        for tree in range(len(at)):
            at[tree] = step(nodes, inputs, at[tree])
    total = 0.0
    for tree in range(len(at)):
        total += values[at[tree]]
    return total


@inner_kernel
def add_for_eight(
    nodes: NDArray[np.void], values: Floats, depth: int, tree: int, inputs: Floats, sums: Sums
) -> None:
    """Add one tree's leaves to the sums of eight rows."""
    a = b = c = d = e = f = g = h = np.uint32(tree)
    for _ in range(depth):
        a, b = step(nodes, inputs[0], a), step(nodes, inputs[1], b)
        c, d = step(nodes, inputs[2], c), step(nodes, inputs[3], d)
        e, f = step(nodes, inputs[4], e), step(nodes, inputs[5], f)
        g, h = step(nodes, inputs[6], g), step(nodes, inputs[7], h)
    leaves = a, b, c, d, e, f, g, h
    for row in range(_ABREAST):
        sums[row] += values[leaves[row]]


@step_kernel
def add_for_eights(
    nodes: NDArray[np.void], values: Floats, depth: int, trees: range, inputs: Floats, sums: Sums
) -> None:
    for tree in trees:
        for row in range(0, len(inputs), _ABREAST):
            add_for_eight(nodes, values, depth, tree, inputs[row:], sums[row:])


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
    classes, width = len(base_margins), table.shape[1]
    probabilities = np.empty((len(table), classes), np.float32)
    inputs = np.empty((min(len(table), _ROWS_IN_CACHE), 2 * width), np.float32)
    margins, at = np.empty((classes, len(inputs))), np.empty(class_starts[-1], np.uint32)
    for start in range(0, len(table), _ROWS_IN_CACHE):
        rows = min(len(table) - start, _ROWS_IN_CACHE)
        abreast = rows - rows % _ABREAST
        for row in range(rows):
            for column in range(width):
                value = table[start + row, column]
                inputs[row, 2 * column] = -math.inf if math.isnan(value) else value
                inputs[row, 2 * column + 1] = math.inf if math.isnan(value) else value
        for index in range(classes):
            first, last, sums = class_starts[index], class_starts[index + 1], margins[index]
            sums[:] = base_margins[index]
            add_for_eights(nodes, values, depth, range(first, last), inputs[:abreast], sums)
            for row in range(abreast, rows):
                sums[row] += add_for_one(nodes, values, depth, first, at[first:last], inputs[row])
        for row in range(rows):
            softmax(margins[:, row], probabilities[start + row])
    return probabilities


@step_kernel
def softmax(margins: Sums, probabilities: Floats) -> None:
    highest, total = -math.inf, 0.0
    for margin in margins:
        highest = max(highest, margin)
    for index in range(len(margins)):
        margins[index] = math.exp(margins[index] - highest)
        total += margins[index]
    for index in range(len(margins)):
        probabilities[index] = margins[index] / total
