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
    if_below,
    inner_kernel,
    load,
    sqrt,
    step_kernel,
    store,
    total,
)

ARC_FEATURES = ("tangent_outward", "tangent_inward", "road_outward", "road_inward", "heading")
SINE, COSINE, MEAN, SINE_2, COSINE_2, OWN, OTHER = range(7)
TANGENT_TOP, ROAD_TOP, ROAD_FALL, NEAR, PAIR = range(7, 12)
"""The `PAIR` rows of a neighbour, with a lane for each hit.

The first five are the Fourier terms, in an arc's direction, of how far it passes from the
neighbour's wire. `OWN` and `OTHER` are the two drift distances. All seven are in a unit of length
that makes a tangent's `support` fall by 1. Three more describe the two `support` curves, and `NEAR`
has a bit for each block of arcs in which some may pass close enough to get any.
"""

ARCS = 64
"""Directions from the radial that are tried: the first half lead outward, the rest inward."""
_ANGLES = np.radians(np.linspace(27, 153, ARCS))
DIRECTIONS = np.array([wave(n * _ANGLES) for n in (1, 2) for wave in (np.cos, np.sin)], np.float32)
BLOCKS = ARCS // WIDTH
_EDGES = np.linspace(_ANGLES[0], _ANGLES[-1], BLOCKS + 1)
_EDGE_COS, _EDGE_SIN = tuple(np.cos(_EDGES).tolist()), tuple(np.sin(_EDGES).tolist())
# Between two edges, a curve strays from its chord by at most this times its second derivative.
_STRAY = float(_EDGES[1] - _EDGES[0]) ** 2 / 8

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
def support(inside: Vec16) -> Vec16:
    """A neighbour's likelihood ratio, 1 + top² `bump`(miss / width), given top - fall miss²."""
    inside = at_least(inside, _NO_SUPPORT)
    return 1.0 + inside * inside


@inner_kernel
def blocks_near(x: Vec16, y: Vec16, sag: Vec16, reach: Vec16) -> Vec16:
    """A bit for each block in which an arc may miss (x, y) by less than ``reach``."""
    near = before = full(0.0)
    for edge in range(BLOCKS + 1):
        along = x * _EDGE_COS[edge] - y * _EDGE_SIN[edge]
        miss = x * _EDGE_SIN[edge] + y * _EDGE_COS[edge] + sag * along * along
        if edge:
            closest = 0.5 * (absolute(miss + before) - absolute(miss - before))
            near += if_below(closest, reach, 1 << edge - 1)
        before = miss
    return near


@inner_kernel
def list_pair(
    pairs: Floats,
    row: int,
    x: Vec16,
    y: Vec16,
    sag: Vec16,
    drifts: tuple[Vec16, Vec16],
    belief: Vec16,
) -> None:
    """Fill the `PAIR` rows of a neighbour at (x, y) from each lane's hit, outward and around.

    An arc at the angle a misses it by x sin a + y cos a + sag (x cos a - y sin a)².
    """
    distance = sqrt(x * x + y * y)
    width = TOLERANCE + TOLERANCE_PER_MM * distance
    reach = at_least(absolute(drifts[0]) + drifts[1] + width, ROAD_WIDTH)
    reach += _STRAY * distance * (1.0 + 2.0 * sag * distance)
    store(pairs, row + NEAR, if_below(0.0, belief, blocks_near(x, y, sag, reach)))
    sharpness = 1.0 / width
    tangent, road = sqrt(10.0 * belief * sharpness), sqrt(3.0 * belief)
    unit = sqrt(tangent) * sharpness
    half_sag = 0.5 * unit * sag
    store(pairs, row + SINE, unit * x)
    store(pairs, row + COSINE, unit * y)
    store(pairs, row + MEAN, half_sag * (x * x + y * y))
    store(pairs, row + SINE_2, -2.0 * half_sag * x * y)
    store(pairs, row + COSINE_2, half_sag * (x * x - y * y))
    store(pairs, row + OWN, unit * drifts[0])
    store(pairs, row + OTHER, unit * drifts[1])
    store(pairs, row + TANGENT_TOP, tangent)
    store(pairs, row + ROAD_TOP, road)
    store(pairs, row + ROAD_FALL, road / (ROAD_WIDTH**2 * unit * unit))


@inner_kernel
def term(pairs: Floats, neighbour: int, row: int) -> float:
    return pairs[np.uint64(neighbour + row * WIDTH)]  # type: ignore[no-any-return]


@inner_kernel
def capped(ratio: Vec16) -> Vec16:
    """A ratio only ever grows, so it may overflow before it gets here."""
    return 0.0 - at_least(0.0 - ratio, -_MAX_RATIO)


@step_kernel
def weigh_arcs(
    pairs: Floats, neighbours: range, lists: Ints, directions: Floats
) -> tuple[float, float, float, float, float]:
    """One hit's `ARC_FEATURES`: four mean likelihood ratios, and the mean cosine from the radial.

    An arc with direction t and normal n misses a wire at d by n.d - (t.d)² / 2 radius ± drift.
    That should be the neighbour's own drift distance. An arc's ratio is a product over the
    ``neighbours``, each its first place in the flat ``pairs``. A road ignores the drift.
    ``lists`` has a row for each of the four `BLOCKS`, with room for all the neighbours.
    """
    a = b = c = d = np.uint64(0)
    # No branch: which neighbours count is too random for the processor to predict.
    for at in neighbours:
        near, one = np.uint64(np.int32(term(pairs, at, NEAR))), np.uint64(1)
        lists[0, a] = lists[1, b] = lists[2, c] = lists[3, d] = at
        a, b = a + (near & one), b + (near >> one & one)
        c, d = c + (near >> np.uint64(2) & one), d + (near >> np.uint64(3))
    found = a, b, c, d
    outward = inward = road_outward = road_inward = heading = full(0.0)
    for block in range(BLOCKS):
        cosine, sine = load(directions[0], block), load(directions[1], block)
        cosine_2, sine_2 = load(directions[2], block), load(directions[3], block)
        left = right = road = full(1.0)
        for place in range(found[block]):
            at = lists[block, place]
            miss = term(pairs, at, MEAN) + term(pairs, at, SINE) * sine
            miss += term(pairs, at, COSINE) * cosine
            miss += term(pairs, at, SINE_2) * sine_2
            miss += term(pairs, at, COSINE_2) * cosine_2
            road *= support(term(pairs, at, ROAD_TOP) - term(pairs, at, ROAD_FALL) * miss * miss)
            own, other = term(pairs, at, OWN), term(pairs, at, OTHER)
            gap, top = absolute(miss + own) - other, term(pairs, at, TANGENT_TOP)
            left *= support(top - gap * gap)
            gap = absolute(miss - own) - other
            right *= support(top - gap * gap)
        tangent = capped(left) + capped(right)
        heading += tangent * cosine
        if block < BLOCKS // 2:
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
