"""Whether some arc of a positron's turn touches a hit's drift circle and its neighbours' too.

The cluster's time makes each hit's time a drift distance. For a positron from any other moment
those distances are all off by the same amount, and no arc fits them.
"""

import numpy as np

from ringserve.batch import Floats, Ints
from ringserve.jit.vectors import (
    WIDTH,
    Vec16,
    absolute,
    at_least,
    full,
    inner_kernel,
    load,
    step_kernel,
    total,
)

ARC_FEATURES = ("tangent_outward", "tangent_inward", "road_outward", "road_inward", "heading")
OUTWARD, AROUND, DRIFT, SHARPNESS, BELIEF, PAIR = range(6)
"""The `PAIR` rows of a neighbour, with a lane for each hit: its wire's offset from the hit's and
its drift distance in mm, the inverse of the tolerance, and how much it counts."""

ARCS = 64
"""Directions from the radial that are tried: the first half lead outward, the rest inward."""
_ANGLES = np.radians(np.linspace(27, 153, ARCS))
DIRECTIONS = np.array([np.cos(_ANGLES), np.sin(_ANGLES)], np.float32)

ROAD_WIDTH = 7.0
TOLERANCE, TOLERANCE_PER_MM = 0.7, 0.03
_MAX_RATIO = 1e15


@inner_kernel
def bump(x: Vec16) -> Vec16:
    """(1 - x²)² within ±1: a Gaussian's shape, with ends."""
    inside = at_least(1.0 - x * x, 0.0)
    return inside * inside


@inner_kernel
def capped(ratio: Vec16) -> Vec16:
    """A ratio only ever grows, so it may overflow before it gets here."""
    return 0.0 - at_least(0.0 - ratio, -_MAX_RATIO)


@step_kernel
def weigh_arcs(
    pairs: Floats, lane: int, neighbours: Ints, drift: float, radius: float, directions: Floats
) -> tuple[float, float, float, float, float]:
    """One hit's `ARC_FEATURES`: four mean likelihood ratios, and the mean cosine from the radial.

    An arc with direction t and normal n misses a wire at d by n.d - (t.d)² / 2 radius ± drift.
    That should be the neighbour's own drift distance. An arc's ratio is a product over the
    ``neighbours``, which are first rows in ``pairs``. A road is an arc that ignores the drift.
    """
    own, sag = full(drift), full(0.5 / radius)
    outward = inward = road_outward = road_inward = heading = full(0.0)
    for block in range(ARCS // WIDTH):
        cosine, sine = load(directions[0], block), load(directions[1], block)
        left = right = road = full(1.0)
        for row in neighbours:
            x, y = pairs[np.uint64(row + OUTWARD), lane], pairs[np.uint64(row + AROUND), lane]
            other = pairs[np.uint64(row + DRIFT), lane]
            sharpness = pairs[np.uint64(row + SHARPNESS), lane]
            belief = pairs[np.uint64(row + BELIEF), lane]
            along = x * cosine - y * sine
            miss = x * sine + y * cosine + sag * along * along
            gain = np.float32(10) * belief * sharpness
            left *= 1.0 + gain * bump((absolute(miss + own) - other) * sharpness)
            right *= 1.0 + gain * bump((absolute(miss - own) - other) * sharpness)
            road *= 1.0 + np.float32(3) * belief * bump(miss * (1 / ROAD_WIDTH))
        tangent = capped(left) + capped(right)
        heading += tangent * cosine
        if block < ARCS // WIDTH // 2:
            outward, road_outward = outward + tangent, road_outward + capped(road)
        else:
            inward, road_inward = inward + tangent, road_inward + capped(road)
    out, back = total(outward), total(inward)
    return (
        out / ARCS,
        back / ARCS,
        total(road_outward) / (ARCS // 2),
        total(road_inward) / (ARCS // 2),
        2.0 * total(heading) / (out + back),
    )
