"""In a busy event, spare each track the hits that lie inside or between its rings.

Each cell's hits are put in an order that makes blocks compact, and a track visits only the blocks
whose boxes touch one of its rings. A profile is exactly 0 elsewhere, so no score changes.
"""

import math
from typing import NamedTuple

import numpy as np

from ringserve.batch import Floats, Ints
from ringserve.detectors.rich1.band import Band
from ringserve.detectors.rich1.compiling import allocator, plain_int
from ringserve.detectors.rich1.geometry import Optics
from ringserve.detectors.rich1.grid import MARGIN, NOWHERE, Grid, nearest_cell
from ringserve.detectors.rich1.hits import Indices, SortedHits
from ringserve.detectors.rich1.lookup import Lookup, pad_blocks, rows_crossed
from ringserve.detectors.rich1.rings import parabola
from ringserve.detectors.rich1.scoring import Span
from ringserve.jit.selection import append_positive
from ringserve.jit.vectors import (
    WIDTH,
    absolute,
    at_least,
    full,
    inner_kernel,
    load,
    step_kernel,
)

# With fewer, ordering the hits takes longer than it saves.
_FEWEST_TRACKS, _FEWEST_HITS = 150, 12_000
# A Hilbert curve over a cell's 4 x 4 parts, which ends beside the start of the next cell's.
_SIDE = 4
_CURVE = np.array([[0, 1, 14, 15], [3, 2, 13, 12], [4, 7, 8, 11], [5, 6, 9, 10]], np.uint32)
_X, _Y, _HALF_WIDTH, _HALF_HEIGHT = range(4)


class Boxes(NamedTuple):
    """Room for the bounding boxes of one event's blocks."""

    shapes: Floats
    """[4, blocks]: each one's middle and half its size."""
    places: Indices
    """Where the next hit of each part of the cell in hand goes."""
    rows: Ints
    """The event's tracks, while they are put in order."""


