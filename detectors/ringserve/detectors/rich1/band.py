"""One ring's centre and radius, fitted to the band of hits around it.

A hit belongs to the ring with the probability o = s / (s + λ), and lies z standard deviations
outside it. Newton's method solves Σ o z (1, cos φ, sin φ) = 0, from a wide profile to a narrow one.
"""

import math
from typing import NamedTuple

import numpy as np

from ringserve.batch import Floats
from ringserve.detectors.rich1.compiling import allocator, plain_int
from ringserve.detectors.rich1.hits import Indices, SortedHits
from ringserve.detectors.rich1.rings import FINE_AREA, FINE_EDGE, fine_density, narrowness_of
from ringserve.detectors.rich1.scoring import View
from ringserve.jit.selection import append_positive
from ringserve.jit.vectors import (
    WIDTH,
    Vec16,
    absolute,
    aligned,
    full,
    inner_kernel,
    load,
    log,
    step_kernel,
    total,
)

# The curvature is taken as at least this share of what it would be with no background.
_LEAST_PURITY = 0.2


class Band(NamedTuple):
    """Hits, packed into blocks, with x and y from the track's centre."""

    x: Floats
    y: Floats
    weights: Floats
    """1 / λ."""
    photons: Floats
    places: Indices
    """Where each is in the view."""


class Circle(NamedTuple):
    """A ring, relative to its track's centre."""

    x: float
    y: float
    radius: float


class Fitted(NamedTuple):
    """A fitted ring, with its errors."""

    circle: Circle
    centre_variance: float
    """In each of x and y."""
    radius_variance: float
    penalty: float
    """What freeing the centre costs in ln L: its prior, and the Occam factor."""


class Weight(NamedTuple):
    """Sums over the hits of a ring. Each fixes a constant, and its square gives the curvature."""

    gain: float
    """Σ ln(1 + s / λ)."""
    owned: float
    """Σ o, which is the number of photons expected if the yield is right."""
    owned_squares: float
    spread: float
    """Σ o (z² - 1), which is 0 if the width is right."""
    spread_squares: float


@allocator
def room_for_band(blocks: int) -> Band:
    """Allocate for the hits of that many ``blocks``."""
    places = np.empty((blocks + 1) * WIDTH, np.uint32)
    return Band(aligned(blocks), aligned(blocks), aligned(blocks), aligned(blocks), places)


@step_kernel
def gather(
    hits: SortedHits,
    view: View,
    count: int,
    centre: tuple[float, float],
    radius: float,
    margin: float,
    band: Band,
) -> int:
    """Pack the hits in view that lie within ``margin`` of a ring, and return their blocks."""
    least, most = max(radius - margin, 0.0) ** 2, (radius + margin) ** 2
    middle, half = np.float32((most + least) / 2), np.float32((most - least) / 2)
    distance2, places = view.distance2, band.places
    found = plain_int(0)
    for near in range(count):
        found = append_positive(
            places, found, half - absolute(load(distance2, near) - middle), near
        )
    for hit in range(np.uint64(found)):
        place = places[hit]
        slot = np.uint64(view.blocks[np.uint64(place >> 4)] * WIDTH + (place & 15))
        band.x[hit], band.y[hit] = hits.x[slot] - centre[0], hits.y[slot] - centre[1]
        band.weights[hit], band.photons[hit] = view.weights[place], hits.photons[slot]
    blocks = (found + WIDTH - 1) // WIDTH
    for hit in range(found, blocks * WIDTH):
        band.x[hit] = band.y[hit] = band.weights[hit] = band.photons[hit] = 0
    return int(blocks)


@inner_kernel
def _profile(radius: float, photons: float, width: float) -> tuple[float, float, float]:
    """The mean of r², 1 / its standard deviation, and the hits per mm² on the crest."""
    crest = max(radius, width) ** 2
    narrowness = narrowness_of(crest, width)
    return crest, narrowness, photons * narrowness / (math.pi * FINE_EDGE * FINE_AREA)


@inner_kernel
def _look(
    band: Band, block: int, circle: Circle, profile: tuple[float, float, float]
) -> tuple[Vec16, Vec16, Vec16, Vec16]:
    """A block's x and y from the ring's centre, z, and s / λ."""
    crest, narrowness, peak = profile
    x, y = load(band.x, block) - circle.x, load(band.y, block) - circle.y
    z = (x * x + y * y - crest) * narrowness
    return x, y, z, fine_density((1.0, 1 / FINE_EDGE, 0.0), z) * load(band.weights, block) * peak


