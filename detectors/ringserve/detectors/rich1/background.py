"""The density of the light that no track explains: untracked rings and noise."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Floats, Ints
from ringserve.detectors.rich1.compiling import allocator, plain_int
from ringserve.detectors.rich1.grid import MARGIN, Grid
from ringserve.detectors.rich1.hits import SortedHits
from ringserve.jit.vectors import inner_kernel, step_kernel

# A Gaussian about 1.4 cells wide, which spans the grid's margin.
_SMOOTHING = tuple(np.float32(weight) for weight in (0.11, 0.37, 0.78, 1, 0.78, 0.37, 0.11))
SMOOTHED_CELLS = float(sum(_SMOOTHING))
"""Over how many cells, along one axis, a hit is spread."""
# What is believed before any hit is seen: this many hits in this many cells.
_PRIOR_HITS, _PRIOR_CELLS = np.float32(0.1), np.float32(0.03)
_FIXED_POINT = np.float32(1 << 24)


class Background(NamedTuple):
    """Room for one event at a time. All but ``running`` have an element for each cell."""

    covered: Floats
    """1 if wholly within a track's reach. Only there can we count on being sent every hit."""
    exposure: Floats
    """``covered``, smoothed. Dividing by it keeps the density level up to the edge of the hits."""
    density: Floats
    """Hits per mm²."""
    scratch: Floats
    running: Ints


@allocator
def room_for_background(slots: int, plane: Grid) -> Background:
    """Allocate for up to that many ``slots`` on any part of ``plane``."""
    return Background(
        np.empty(plane.cells, np.float32),
        np.empty(plane.cells, np.float32),
        np.empty(plane.cells, np.float32),
        np.empty(plane.cells, np.float32),
        np.empty(slots + 1, np.int64),
    )


@step_kernel
def cover(grid: Grid, steps: NDArray[np.int32], efficiency: Floats, background: Background) -> None:
    """Fill in ``covered`` and ``exposure`` from the steps in the number of discs.

    With the ``efficiency`` of the plane's cells, the density is what perfect sensors would see.
    """
    discs = 0
    for cell in range(grid.cells):
        discs += steps[cell]
        steps[cell] = discs
    for cell in range(grid.cells):
        background.exposure[cell] = background.covered[cell] = steps[cell] > 0
    for row in range(grid.rows if efficiency.size else 0):
        for column in range(grid.columns):
            live = efficiency[grid.first_column + column, grid.first_row + row]
            background.exposure[(row + MARGIN) * grid.stride + column] *= live
    _smooth(grid, background.exposure, background.scratch)


@inner_kernel
def estimate(grid: Grid, counts: Floats, background: Background) -> None:
    """Fill in the density from the hits in the covered cells around each cell."""
    density, area = background.density, np.float32(grid.cell_width * grid.cell_height)
    for cell in range(grid.cells):
        density[cell] = counts[cell] * background.covered[cell]
    _smooth(grid, density, background.scratch)
    for cell in range(grid.cells):
        cells = background.exposure[cell] + _PRIOR_CELLS
        density[cell] = (density[cell] + _PRIOR_HITS) / (cells * area)


@inner_kernel
def recount(grid: Grid, hits: SortedHits, worth: Floats, background: Background) -> None:
    """Make each cell's count the sum of its slots' ``worth``.

    As differences of an integer running sum, which is exact and has no branch to mispredict.
    """
    running = background.running
    running[0] = so_far = 0
    for slot in range(np.int64(hits.starts[grid.cells])):
        so_far += int(worth[slot] * _FIXED_POINT)
        running[slot + 1] = so_far
    for cell in range(grid.cells):
        inside = running[hits.starts[cell + 1]] - running[hits.starts[cell]]
        hits.counts[cell] = np.float32(inside) / _FIXED_POINT


@step_kernel
def _smooth(grid: Grid, values: Floats, scratch: Floats) -> None:
    """Replace each cell inside the margin by the weighted sum of those around it."""
    first, cells = MARGIN * grid.stride, grid.rows * grid.stride
    for cell in range(first):
        scratch[cell] = scratch[np.uint64(first + cells + cell)] = 0
    _convolve(values[first - MARGIN :], plain_int(1), scratch[first : first + cells])
    _convolve(scratch[0:], grid.stride, values[first : first + cells])


@inner_kernel
def _convolve(values: Floats, step: int, result: Floats) -> None:
    for cell in range(len(result)):
        weighted = np.float32(0)
        for tap in range(len(_SMOOTHING)):
            weighted += _SMOOTHING[tap] * values[np.uint64(cell + tap * step)]
        result[cell] = weighted
