"""The cells into which hits are sorted, and in which the background is estimated."""

import math
from typing import NamedTuple

import numpy as np

from ringserve.detectors.rich1.geometry import Optics, reach_of
from ringserve.jit.kernels import kernel
from ringserve.jit.vectors import inner_kernel

CELLS_IN_REACH = 4
# Empty cells below, above and to the right of the grid, so that smoothing needs no edge cases.
MARGIN = 3
# The cell of ignored hits and of empty slots: one of the margin's.
NOWHERE = 0


class Grid(NamedTuple):
    """A window on cells that are fixed to the sensor plane, numbered row by row."""

    cell_width: float
    cell_height: float
    first_column: int
    first_row: int
    columns: int
    rows: int
    stride: int
    cells: int
    """With those of the margin."""


@inner_kernel
def grid_around(optics: Optics, left: float, right: float, bottom: float, top: float) -> Grid:
    """Return the cells that can be reached from ring centres within the given box."""
    width, first_column, columns = _divide(optics.half_width, left, right, reach_of(optics))
    height, first_row, rows = _divide(optics.half_height, bottom, top, reach_of(optics))
    stride = columns + MARGIN
    cells = (rows + 2 * MARGIN) * stride
    return Grid(width, height, first_column, first_row, columns, rows, stride, cells)


@kernel
def cells_along(half: float, reach: float) -> int:
    """Return the number of cells along an axis of the whole plane."""
    return math.ceil(2 * half * CELLS_IN_REACH / reach)


@inner_kernel
def _divide(half: float, low: float, high: float, reach: float) -> tuple[float, int, int]:
    """Return the cell size along one axis, and the first and number of cells within reach."""
    cells = cells_along(half, reach)
    size = 2 * half / cells
    first = clip((low - reach + half) / size, cells - 1)
    return size, first, clip((high + reach + half) / size, cells - 1) - first + 1


@inner_kernel
def clip(position: float, last: int) -> int:
    """Round down to an index from 0 to ``last``."""
    return int(min(max(position, 0.0), np.float64(last)))


@inner_kernel
def locate(optics: Optics, grid: Grid, x: float, y: float) -> tuple[float, float]:
    """Return a point's column and row, with their fractions."""
    column = (x + optics.half_width) / grid.cell_width - grid.first_column
    return column, (y + optics.half_height) / grid.cell_height - grid.first_row


@inner_kernel
def nearest_cell(optics: Optics, grid: Grid, x: float, y: float) -> int:
    """Return the cell under a point, or the nearest if the point is off the grid."""
    column, row = locate(optics, grid, x, y)
    return (clip(row, grid.rows - 1) + MARGIN) * grid.stride + clip(column, grid.columns - 1)
