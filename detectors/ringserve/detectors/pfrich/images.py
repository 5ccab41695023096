"""How a track's hits become a sparse image."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Floats, Ints, UsageError, setting
from ringserve.detectors.pfrich.geometry import Detector, Doubles
from ringserve.jit.kernels import exact_kernel
from ringserve.jit.vectors import step_kernel

SCALINGS = ("counts", "binary", "sum", "max", "log1p")
COUNTS, BINARY, SUM, MAX, LOG1P = range(len(SCALINGS))
OUTSIDE = -1
"""The pixel of a hit that is not in the image."""


class Axis(NamedTuple):
    """bin = floor((position - low) steps / (high - low) + rounding), counted from either end."""

    low: float
    high: float
    steps: int
    rounding: float
    flipped: bool


class Binning(NamedTuple):
    """An `ImageRecipe` in the form that kernels take."""

    size: int
    rows_are_y: bool
    scaling: int
    gain: float
    tiles_only: bool
    whole_event: bool
    x: Axis
    y: Axis


@dataclass(frozen=True)
class ImageRecipe:
    """How hits become an image."""

    image_size: int = setting(64, "Bins along each side of the image")
    image_rows: Literal["x", "y"] = setting("y", "What the rows follow; np.histogram2d(x, y) has x")
    image_scaling: Literal["counts", "binary", "sum", "max", "log1p"] = setting(
        "counts", "Pixels as counts, 0 or 1, counts over their sum or max, or log(1 + counts)"
    )
    image_gain: float = setting(1.0, "What the scaled pixels are multiplied by, such as 255")
    image_range: tuple[float, ...] = setting(
        (), "Lowest and highest x, then y if it differs, in mm (default: ± max_hit_radius)"
    )
    image_flip: Literal["none", "x", "y", "both"] = setting(
        "none", "The coordinates whose bins run from high to low"
    )
    image_binning: Literal["histogram", "round", "truncate"] = setting(
        "histogram",
        "Equal bins, as np.histogram2d makes; or round(u (size - 1)) or int(u (size - 1)), "
        "where u runs from 0 to 1 over the range",
    )
    image_hits: Literal["ring", "event"] = setting(
        "ring", "What each of several tracks takes: the hits near its rings, or all of the event's"
    )
    tiles_only: bool = setting(True, "Drop hits that are on no sensor tile")

    def __post_init__(self) -> None:
        if not 8 <= self.image_size <= 256:
            raise UsageError(f"image_size must lie in 8-256, not {self.image_size}")
        if not 0 < self.image_gain < 1e6:
            raise UsageError(f"image_gain must lie between 0 and 1e6, not {self.image_gain}")
        ends = self.image_range
        if len(ends) not in (0, 2, 4) or not all(
            0 < high - low < math.inf for low, high in zip(ends[::2], ends[1::2], strict=True)
        ):
            raise UsageError(f"image_range needs LOW HIGH, or X_LOW X_HIGH Y_LOW Y_HIGH: {ends}")

    @property
    def fits_format_1(self) -> bool:
        """Whether a ringserve that reads only bundles of format 1 would make the same images."""
        plain = ImageRecipe(self.image_size, self.image_rows, self.image_scaling)
        return self == plain and self.image_scaling != "log1p"

    def binning(self, detector: Detector) -> Binning:
        """Return the recipe for kernels."""
        ends = self.image_range or (-detector.max_hit_radius, detector.max_hit_radius)
        steps = self.image_size - (self.image_binning != "histogram")
        rounding = 0.5 if self.image_binning == "round" else 0.0
        x, y = (
            Axis(float(low), float(high), steps, rounding, self.image_flip in (name, "both"))
            for name, (low, high) in (("x", ends[:2]), ("y", ends[-2:]))
        )
        return Binning(
            self.image_size,
            rows_are_y=self.image_rows == "y",
            scaling=SCALINGS.index(self.image_scaling),
            gain=float(self.image_gain),
            tiles_only=self.tiles_only,
            whole_event=self.image_hits == "event",
            x=x,
            y=y,
        )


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


@exact_kernel
def bin_of(axis: Axis, size: int, position: float) -> int:
    """Return a coordinate's bin. Some sensor pixels lie exactly on an edge, so this is exact."""
    if not axis.low <= position <= axis.high:
        return OUTSIDE
    place = (position - axis.low) * axis.steps / (axis.high - axis.low)
    found = min(int(place + axis.rounding), size - 1)
    return size - 1 - found if axis.flipped else found


@step_kernel
def pixel_of(binning: Binning, x: float, y: float) -> int:
    """Return a point's place in the flattened image, or `OUTSIDE`."""
    bin_x, bin_y = bin_of(binning.x, binning.size, x), bin_of(binning.y, binning.size, y)
    if min(bin_x, bin_y) == OUTSIDE:
        return OUTSIDE
    return bin_y * binning.size + bin_x if binning.rows_are_y else bin_x * binning.size + bin_y


@step_kernel
def histogram(
    binning: Binning, hit_pixels: Doubles, taken: NDArray[np.bool_], pixels: Ints, values: Floats
) -> int:
    """Write the lit pixels of the `taken` hits, which are sorted, and return how many there are."""
    lit, total, peak = 0, 0.0, 0.0
    for row in range(len(hit_pixels)):
        if taken[row] and hit_pixels[row] != OUTSIDE:
            if lit == 0 or pixels[lit - 1] != hit_pixels[row]:
                pixels[lit], values[lit] = int(hit_pixels[row]), 0
                lit += 1
            values[lit - 1] += 1
            total, peak = total + 1, max(peak, values[lit - 1])
    divisor = total if binning.scaling == SUM else peak if binning.scaling == MAX else 1.0
    for row in range(lit):
        value = math.log1p(values[row]) if binning.scaling == LOG1P else values[row] / divisor
        values[row] = binning.gain * (1.0 if binning.scaling == BINARY else value)
    return lit
