"""The light that each hypothesis predicts: its ring's profile, and how much of it is seen.

A profile is a power of a parabola in the squared distance, r² - R² ≈ 2R (r - R), with the variance
of the true Gaussian. So no hit needs a square root or an exponential.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Floats, Ints, Status
from ringserve.detectors.rich1.compiling import allocator
from ringserve.detectors.rich1.geometry import MASSES, Optics, ring
from ringserve.detectors.rich1.sensors import live_share
from ringserve.jit.kernels import kernel
from ringserve.jit.vectors import Vec16, at_least, inner_kernel, step_kernel

# The rows of `Rings.table`. The last three are each the first of three that give a parabola.
# ROUGH and FINE are blurred by the centre's error. DRAWN is ROUGH without that blur.
RADIUS, PHOTONS, EXPECTED, ROUGH, FINE, DRAWN, _ROWS = 0, 1, 2, 3, 6, 9, 12
# (1 - u²)ⁿ ends √(2n + 3) standard deviations from its crest, and has this area.
_ROUGH_EDGE, _ROUGH_AREA = math.sqrt(5), 4 / 3
FINE_EDGE, FINE_AREA = math.sqrt(11), 256 / 315
# Rings whose radii differ by less than this share are taken to cross the same sensors.
_SAME_SENSORS = 0.03


class Rings(NamedTuple):
    """A ring for each good track and each species that is above threshold, lightest first."""

    starts: Ints
    """Each track's first ring, followed by the number of rings."""
    slowness: NDArray[np.float64]
    """Mass / momentum, on which alone a ring depends."""
    table: Floats
    """A column for each: its radius, its photons, those expected on the sensors, and profiles."""
    scores: Floats
    shares: Floats
    """How much of each ring is drawn."""


@allocator
def room_for_rings(tracks: int) -> Rings:
    """Allocate for that many ``tracks``."""
    most = tracks * len(MASSES)
    return Rings(
        np.zeros(tracks + 1, np.int64),
        np.empty(most),
        np.empty((_ROWS, most), np.float32),
        np.empty(most, np.float32),
        np.zeros(most, np.float32),
    )


@step_kernel
def fill_rings(
    optics: Optics,
    sharp: float,
    efficiency: Floats,
    tracks: Floats,
    status: Ints,
    first: int,
    last: int,
    rings: Rings,
) -> None:
    """Append the rings of the tracks from ``first`` to ``last``.

    They are scored with the resolution of ``optics``, and drawn with the resolution ``sharp``.
    """
    starts, slowness, table = rings.starts, rings.slowness, rings.table
    threshold = math.sqrt(optics.refractive_index**2 - 1)
    count = starts[first]
    for track in range(first, last):
        for mass in MASSES:
            slowness[count] = mass / tracks[track, 2]
            count += (status[track] == Status.GOOD.value) & (slowness[count] < threshold)
        starts[track + 1] = count

    for index in range(np.uint64(starts[first]), np.uint64(count)):
        radius, photons = ring(optics, 1.0, slowness[index])
        table[RADIUS, index] = radius
        table[PHOTONS, index] = table[EXPECTED, index] = photons
        _put_profile(table, index, ROUGH, radius, photons, optics.resolution)
        _put_profile(table, index, FINE, radius, photons, optics.resolution)
        _put_profile(table, index, DRAWN, radius, photons, sharp)

    for track in range(first, last):
        x, y = np.float64(tracks[track, 0]), np.float64(tracks[track, 1])
        if min(optics.half_width - abs(x), optics.half_height - abs(y)) < optics.max_radius:
            for index in range(starts[track], starts[track + 1]):
                table[EXPECTED, index] *= acceptance(optics, x, y, np.float64(table[RADIUS, index]))
        sampled, live = math.inf, 1.0
        for index in range(starts[track], starts[track + 1] if efficiency.size else 0):
            radius = np.float64(table[RADIUS, index])
            # Sampling each would add noise to the difference between close hypotheses.
            if radius < sampled * (1 - _SAME_SENSORS):
                sampled, live = radius, live_share(optics, efficiency, x, y, radius)
            table[EXPECTED, index] *= live


@inner_kernel
def narrowness_of(crest: float, width: float) -> float:
    """Return 1 / the standard deviation of r², given its mean ``crest``."""
    return 1 / (2 * width * math.sqrt(crest - width**2 / 2))


@inner_kernel
def _put_profile(
    table: Floats, index: int, profile: int, radius: float, photons: float, width: float
) -> None:
    crest = radius**2 + width**2
    narrowness = narrowness_of(crest, width)
    brightness = photons * narrowness / math.pi
    if profile == FINE:
        top, edge = math.sqrt(math.sqrt(brightness / (FINE_EDGE * FINE_AREA))), FINE_EDGE
    else:
        top, edge = brightness / (_ROUGH_EDGE * _ROUGH_AREA), _ROUGH_EDGE
    scale = math.sqrt(top) * narrowness / edge
    table[profile, index], table[profile + 1, index] = top, scale
    table[profile + 2, index] = scale * crest


Parabola = tuple[float, float, float]


@inner_kernel
def parabola(table: Floats, index: int | np.uint64, profile: int) -> Parabola:
    """Return the top, scale and shift of one of a ring's profiles."""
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
