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
    sqrt,
    step_kernel,
    store,
    total,
)

ARC_FEATURES = ("tangent_outward", "tangent_inward", "road_outward", "road_inward", "heading")
OUTWARD, AROUND, DRIFT, TANGENT_TOP, TANGENT_FALL, ROAD_TOP, ROAD_FALL, PAIR = range(8)
"""The `PAIR` rows of a neighbour, with a lane for each hit: its wire's offset from the hit's and
its drift distance in mm, and the terms of its two `support` curves."""

ARCS = 64
"""Directions from the radial that are tried: the first half lead outward, the rest inward."""
_ANGLES = np.radians(np.linspace(27, 153, ARCS))
DIRECTIONS = np.array([np.cos(_ANGLES), np.sin(_ANGLES)], np.float32)

ROAD_WIDTH = 7.0
TOLERANCE, TOLERANCE_PER_MM = 0.7, 0.03
_MAX_RATIO = 1e15
# As good as 0 once squared and added to 1, and a floor of 0 would take two instructions.
_NO_SUPPORT = 1e-10


@inner_kernel
def bump(x: Vec16) -> Vec16:
    """(1 - x²)² within ±1: a Gaussian's shape, with ends."""
    inside = at_least(1.0 - x * x, 0.0)
    return inside * inside


@inner_kernel
def support(miss: Vec16, top: float, fall: float) -> Vec16:
    """A neighbour's likelihood ratio, 1 + top² `bump`(miss / width), with fall = top / width²."""
    inside = at_least(top - fall * miss * miss, _NO_SUPPORT)
    return 1.0 + inside * inside


@inner_kernel
def list_pair(pairs: Floats, row: int, x: Vec16, y: Vec16, drift: float, belief: Vec16) -> None:
    """Fill the `PAIR` rows of a neighbour at (x, y) from each lane's hit."""
    sharpness = 1.0 / (TOLERANCE + TOLERANCE_PER_MM * sqrt(x * x + y * y))
    tangent, road = sqrt(10.0 * belief * sharpness), sqrt(3.0 * belief)
    store(pairs, row + OUTWARD, x)
    store(pairs, row + AROUND, y)
    store(pairs, row + DRIFT, drift)
    store(pairs, row + TANGENT_TOP, tangent)
    store(pairs, row + TANGENT_FALL, tangent * sharpness * sharpness)
    store(pairs, row + ROAD_TOP, road)
    store(pairs, row + ROAD_FALL, road * (1 / ROAD_WIDTH**2))


@inner_kernel
def term(pairs: Floats, neighbour: int, row: int) -> float:
    return pairs[np.uint64(neighbour + row * WIDTH)]  # type: ignore[no-any-return]


@inner_kernel
def capped(ratio: Vec16) -> Vec16:
    """A ratio only ever grows, so it may overflow before it gets here."""
    return 0.0 - at_least(0.0 - ratio, -_MAX_RATIO)


@step_kernel
def weigh_arcs(
    pairs: Floats, neighbours: Ints, drift: float, radius: float, directions: Floats
) -> tuple[float, float, float, float, float]:
    """One hit's `ARC_FEATURES`: four mean likelihood ratios, and the mean cosine from the radial.

    An arc with direction t and normal n misses a wire at d by n.d - (t.d)² / 2 radius ± drift.
    That should be the neighbour's own drift distance. An arc's ratio is a product over the
    ``neighbours``, each its first place in the flat ``pairs``. A road ignores the drift.
    """
    own, sag = full(drift), full(0.5 / radius)
    outward = inward = road_outward = road_inward = heading = full(0.0)
    for block in range(ARCS // WIDTH):
        cosine, sine = load(directions[0], block), load(directions[1], block)
        left = right = road = full(1.0)
        for at in neighbours:
            x, y, other = term(pairs, at, OUTWARD), term(pairs, at, AROUND), term(pairs, at, DRIFT)
            top, fall = term(pairs, at, TANGENT_TOP), term(pairs, at, TANGENT_FALL)
            along = x * cosine - y * sine
            miss = x * sine + y * cosine + sag * along * along
            left *= support(absolute(miss + own) - other, top, fall)
            right *= support(absolute(miss - own) - other, top, fall)
            road *= support(miss, term(pairs, at, ROAD_TOP), term(pairs, at, ROAD_FALL))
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