@allocator
def room_for_boxes(blocks: int, tracks: int) -> Boxes:
    """Allocate for up to that many ``blocks`` and ``tracks``."""
    shapes = np.empty((4, (blocks // WIDTH + 1) * WIDTH), np.float32)
    return Boxes(shapes, np.empty(_SIDE * _SIDE + 1, np.uint32), np.empty(tracks, np.int64))


@inner_kernel
def is_busy(grid: Grid, hits: SortedHits, tracks: int) -> bool:
    """Whether an event gains from culling."""
    return bool(tracks >= _FEWEST_TRACKS and hits.starts[grid.cells] >= _FEWEST_HITS)


@step_kernel
def order_tracks(
    optics: Optics, grid: Grid, tracks: Floats, rows: Ints, spare: Lookup, boxes: Boxes
) -> None:
    """Sort ``rows`` by cell, so that each track finds its neighbour's hits in the cache."""
    ends = spare.steps
    for cell in range(grid.cells):
        ends[cell] = 0
    for place, row in enumerate(rows):
        boxes.rows[place] = row
        ends[nearest_cell(optics, grid, tracks[row, 0], tracks[row, 1])] += 1
    for cell in range(1, grid.cells):
        ends[cell] += ends[cell - 1]
    for row in boxes.rows[: len(rows)]:
        cell = nearest_cell(optics, grid, tracks[row, 0], tracks[row, 1])
        ends[cell] -= 1
        rows[ends[cell]] = row


@step_kernel
def box_blocks(optics: Optics, grid: Grid, hits: SortedHits, spare: Band, boxes: Boxes) -> None:
    """Order the hits within each cell, and find every block's box."""
    for cell in range(grid.cells):
        if hits.starts[cell + 1] - hits.starts[cell] > WIDTH:
            _order_cell(optics, grid, cell, hits, spare, boxes.places)
    blocks = plain_int(hits.starts[grid.cells]) // WIDTH
    for block in range((blocks // WIDTH + 1) * WIDTH):
        # A block with no hits gets a box of size -inf, which touches nothing.
        left = bottom = np.float32(math.inf)
        right = top = -left
        for slot in range(np.uint64(block * WIDTH), np.uint64(min(block + 1, blocks) * WIDTH)):
            if hits.cells[slot] != NOWHERE:
                left, right = min(left, hits.x[slot]), max(right, hits.x[slot])
                bottom, top = min(bottom, hits.y[slot]), max(top, hits.y[slot])
        filled = left <= right
        boxes.shapes[_X, block] = (left + right) / 2 if filled else 0
        boxes.shapes[_Y, block] = (bottom + top) / 2 if filled else 0
        boxes.shapes[_HALF_WIDTH, block] = (right - left) / 2
        boxes.shapes[_HALF_HEIGHT, block] = (top - bottom) / 2


@inner_kernel
def _order_cell(
    optics: Optics, grid: Grid, cell: int, hits: SortedHits, spare: Band, places: Indices
) -> None:
    """A counting sort along the curve."""
    first, last = np.uint64(hits.starts[cell]), np.uint64(hits.starts[cell + 1])
    left = (cell % grid.stride + grid.first_column) * grid.cell_width - optics.half_width
    bottom = (cell // grid.stride - MARGIN + grid.first_row) * grid.cell_height - optics.half_height
    across, up = _SIDE / grid.cell_width, _SIDE / grid.cell_height
    for part in range(len(places)):
        places[part] = 0
    for slot in range(first, last):
        x, y = hits.x[slot], hits.y[slot]
        column = np.uint32(min(max((x - left) * across, 0.0), _SIDE - 1.0))
        part = _CURVE[np.uint32(min(max((y - bottom) * up, 0.0), _SIDE - 1.0)), column]
        spare.x[slot], spare.y[slot], spare.photons[slot] = x, y, hits.photons[slot]
        spare.places[slot] = part
        places[part + np.uint32(1)] += 1
    places[0] = first
    for part in range(1, len(places)):
        places[part] += places[part - 1]
    for slot in range(first, last):
        place = places[spare.places[slot]]
        places[spare.places[slot]] = place + 1
        hits.x[place], hits.y[place] = spare.x[slot], spare.y[slot]
        hits.photons[place] = spare.photons[slot]


@step_kernel
def list_touched_blocks(
    optics: Optics,
    grid: Grid,
    lookup: Lookup,
    boxes: Boxes,
    track: int,
    centre: tuple[float, float],
    table: Floats,
    own: Span,
    profile: int,
) -> int:
    """As `list_blocks`, with only those that the ``profile`` of one of its rings touches."""
    count = done = plain_int(0)
    for row in range(rows_crossed(optics, grid)):
        first, length = plain_int(lookup.runs[track, row, 0]), plain_int(lookup.runs[track, row, 1])
        last = (first + length + WIDTH - 1) // WIDTH if length else done
        # Each lane is a block.
        for group in range(max(first // WIDTH, done), last):
            dx = absolute(load(boxes.shapes[_X], group) - centre[0])
            dy = absolute(load(boxes.shapes[_Y], group) - centre[1])
            wide = load(boxes.shapes[_HALF_WIDTH], group)
            tall = load(boxes.shapes[_HALF_HEIGHT], group)
            near_x, near_y = at_least(dx - wide, 0.0), at_least(dy - tall, 0.0)
            nearest = near_x * near_x + near_y * near_y
            furthest = (dx + wide) * (dx + wide) + (dy + tall) * (dy + tall)
            light = full(0.0)
            for index in range(np.uint64(own[0]), np.uint64(own[1])):
                top, scale, shift = parabola(table, index, profile)
                offset = at_least(nearest * scale - shift, at_least(shift - furthest * scale, 0.0))
                light = at_least(top - offset * offset, light)
            count = append_positive(lookup.blocks, count, light, group)
        done = max(last, done)
    return pad_blocks(lookup, count)
