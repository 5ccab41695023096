"""One track's rings against the hits near it.

Hits are a Poisson process. Against giving no light, a ring with the density s of hits, N of them
expected on the sensors, has the log-likelihood

    ln L = -N + Σ ln(1 + s / λ),

where λ is the density of all other light at a hit. The sum is taken as the logarithm of a product,
whose exponent is kept apart from its mantissa so that it cannot overflow.
"""

import math
from typing import NamedTuple

import numpy as np

from ringserve.batch import Floats
from ringserve.detectors.rich1.hits import Indices, SortedHits
from ringserve.detectors.rich1.lookup import GROUP
from ringserve.detectors.rich1.rings import (
    DRAWN,
    EXPECTED,
    FINE,
    ROUGH,
    Parabola,
    fine_density,
    parabola,
    rough_density,
)
from ringserve.jit.vectors import (
    Vec16,
    at_least,
    decompose,
    full,
    inner_kernel,
    load,
    log,
    store,
    total,
)

_LN2 = math.log(2.0)

Span = tuple[int, int]
"""A track's first ring, and the one after its last."""


class View(NamedTuple):
    """The hits as one track sees them, with a block of distances and weights for each block."""

    blocks: Indices
    distance2: Floats
    weights: Floats
    """1 / λ."""


@inner_kernel
def score_track(
    hits: SortedHits,
    seen: Floats,
    view: View,
    count: int,
    centre: tuple[float, float],
    drawn_at: tuple[float, float],
    table: Floats,
    own: Span,
    shares: Floats,
    faintest: float,
    fine: bool | np.bool_,
    merged: bool,
    scores: Floats,
) -> None:
    """Fill in the view of ``count`` blocks, and the scores of the track's ``own`` rings.

    With ``fine``, ``seen`` is all light, with the track's ``shares`` of its rings around
    ``drawn_at``; without, it is 1 / λ.
    """
    for near in range(count):
        store(view.distance2, near, _distance2(hits, view, near, drawn_at))
        store(view.weights, near, load(seen, view.blocks[np.uint64(near)]))
    if fine:
        _leave_out_own_light(view, count, table, own, shares, faintest)
    if drawn_at != centre:
        move_view(hits, view, count, centre)
    for index in range(np.uint64(own[0]), np.uint64(own[1])):
        if merged:
            shape = parabola(table, index, FINE if fine else ROUGH)
            logs = _weighted_logs(hits.photons, view, count, shape, fine)
        elif fine:
            logs = _logs(view, count, parabola(table, index, FINE), np.bool_(True))
        else:
            logs = _logs(view, count, parabola(table, index, ROUGH), np.bool_(False))
        scores[index] = total(logs) - table[EXPECTED, index]


@inner_kernel
def _leave_out_own_light(
    view: View, count: int, table: Floats, own: Span, shares: Floats, faintest: float
) -> None:
    """Turn the view's weights from all light into 1 / λ."""
    for index in range(np.uint64(own[0]), np.uint64(own[1])):
        shape, share = parabola(table, index, DRAWN), shares[index]
        for near in range(count if share > 0 else 0):
            light = share * rough_density(shape, load(view.distance2, near))
            store(view.weights, near, load(view.weights, near) - light)
    for near in range(count):
        store(view.weights, near, 1.0 / at_least(load(view.weights, near), faintest))


@inner_kernel
def _distance2(hits: SortedHits, view: View, near: int, centre: tuple[float, float]) -> Vec16:
    block = view.blocks[np.uint64(near)]
    dx, dy = load(hits.x, block) - centre[0], load(hits.y, block) - centre[1]
    return dx * dx + dy * dy


@inner_kernel
def move_view(hits: SortedHits, view: View, count: int, centre: tuple[float, float]) -> None:
    """Measure the distances of the blocks in view from another centre."""
    for near in range(count):
        store(view.distance2, near, _distance2(hits, view, near, centre))


@inner_kernel
def _factor(view: View, near: int, shape: Parabola, fine: bool | np.bool_) -> Vec16:
    """1 + s / λ."""
    distance2 = load(view.distance2, near)
    density = fine_density(shape, distance2) if fine else rough_density(shape, distance2)
    return 1.0 + density * load(view.weights, near)


@inner_kernel
def _logs(view: View, count: int, shape: Parabola, fine: bool | np.bool_) -> Vec16:
    """Σ ln(1 + s / λ), in each lane. A group's four factors cannot overflow."""
    mantissa, exponents = full(1.0), full(0.0)
    for group in range(count // GROUP):
        near = group * GROUP
        first = _factor(view, near, shape, fine) * _factor(view, near + 1, shape, fine)
        second = _factor(view, near + 2, shape, fine) * _factor(view, near + 3, shape, fine)
        mantissa, exponent = decompose(mantissa * (first * second))
        exponents += exponent
    return log(mantissa) + exponents * _LN2


@inner_kernel
def _weighted_logs(
    photons: Floats, view: View, count: int, shape: Parabola, fine: bool | np.bool_
) -> Vec16:
    """As `_logs`, where a slot may stand for several hits."""
    logs = full(0.0)
    for near in range(count):
        logs += load(photons, view.blocks[np.uint64(near)]) * log(_factor(view, near, shape, fine))
    return logs


@inner_kernel
def draw_track(
    view: View, count: int, table: Floats, own: Span, shares: Floats, light: Floats
) -> None:
    """Add the shares of the rings of the track in view to ``light``."""
    for index in range(own[0], own[1]):
        shape, share = parabola(table, index, DRAWN), shares[index]
        for group in range(count // GROUP if share > 0 else 0):
            for step in range(GROUP):
                near = np.uint64(group * GROUP + step)
                block, density = view.blocks[near], rough_density(shape, load(view.distance2, near))
                store(light, block, load(light, block) + share * density)