@step_kernel
def fit_ring(
    band: Band,
    blocks: int,
    guess: Circle,
    photons: float,
    width: float,
    centre_error: float,
    radius_error: float,
    steps: int,
) -> Fitted:
    """Fit a ring from ``guess``. Its radius and the track's centre have these errors, above 0."""
    start = math.sqrt(guess.radius**2 + width**2)
    widest = min(math.sqrt(width**2 + centre_error**2), 2 * width + centre_error / 4)
    on_centre, on_radius = 1 / centre_error**2, 1 / radius_error**2
    circle = Circle(guess.x, guess.y, start)
    xx = yy = xy = rr = determinant = 1.0
    for step in range(steps):
        sigma = widest + (width - widest) * step / (steps - 1)
        profile = _profile(circle.radius, photons, sigma)
        n = n_x = n_y = n_xx = n_xy = pull = pull_x = pull_y = spread = squares = full(0.0)
        for block in range(blocks):
            x, y, z, odds = _look(band, block, circle, profile)
            own = odds / (1.0 + odds)
            hit = own * load(band.photons, block)
            hit_x, hit_z = hit * x, hit * z
            n, n_x, n_y = n + hit, n_x + hit_x, n_y + hit * y
            n_xx, n_xy = n_xx + hit_x * x, n_xy + hit_x * y
            pull, pull_x, pull_y = pull + hit_z, pull_x + hit_z * x, pull_y + hit_z * y
            spread, squares = spread + hit_z * z, squares + hit_z * z * own
        owned, unit = total(n) + 1e-6, 1 / math.sqrt(profile[0])
        # The larger of the observed curvature and the expected one never overshoots.
        purity = (total(squares) + max(owned - total(spread), 0.0)) / owned
        stiffness = min(max(purity, _LEAST_PURITY), 1.0) / sigma**2
        cos2 = min(total(n_xx) * unit**2, owned)
        rr = stiffness * owned + on_radius
        rx, ry = stiffness * total(n_x) * unit / rr, stiffness * total(n_y) * unit / rr
        # The radius is eliminated first, which leaves two equations for the centre.
        xx = max(stiffness * cos2 - rx * rx * rr, 0.0) + on_centre
        yy = max(stiffness * (owned - cos2) - ry * ry * rr, 0.0) + on_centre
        bound = math.sqrt((xx - on_centre) * (yy - on_centre) + 1e-12)
        xy = _within(stiffness * total(n_xy) * unit**2 - rx * ry * rr, bound)
        to_r = total(pull) / sigma - (circle.radius - start) * on_radius
        to_x = total(pull_x) * unit / sigma - circle.x * on_centre - rx * to_r
        to_y = total(pull_y) * unit / sigma - circle.y * on_centre - ry * to_r
        determinant = xx * yy - xy * xy
        dx = _within((yy * to_x - xy * to_y) / determinant, sigma)
        dy = _within((xx * to_y - xy * to_x) / determinant, sigma)
        dr = _within(to_r / rr - rx * dx - ry * dy, sigma)
        circle = Circle(circle.x + dx, circle.y + dy, max(circle.radius + dr, 0.0))
        rr = 1 / rr + (rx * rx * yy + ry * ry * xx - 2 * rx * ry * xy) / determinant
    penalty = (circle.x**2 + circle.y**2) * on_centre + math.log(determinant / on_centre**2)
    return Fitted(circle, (xx + yy) / (2 * determinant), rr, penalty / 2)


@inner_kernel
def _within(value: float, bound: float) -> float:
    return min(max(value, -bound), bound)


@step_kernel
def weigh(band: Band, blocks: int, circle: Circle, photons: float, width: float) -> Weight:
    """Return the sums over the hits of a fitted ring."""
    profile = _profile(circle.radius, photons, width)
    gain = owned = owned_squares = spread = spread_squares = full(0.0)
    for block in range(blocks):
        _, _, z, odds = _look(band, block, circle, profile)
        own, hits = odds / (1.0 + odds), load(band.photons, block)
        excess = own * z * z - own
        gain += hits * log(1.0 + odds)
        owned, owned_squares = owned + hits * own, owned_squares + hits * own * own
        spread, spread_squares = spread + hits * excess, spread_squares + hits * excess * excess
    return Weight(
        np.float64(total(gain)),
        np.float64(total(owned)),
        np.float64(total(owned_squares)),
        np.float64(total(spread)),
        np.float64(total(spread_squares)),
    )
