"""The kernel's convolution, which is nearly all of its time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Floats
from ringserve.detectors.rich1.yolo.program import PADDING
from ringserve.jit.processor import prefetch
from ringserve.jit.vectors import WIDTH, Vec16, at_least, inner_kernel, load, store

Step = Any
"""A record of `ringserve.detectors.rich1.yolo.program.STEP`."""
Offsets = NDArray[np.uint32]
Four = tuple[Any, Any, Any, Any]

# Rows of weights that are fetched ahead of their use: 256 kB, a part of any level 2 cache.
_AHEAD = 4096


@inner_kernel
def convolve(
    step: Step,
    table: Offsets,
    weights: Floats,
    memory: Floats,
    lanes: Floats,
    rings: int,
    size: int,
    fetched: int,
    together: int,
) -> int:
    """Four output pixels at a time, times ``together`` blocks of channels, in registers.

    The four are the same pixel of different rings where possible: then they meet the padding
    together, and skip it. Meanwhile the weights after row ``fetched`` are brought into the cache,
    which is why many bins cost little more than one. Returns how far that has got.

    ``memory`` and ``lanes`` are two views of the same: ``size`` numbers for each of ``rings``.
    """
    runs, depth, pixels, blocks = step.runs, step.depth, step.pixels, step.blocks
    output, silu = step.output // WIDTH, step.silu
    for block in range(0, blocks, together):
        bias = step.weights + block * (depth + 1)
        second = (together - 1) * (depth + 1)
        fetched, far = max(fetched, bias + together * depth), bias + together * depth + _AHEAD
        place = (0, 0)
        for _ in range(0, pixels * rings, 4):
            a = place
            b = _next(a, pixels, rings)
            c = _next(b, pixels, rings)
            d = _next(c, pixels, rings)
            place = _next(d, pixels, rings)
            entries = _plus((a[0] * runs, b[0] * runs, c[0] * runs, d[0] * runs), runs)
            bases = (a[1] * size, b[1] * size, c[1] * size, d[1] * size)
            sums, sums2 = _four(load(weights, bias)), _four(load(weights, bias + second))
            row = bias + 1
            if runs == depth:
                for run in range(runs):
                    prefetch(weights, fetched + run)
                    x = _take(memory, _add(bases, _take(table, _plus(entries, run))))
                    sums = _accumulate(sums, load(weights, row + run), x)
                    if together == 2:
                        sums2 = _accumulate(sums2, load(weights, row + second + run), x)
                fetched = min(fetched + runs, far)
            else:
                for run in range(runs):
                    at = _take(table, _plus(entries, run))
                    length = table[run] if at[0] | at[1] | at[2] | at[3] != PADDING else 0
                    starts = _add(bases, at)
                    for channel in range(length):
                        prefetch(weights, fetched + channel)
                        x = _take(memory, _plus(starts, channel))
                        sums = _accumulate(sums, load(weights, row + channel), x)
                        if together == 2:
                            sums2 = _accumulate(sums2, load(weights, row + second + channel), x)
                    row += table[run]
                    fetched = min(fetched + length, far)
            rows = _add(
                (a[0] * blocks, b[0] * blocks, c[0] * blocks, d[0] * blocks),
                (bases[0] // WIDTH, bases[1] // WIDTH, bases[2] // WIDTH, bases[3] // WIDTH),
            )
            _put(lanes, _plus(rows, output + block), sums, silu)
            if together == 2:
                _put(lanes, _plus(rows, output + block + 1), sums2, silu)
    return fetched


@inner_kernel
def _next(place: tuple[int, int], pixels: int, rings: int) -> tuple[int, int]:
    """Step through the rings, then the pixels. Past the end, the last is simply done again."""
    pixel, ring = place
    if ring + 1 < rings:
        return pixel, ring + 1
    return (pixel + 1, 0) if pixel + 1 < pixels else place


@inner_kernel
def _four(x: Any) -> Four:
    return x, x, x, x


@inner_kernel
def _add(x: Four, y: Four) -> Four:
    return x[0] + y[0], x[1] + y[1], x[2] + y[2], x[3] + y[3]


@inner_kernel
def _plus(x: Four, y: int) -> Four:
    return x[0] + y, x[1] + y, x[2] + y, x[3] + y


@inner_kernel
def _take(array: NDArray[Any], at: Four) -> Four:
    """Unsigned, so that numba does not test each index for being counted from the end."""
    a, b, c, d = at
    return array[np.uint64(a)], array[np.uint64(b)], array[np.uint64(c)], array[np.uint64(d)]


@inner_kernel
def _accumulate(sums: Four, w: Vec16, x: Four) -> Four:
    return sums[0] + w * x[0], sums[1] + w * x[1], sums[2] + w * x[2], sums[3] + w * x[3]


@inner_kernel
def _put(lanes: Floats, rows: Four, sums: Four, silu: int) -> None:
    if silu:
        sums = _silu(sums[0]), _silu(sums[1]), _silu(sums[2]), _silu(sums[3])
    store(lanes, rows[0], sums[0])
    store(lanes, rows[1], sums[1])
    store(lanes, rows[2], sums[2])
    store(lanes, rows[3], sums[3])


@inner_kernel
def _silu(x: Vec16) -> Vec16:
    """x / (1 + e^-x), with e^-x as the eighth power of the [3/3] Padé form of e^(-x/8)."""
    y = at_least(0.0 - at_least(x, -20.0), -20.0)
    square = y * y
    even, odd = 1.0 + square * (1 / 640), 1 / 16 + square * (1 / 61440)
    above, below = even + odd * y, even - odd * y
    for _ in range(3):
        above, below = above * above, below * below
    return x * below / (above + below)
