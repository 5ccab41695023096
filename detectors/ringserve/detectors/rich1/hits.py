"""An event's hits, sorted by cell and stored in blocks of `WIDTH` that never span two rows."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Floats
from ringserve.detectors.rich1.compiling import allocator
from ringserve.detectors.rich1.geometry import Optics, on_plane, reach_of
from ringserve.detectors.rich1.grid import CELLS_IN_REACH, MARGIN, NOWHERE, Grid, clip, locate
from ringserve.jit.kernels import exact_kernel
from ringserve.jit.vectors import WIDTH, aligned, inner_kernel, step_kernel, store

# Unsigned, which spares every use the test for a negative index.
Indices = NDArray[np.uint32]

# The first block holds no hits.
EMPTY_BLOCK = 0
# In a crowded cell, hits are merged on a lattice with a pitch of this many resolutions.
_PITCH = 1.5
_FINEST_LATTICE = 32


class SortedHits(NamedTuple):
    """Room for one event at a time. An empty slot lies beyond every track's reach."""

    x: Floats
    y: Floats
    photons: Floats
    """How many hits a slot stands for: 1, unless its cell is crowded."""
    cells: Indices
    """The cell of each slot."""
    starts: Indices
    """The first slot of each cell, followed by the number of slots."""
    counts: Floats
    """The number of hits in each cell."""
    given_cells: Indices
    given_ranks: Indices
    """In the order of the request, each hit's cell and its place in that cell."""


@allocator
def room_for_hits(hits: int, plane: Grid) -> SortedHits:
    """Allocate for up to that many ``hits`` on any part of ``plane``."""
    blocks = hits // WIDTH + plane.rows + 2
    return SortedHits(
        aligned(blocks),
        aligned(blocks),
        aligned(blocks),
        np.empty(blocks * WIDTH, np.uint32),
        np.empty(plane.cells + 1, np.uint32),
        np.empty(plane.cells, np.float32),
        np.empty(hits, np.uint32),
        np.empty(hits, np.uint32),
    )


@step_kernel
def sort_hits(optics: Optics, grid: Grid, given: Floats, hits: SortedHits) -> bool:
    """Sort ``given`` into ``hits``, without those off the grid. Return whether to merge them."""
    cells, ranks, starts = hits.given_cells, hits.given_ranks, hits.starts
    _find_cells(optics, grid, given, cells)
    for cell in range(grid.cells):
        starts[cell] = 0
    for hit in range(len(given)):
        ranks[hit] = starts[cells[hit]]
        starts[cells[hit]] += 1
    starts[NOWHERE] = most = np.uint32(0)
    for cell in range(grid.cells):
        hits.counts[cell] = starts[cell]
        most = max(most, starts[cell])

    slots = (EMPTY_BLOCK + 1) * WIDTH
    for row in range(grid.rows + 2 * MARGIN):
        for cell in range(np.uint64(row * grid.stride), np.uint64((row + 1) * grid.stride)):
            starts[cell], slots = slots, slots + starts[cell]
        slots += -slots & (WIDTH - 1)
    starts[grid.cells] = slots

    for block in range(slots // WIDTH):
        store(hits.x, block, _far_away(optics))
        store(hits.y, block, 0.0)
        store(hits.photons, block, 1.0)
    for slot in range(slots):
        hits.cells[slot] = NOWHERE
    for hit in range(len(given)):
        if cells[hit] != NOWHERE:
            place = starts[cells[hit]] + ranks[hit]
            hits.x[place], hits.y[place] = given[hit, 0], given[hit, 1]
            hits.cells[place] = cells[hit]
    # Merged slots are slower to score, so a few hits too many are left as they are.
    return bool(most > 2 * _lattice_side(optics) ** 2)


@exact_kernel
def _find_cells(optics: Optics, grid: Grid, given: Floats, cells: Indices) -> None:
    # Just under 1 / size, so that a hit on the plane's far edge is in its last cell.
    across, up = np.float32(0.999999 / grid.cell_width), np.float32(0.999999 / grid.cell_height)
    half_width, half_height = np.float32(optics.half_width), np.float32(optics.half_height)
    columns, rows = np.float32(grid.columns), np.float32(grid.rows)
    first_column, first_row = np.float32(grid.first_column), np.float32(grid.first_row)
    flat = given.reshape(-1)
    for hit in range(len(given)):
        x, y = flat[np.uint64(2 * hit)], flat[np.uint64(2 * hit + 1)]
        column = np.floor((x + half_width) * across) - first_column
        row = np.floor((y + half_height) * up) - first_row
        near = (min(column, row) >= np.float32(0)) & (column < columns) & (row < rows)
        cell = (row + np.float32(MARGIN)) * np.float32(grid.stride) + column
        cells[hit] = np.int32(cell if near & on_plane(optics, x, y) else np.float32(NOWHERE))


@inner_kernel
def _far_away(optics: Optics) -> float:
    return optics.half_width + 8 * reach_of(optics)


@inner_kernel
def _lattice_side(optics: Optics) -> int:
    """A cell is crowded if it has more hits than the square of this: 144 in RICH1."""
    points = math.ceil(reach_of(optics) / (CELLS_IN_REACH * _PITCH * optics.resolution))
    return min(points, _FINEST_LATTICE)


@allocator
def merge_crowded(optics: Optics, grid: Grid, hits: SortedHits) -> None:
    """In crowded cells, put one slot at the mean of the hits that the resolution cannot part.

    That bounds the slots within a track's reach, so time never grows as hits x tracks.
    """
    side = _lattice_side(optics)
    sums = np.empty((side * side, 3))
    kept = int(np.int64(hits.starts[0]))
    for cell in range(grid.cells):
        first = np.int64(hits.starts[cell])
        last = first + np.int64(hits.counts[cell])
        hits.starts[cell] = kept
        if last - first > len(sums):
            _sum_on_lattice(optics, grid, cell, hits.x[first:last], hits.y[first:last], sums)
            for point in range(len(sums)):
                x, y, merged = sums[point, 0], sums[point, 1], sums[point, 2]
                if merged > 0:
                    kept = _put(hits, kept, cell, x / merged, y / merged, merged)
        else:
            for slot in range(first, last):
                kept = _put(
                    hits, kept, cell, np.float64(hits.x[slot]), np.float64(hits.y[slot]), 1.0
                )
        while (cell + 1) % grid.stride == 0 and kept % WIDTH:
            kept = _put(hits, kept, NOWHERE, _far_away(optics), 0.0, 1.0)
    hits.starts[grid.cells] = kept


@inner_kernel
def _sum_on_lattice(
    optics: Optics, grid: Grid, cell: int, x: Floats, y: Floats, sums: NDArray[np.float64]
) -> None:
    """Add up x, y and 1 over the hits nearest to each point of a cell's lattice."""
    side = _lattice_side(optics)
    for point in range(len(sums)):
        sums[point, 0] = sums[point, 1] = sums[point, 2] = 0.0
    for hit in range(len(x)):
        column, row = locate(optics, grid, x[hit], y[hit])
        across = clip((column - cell % grid.stride) * side, side - 1)
        point = clip((row + MARGIN - cell // grid.stride) * side, side - 1) * side + across
        sums[point, 0] += x[hit]
        sums[point, 1] += y[hit]
        sums[point, 2] += 1


@inner_kernel
def _put(hits: SortedHits, slot: int, cell: int, x: float, y: float, photons: float) -> int:
    hits.x[slot], hits.y[slot], hits.photons[slot], hits.cells[slot] = x, y, photons, cell
    return slot + 1
