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
    mantissas: Floats
    exponents: Floats
    """With ``mantissas``, a block for the product of each of the track's rings."""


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
    ``drawn_at``; without, it is 1 / λ. The four blocks of a group are spelt out, which keeps them
    in registers.
    """
    for ring in range(own[1] - own[0]):
        store(view.mantissas, ring, 1.0)
        store(view.exponents, ring, 0.0)
    moved = drawn_at != centre
    for first in range(0, count, GROUP):
        d0, w0 = _look(hits, seen, view, first, centre)
        d1, w1 = _look(hits, seen, view, first + 1, centre)
        d2, w2 = _look(hits, seen, view, first + 2, centre)
        d3, w3 = _look(hits, seen, view, first + 3, centre)
        if fine:
            e0, e1, e2, e3 = d0, d1, d2, d3
            if moved:
                e0 = _distance2(hits, view, first, drawn_at)
                e1 = _distance2(hits, view, first + 1, drawn_at)
                e2 = _distance2(hits, view, first + 2, drawn_at)
                e3 = _distance2(hits, view, first + 3, drawn_at)
            for index in range(np.uint64(own[0]), np.uint64(own[1])):
                share = shares[index]
                if share > 0:
                    shape = parabola(table, index, DRAWN)
                    w0 -= share * rough_density(shape, e0)
                    w1 -= share * rough_density(shape, e1)
                    w2 -= share * rough_density(shape, e2)
                    w3 -= share * rough_density(shape, e3)
            w0, w1 = 1.0 / at_least(w0, faintest), 1.0 / at_least(w1, faintest)
            w2, w3 = 1.0 / at_least(w2, faintest), 1.0 / at_least(w3, faintest)
        store(view.weights, first, w0)
        store(view.weights, first + 1, w1)
        store(view.weights, first + 2, w2)
        store(view.weights, first + 3, w3)
        for ring in range(own[1] - own[0]):
            shape = parabola(table, np.uint64(own[0] + ring), FINE if fine else ROUGH)
            f0, f1 = _factor(shape, d0, w0, fine), _factor(shape, d1, w1, fine)
            f2, f3 = _factor(shape, d2, w2, fine), _factor(shape, d3, w3, fine)
            if merged:
                for step, factor in enumerate((f0, f1, f2, f3)):
                    _multiply_powers(hits.photons, view, first + step, ring, factor)
            else:
                _multiply(view, ring, (f0 * f1) * (f2 * f3))
    for ring in range(own[1] - own[0]):
        logs = log(load(view.mantissas, ring)) + load(view.exponents, ring) * _LN2
        scores[own[0] + ring] = total(logs) - table[EXPECTED, own[0] + ring]


@inner_kernel
def _look(
    hits: SortedHits, seen: Floats, view: View, near: int, centre: tuple[float, float]
) -> tuple[Vec16, Vec16]:
    """Return a block's squared distances and what is seen there."""
    distance2 = _distance2(hits, view, near, centre)
    store(view.distance2, near, distance2)
    return distance2, load(seen, view.blocks[np.uint64(near)])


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
def _factor(shape: Parabola, distance2: Vec16, weights: Vec16, fine: bool | np.bool_) -> Vec16:
    """1 + s / λ."""
    density = fine_density(shape, distance2) if fine else rough_density(shape, distance2)
    return 1.0 + density * weights


@inner_kernel
def _multiply(view: View, ring: int, factor: Vec16) -> None:
    mantissa, exponent = decompose(load(view.mantissas, ring) * factor)
    store(view.mantissas, ring, mantissa)
    store(view.exponents, ring, load(view.exponents, ring) + exponent)


@inner_kernel
def _multiply_powers(photons: Floats, view: View, near: int, ring: int, factor: Vec16) -> None:
    """As `_multiply`, where a slot may stand for several hits."""
    logs = load(photons, view.blocks[near]) * log(factor)
    store(view.exponents, ring, load(view.exponents, ring) + logs * (1 / _LN2))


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
