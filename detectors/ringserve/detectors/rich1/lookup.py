"""Which hits lie near which track: a run of blocks in each row of cells that its disc crosses."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Floats, Ints
from ringserve.detectors.rich1.compiling import allocator, plain_int
from ringserve.detectors.rich1.geometry import Optics, reach_of
from ringserve.detectors.rich1.grid import MARGIN, Grid, clip, locate
from ringserve.detectors.rich1.hits import EMPTY_BLOCK, Indices
from ringserve.jit.vectors import (
    WIDTH,
    Vec16,
    aligned,
    at_least,
    inner_kernel,
    lane_numbers,
    sqrt,
    step_kernel,
    store,
)

# A track's blocks come in whole groups, so that unrolled loops have no remainder to mispredict.
GROUP = 4


class Lookup(NamedTuple):
    """Room for the tracks of one event at a time."""

    runs: Indices
    """[tracks, rows, 2]: the first block and the number of blocks in each row of the disc."""
    steps: NDArray[np.int32]
    """In each cell, how many more discs cover it wholly than cover the cell before."""
    edges: Floats
    """For each row of the disc in hand, the four columns where it is touched and covered."""
    blocks: Indices
    """The blocks near the track in hand."""


@allocator
def room_for_tracks(tracks: int, blocks: int, plane: Grid) -> Lookup:
    """Allocate for up to that many ``tracks`` and ``blocks`` of hits."""
    return Lookup(
        np.empty((tracks, WIDTH, 2), np.uint32),
        np.empty(plane.cells, np.int32),
        aligned(plain_int(4)),
        np.empty(blocks + WIDTH, np.uint32),
    )


@inner_kernel
def rows_crossed(optics: Optics, grid: Grid) -> int:
    """At most 11 for the nominal detector. Each row takes a lane."""
    return min(int(2 * reach_of(optics) / grid.cell_height) + 2, grid.rows, WIDTH)


@step_kernel
def survey(
    optics: Optics, grid: Grid, starts: Indices, lookup: Lookup, tracks: Floats, rows: Ints
) -> None:
    """Fill in the runs and the steps for the given ``rows`` of ``tracks``."""
    for cell in range(grid.cells):
        lookup.steps[cell] = 0
    for track in range(len(rows)):
        x, y = tracks[rows[track], 0], tracks[rows[track], 1]
        _survey_disc(optics, grid, starts, lookup, track, x, y)


@inner_kernel
def _survey_disc(
    optics: Optics, grid: Grid, starts: Indices, lookup: Lookup, track: int, x: float, y: float
) -> None:
    reach, rows = reach_of(optics), rows_crossed(optics, grid)
    column, row = locate(optics, grid, x, y)
    lowest = clip(row - reach / grid.cell_height, grid.rows - rows)
    highest = clip(row + reach / grid.cell_height + 1, grid.rows) - lowest
    # Each lane is a row. Heights are in units of the reach.
    tall, wide = grid.cell_height / reach, reach / grid.cell_width
    middle = (lane_numbers() + (lowest + 0.5 - row)) * tall
    middle = at_least(middle, 0.0 - middle)
    longest = _half_chord(at_least(middle - tall / 2, 0.0)) * wide
    shortest = _half_chord(middle + tall / 2) * wide
    store(lookup.edges, 0, _within(column - longest, grid.columns))
    store(lookup.edges, 1, _within(column + longest + 1.0, grid.columns))
    store(lookup.edges, 2, _within(column - shortest + 1.0, grid.columns))
    store(lookup.edges, 3, _within(column + shortest, grid.columns))

    for index in range(rows):
        cell = np.uint32((lowest + index + MARGIN) * grid.stride)
        first = starts[cell + np.uint32(lookup.edges[index])]
        last = starts[cell + np.uint32(lookup.edges[index + WIDTH])]
        blocks = (last + WIDTH - 1) // WIDTH - first // WIDTH
        lookup.runs[track, index, 0] = first // WIDTH
        lookup.runs[track, index, 1] = blocks * ((last > first) & (index < highest))
        left = np.uint32(lookup.edges[index + 2 * WIDTH])
        lookup.steps[cell + left] += 1
        lookup.steps[cell + max(np.uint32(lookup.edges[index + 3 * WIDTH]), left)] -= 1


@inner_kernel
def _half_chord(height: Vec16) -> Vec16:
    return sqrt(at_least(1.0 - height * height, 0.0))


@inner_kernel
def _within(columns: Vec16, last: int) -> Vec16:
    return last - at_least(last - at_least(columns, 0.0), 0.0)


@inner_kernel
def list_blocks(optics: Optics, grid: Grid, lookup: Lookup, track: int) -> int:
    """Fill in the blocks near a track, and return how many there are."""
    count = 0
    for row in range(rows_crossed(optics, grid)):
        first, length = lookup.runs[track, row, 0], lookup.runs[track, row, 1]
        # Writing past a short run is cheaper than mispredicting its end.
        for step in range(WIDTH):
            lookup.blocks[np.uint64(count + step)] = first + step
        for step in range(WIDTH, length):
            lookup.blocks[np.uint64(count + step)] = first + step
        count += length
    return pad_blocks(lookup, count)


@inner_kernel
def pad_blocks(lookup: Lookup, count: int) -> int:
    """Fill up the last group of ``count`` listed blocks, and return how many that makes."""
    for step in range(GROUP):
        lookup.blocks[np.uint64(count + step)] = EMPTY_BLOCK
    return count + (-count & (GROUP - 1))
