"""The light that each hypothesis predicts: its ring's profile, and how much of it is seen.

A profile is a power of a parabola in the squared distance, r² - R² ≈ 2R (r - R), with the variance
of the true Gaussian. So no hit needs a square root or an exponential.
"""

import math
from typing import NamedTuple

import numpy as np

from ringserve.batch import Floats, Ints, Status
from ringserve.detectors.rich1.geometry import MASSES, Optics, ring
from ringserve.jit.kernels import kernel
from ringserve.jit.vectors import Vec16, at_least, inner_kernel

# The rows of `Rings.table`. ROUGH and FINE are each the first of three that give a parabola.
RADIUS, EXPECTED, ROUGH, FINE, _ROWS = 0, 1, 2, 5, 8
# (1 - u²)ⁿ ends √(2n + 3) standard deviations from its crest, and has this area.
_ROUGH_EDGE, _ROUGH_AREA = math.sqrt(5), 4 / 3
FINE_EDGE, _FINE_AREA = math.sqrt(11), 256 / 315


class Rings(NamedTuple):
    """A ring for each good track and each species that is above threshold, lightest first."""

    starts: Ints
    """Each track's first ring, followed by the number of rings."""
    table: Floats
    """For each ring, a column with its radius, the hits expected on the sensors, and profiles."""


@kernel
def rings_of(optics: Optics, tracks: Floats, status: Ints) -> Rings:
    """Return the rings of a batch's tracks."""
    starts = np.empty(len(tracks) + 1, np.int64)
    slowness = np.empty(len(tracks) * len(MASSES))
    threshold = math.sqrt(optics.refractive_index**2 - 1)
    starts[0] = count = 0
    for track in range(len(tracks)):
        for mass in MASSES:
            slowness[count] = mass / tracks[track, 2]
            count += (status[track] == Status.GOOD.value) & (slowness[count] < threshold)
        starts[track + 1] = count

    table = np.empty((_ROWS, count), np.float32)
    for index in range(count):
        # A ring depends only on mass / momentum.
        radius, photons = ring(optics, 1.0, slowness[index])
        table[RADIUS, index], table[EXPECTED, index] = radius, photons
        # The mean of r², and 1 / its standard deviation.
        crest = radius**2 + optics.resolution**2
        narrowness = 1 / (2 * optics.resolution * math.sqrt(crest - optics.resolution**2 / 2))
        brightness = photons * narrowness / math.pi
        top = brightness / (_ROUGH_EDGE * _ROUGH_AREA)
        scale = math.sqrt(top) * narrowness / _ROUGH_EDGE
        table[ROUGH, index], table[ROUGH + 1, index] = top, scale
        table[ROUGH + 2, index] = scale * crest
        top = math.sqrt(math.sqrt(brightness / (FINE_EDGE * _FINE_AREA)))
        scale = math.sqrt(top) * narrowness / FINE_EDGE
        table[FINE, index], table[FINE + 1, index] = top, scale
        table[FINE + 2, index] = scale * crest
    for track in range(len(tracks)):
        x, y = np.float64(tracks[track, 0]), np.float64(tracks[track, 1])
        if min(optics.half_width - abs(x), optics.half_height - abs(y)) < optics.max_radius:
            for index in range(starts[track], starts[track + 1]):
                table[EXPECTED, index] *= acceptance(optics, x, y, np.float64(table[RADIUS, index]))
    return Rings(starts, table)


Parabola = tuple[float, float, float]


@inner_kernel
def parabola(table: Floats, index: int | np.uint64, profile: int) -> Parabola:
    """Return the top, scale and shift of a ring's `ROUGH` or `FINE` profile."""
    return table[profile, index], table[profile + 1, index], table[profile + 2, index]


@inner_kernel
def rough_density(shape: Parabola, distance2: Vec16) -> Vec16:
    """Return a ring's hits per mm² as a parabola, which is enough to tell where its light is."""
    top, scale, shift = shape
    offset = distance2 * scale - shift
    return at_least(top - offset * offset, 0.0)


@inner_kernel
def fine_density(shape: Parabola, distance2: Vec16) -> Vec16:
    """Return a ring's hits per mm² as a parabola's fourth power, which is nearly a Gaussian."""
    root = rough_density(shape, distance2)
    square = root * root
    return square * square


@inner_kernel
def brightest(optics: Optics) -> float:
    """Return the hits per mm² on the crest of a ring at the speed of light."""
    return optics.max_yield / (
        2 * math.pi * math.sqrt(2 * math.pi) * optics.max_radius * optics.resolution
    )


@kernel
def acceptance(optics: Optics, x: float, y: float, radius: float) -> float:
    """Return the fraction of a circle that lies on the sensors, summed over its quadrants."""
    left, right = _angle(-optics.half_width - x, radius), _angle(optics.half_width - x, radius)
    below, above = _angle(-optics.half_height - y, radius), _angle(optics.half_height - y, radius)
    arc = 0.0
    for near_x, far_x in ((left, right), (-right, -left)):
        for near_y, far_y in ((below, above), (-above, -below)):
            start = max(math.pi / 2 - far_x, near_y, 0.0)
            arc += max(min(math.pi / 2 - near_x, far_y, math.pi / 2) - start, 0.0)
    return arc / (2 * math.pi)


@inner_kernel
def _angle(distance: float, radius: float) -> float:
    if abs(distance) >= radius:
        return math.copysign(math.pi / 2, distance)
    return math.asin(distance / radius)
