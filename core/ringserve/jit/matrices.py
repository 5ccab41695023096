"""Matrix products on `Vec16`, for layers too small to be worth a call of a library.

A *packed* matrix is [blocks, 1 + inputs, WIDTH]: for each `WIDTH` outputs, their biases and then
their weights. Each lane of its operand is a problem of its own, and never affects another.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from ringserve.batch import Floats
from ringserve.jit.vectors import WIDTH, at_least, full, load, step_kernel, store

TOGETHER = 8
"""Outputs that are summed at once: enough to hide the latency of a multiply-add."""
LINEAR, RELU = -math.inf, 0.0
"""Floors for `multiply`."""


def packed(weights: ArrayLike, bias: ArrayLike) -> Floats:
    """Pack ``weights`` [inputs, outputs], with zeros for outputs beyond the last."""
    rows = np.vstack([bias, weights]).astype(np.float32)
    whole = np.pad(rows, ((0, 0), (0, -rows.shape[1] % WIDTH)))
    return np.ascontiguousarray(whole.reshape(len(rows), -1, WIDTH).swapaxes(0, 1))


@step_kernel
def multiply(matrix: Floats, x: Floats, out: Floats, floor: float) -> None:
    """out[i] = max(floor, bias[i] + Σ weights[k, i] x[k]), for a multiple of `TOGETHER` rows."""
    for first in range(0, len(out), TOGETHER):
        w, i = matrix[first // WIDTH], first % WIDTH
        a, b, c, d = full(w[0, i]), full(w[0, i + 1]), full(w[0, i + 2]), full(w[0, i + 3])
        e, f, g, h = full(w[0, i + 4]), full(w[0, i + 5]), full(w[0, i + 6]), full(w[0, i + 7])
        for k in range(len(x)):
            v, row = load(x, k), w[np.uint64(k + 1)][i:]
            a, b, c, d = a + v * row[0], b + v * row[1], c + v * row[2], d + v * row[3]
            e, f, g, h = e + v * row[4], f + v * row[5], g + v * row[6], h + v * row[7]
        totals = a, b, c, d, e, f, g, h
        for place in range(TOGETHER):
            store(out, first + place, at_least(totals[place], floor))
