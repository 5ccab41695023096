"""Clean an event's hits, and bin a track's share of them into a sparse image."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Floats, Ints, UsageError, setting
from ringserve.detectors.pfrich.geometry import Optics, Table, tile_centre
from ringserve.jit.kernels import kernel

SCALINGS = ("counts", "binary", "sum", "max")
COUNTS, BINARY, SUM, MAX = range(len(SCALINGS))

# The columns of a table of clean hits.
X, Y, T, PIXEL = range(4)


class Binning(NamedTuple):
    """An `ImageRecipe` in the form that kernels take."""

    size: int
    rows_are_y: bool
    scaling: int


@dataclass(frozen=True)
class ImageRecipe:
    """How hits become an image, which spans plus and minus the detector's `max_hit_radius`."""

    image_size: int = setting(64, "Bins along each side of the image")
    image_rows: Literal["x", "y"] = setting("y", "What the rows follow; np.histogram2d(x, y) has x")
    image_scaling: Literal["counts", "binary", "sum", "max"] = setting(
        "counts", "Pixels as counts, 0 or 1, or over their sum or max"
    )

    def __post_init__(self) -> None:
        if not 8 <= self.image_size <= 256:
            raise UsageError(f"image_size must lie in 8-256, not {self.image_size}")

    @property
    def binning(self) -> Binning:
        """The recipe for kernels."""
        scaling = SCALINGS.index(self.image_scaling)
        return Binning(self.image_size, self.image_rows == "y", scaling)


class Images(NamedTuple):
    """Sparse images: image i lights ``pixels[starts[i]:starts[i + 1]]``, in raster order."""

    starts: Ints
    pixels: Ints
    values: Floats

    def dense(self, rows: Ints, size: int) -> Floats:
        """Return the images numbered `rows` as an array [rows, 1, size, size]."""
        images = np.zeros((len(rows), size * size), np.float32)
        for image, row in zip(images, rows, strict=True):
            lit = slice(self.starts[row], self.starts[row + 1])
            image[self.pixels[lit]] = self.values[lit]
        return images.reshape(len(rows), 1, size, size)


@kernel
def clean(optics: Optics, binning: Binning, hits: Floats) -> Table:
    """Keep the hits that are on a tile, inside the radial cut and in time, and sort them.

    Trees turn a last-digit change into another leaf, so sums must not depend on the caller's order.
    """
    kept, count = np.empty((len(hits), 4)), 0
    for row in range(len(hits)):
        x, y, t = np.float64(hits[row, X]), np.float64(hits[row, Y]), np.float64(hits[row, T])
        inside = x * x + y * y < optics.max_hit_radius**2 and abs(t) < optics.time_gate
        if inside and not math.isnan(tile_centre(optics, x, y)[0]):
            bin_x, bin_y = bin_of(optics, binning, x), bin_of(optics, binning, y)
            down, across = (bin_y, bin_x) if binning.rows_are_y else (bin_x, bin_y)
            kept[count, X], kept[count, Y], kept[count, T] = x, y, t
            kept[count, PIXEL] = down * binning.size + across
            count += 1
    shell_sort(kept[:count])
    return kept[:count]


@kernel
def bin_of(optics: Optics, binning: Binning, position: float) -> int:
    """Return the bin of a coordinate that is inside the radial cut."""
    return min(int((position / optics.max_hit_radius + 1) * binning.size / 2), binning.size - 1)


@kernel
def shell_sort(hits: Table) -> None:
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


@kernel
def precedes(hits: Table, one: int, other: int) -> bool:
    """Whether one hit sorts before another."""
    for column in (PIXEL, X, Y):
        if hits[one, column] != hits[other, column]:
            return bool(hits[one, column] < hits[other, column])
    return bool(hits[one, T] < hits[other, T])


@kernel
def histogram(
    binning: Binning, hits: Table, taken: NDArray[np.bool_], pixels: Ints, values: Floats
) -> int:
    """Write the lit pixels of the `taken` hits and their values, and return how many there are."""
    lit, total, peak = 0, 0.0, 0.0
    for row in range(len(hits)):
        if taken[row]:
            if lit == 0 or pixels[lit - 1] != hits[row, PIXEL]:
                pixels[lit], values[lit] = int(hits[row, PIXEL]), 0
                lit += 1
            values[lit - 1] += 1
            total, peak = total + 1, max(peak, values[lit - 1])
    if binning.scaling != COUNTS:
        divisor = total if binning.scaling == SUM else peak
        for row in range(lit):
            values[row] = 1 if binning.scaling == BINARY else values[row] / divisor
    return lit
