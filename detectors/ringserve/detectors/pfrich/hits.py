"""Clean an event's hits, and put them in an order that does not depend on the caller's."""

import math

import numpy as np

from ringserve.batch import Floats
from ringserve.detectors.pfrich.geometry import Doubles, Optics, tile_centre
from ringserve.detectors.pfrich.images import Binning, pixel_of
from ringserve.jit.kernels import kernel
from ringserve.jit.vectors import inner_kernel, step_kernel

# The columns of a table of clean hits.
X, Y, T, PIXEL = range(4)


@kernel
def clean(optics: Optics, binning: Binning, hits: Floats) -> Doubles:
    """Keep the hits that are on a tile, inside the radial cut and in time, and sort them.

    Trees turn a last-digit change into another leaf, so sums must not depend on the caller's order.
    """
    kept, count = np.empty((len(hits), 4)), 0
    for row in range(len(hits)):
        x, y = np.float64(hits[row, X]), np.float64(hits[row, Y])
        t = np.float64(hits[row, T]) - optics.start_time
        inside = x * x + y * y < optics.max_hit_radius**2 and abs(t) < optics.time_gate
        if inside and not (binning.tiles_only and math.isnan(tile_centre(optics, x, y)[0])):
            kept[count, X], kept[count, Y], kept[count, T] = x, y, t
            kept[count, PIXEL] = pixel_of(binning, x, y)
            count += 1
    shell_sort(kept[:count])
    return kept[:count]


@step_kernel
def shell_sort(hits: Doubles) -> None:
    """Sort by pixel, x, y and t, as numba has no lexsort."""
    gap = len(hits)
    while gap > 1:
        gap = gap // 3 + 1 if gap > 12 else 1
        for last in range(gap, len(hits)):
            row = last
            while row >= gap and precedes(hits, row, row - gap):
                for column in range(4):
                    held = hits[row, column]
                    hits[row, column], hits[row - gap, column] = hits[row - gap, column], held
                row -= gap


@inner_kernel
def precedes(hits: Doubles, one: int, other: int) -> bool:
    """Whether one hit sorts before another."""
    for column in (PIXEL, X, Y):
        if hits[one, column] != hits[other, column]:
            return bool(hits[one, column] < hits[other, column])
    return bool(hits[one, T] < hits[other, T])
