"""Matrix products on `Vec16`, for layers too small to be worth a call of a library.

A *packed* matrix is [blocks, 1 + inputs, WIDTH]: for each `WIDTH` outputs, their biases and then
their weights. Each lane of its operand is a problem of its own, and never affects another.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from ringserve.batch import Floats
from ringserve.jit.processor import blocks_in_registers
from ringserve.jit.vectors import WIDTH, at_least, full, load, step_kernel, store

TOGETHER = 8
"""The most outputs that are summed at once: enough to hide the latency of a multiply-add."""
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
    # Without AVX-512, eight sums would spill from the registers. Then only a to d are stored, and
    # the compiler drops the others.
    sums = 4 * blocks_in_registers()
    for first in range(0, len(out), sums):
        w, i, j = matrix[first // WIDTH], first % WIDTH, sums - 4
        low, high = w[0][i:], w[0][i + j :]
        a, b, c, d = full(low[0]), full(low[1]), full(low[2]), full(low[3])
        e, f, g, h = full(high[0]), full(high[1]), full(high[2]), full(high[3])
        for k in range(len(x)):
            v, low = load(x, k), w[np.uint64(k + 1)][i:]
            high = low[j:]
            a, b, c, d = a + v * low[0], b + v * low[1], c + v * low[2], d + v * low[3]
            e, f, g, h = e + v * high[0], f + v * high[1], g + v * high[2], h + v * high[3]
        totals = a, b, c, d, e, f, g, h
        for place in range(sums):
            store(out, first + place, at_least(totals[place], floor))
