"""Rings fitted one by one: free centres where tracking is poor, and each track's details."""

import math

import numpy as np

from ringserve.batch import Floats
from ringserve.detectors.rich1.band import Band, Circle, fit_ring, gather, weigh
from ringserve.detectors.rich1.compiling import plain_int
from ringserve.detectors.rich1.constants import Constants
from ringserve.detectors.rich1.hits import SortedHits
from ringserve.detectors.rich1.probabilities import best_ring, best_score
from ringserve.detectors.rich1.rings import EXPECTED, FINE_EDGE, PHOTONS, RADIUS, Rings
from ringserve.detectors.rich1.scoring import Span, View
from ringserve.jit.vectors import inner_kernel, step_kernel

# A centre's error below this share of the resolution only widens the ring.
NEGLIGIBLE_ERROR = 0.4
# Among more blocks of hits than this, one ring cannot find its centre, and trying takes long.
MOST_BLOCKS = 300
# A ring whose blurred score lies further below its track's best keeps that score.
_PLAUSIBLE = 10.0
_FIXED = 1e-3
_STEPS = 3


@inner_kernel
def frees_centres(constants: Constants) -> bool:
    """Whether tracking is poor enough for each ring to fit its own centre."""
    return constants.centre_error > NEGLIGIBLE_ERROR * constants.resolution


@step_kernel
def free_centre(
    constants: Constants,
    hits: SortedHits,
    view: View,
    count: int,
    centre: tuple[float, float],
    before: tuple[float, float],
    rings: Rings,
    own: Span,
    rescore: bool,
    band: Band,
) -> tuple[float, float]:
    """Return how far the best ring of the track in view lies from its ``centre``.

    That ring and those close to it are fitted from where the pass ``before`` left it.
    With ``rescore``, each plausible ring's score becomes its likelihood averaged over all centres.
    """
    table, scores, width, error = (
        rings.table,
        rings.scores,
        constants.resolution,
        constants.centre_error,
    )
    floor = best_score(scores[own[0] : own[1]]) - _PLAUSIBLE
    best, margin = best_ring(scores, own, table[EXPECTED], 1.0), FINE_EDGE * width + 2 * error
    hopeless = best < 0 or scores[best] < floor
    x = y = 0.0
    gathered, blocks = math.inf, plain_int(0)
    for index in range(own[0], own[1]):
        radius, photons = np.float64(table[RADIUS, index]), np.float64(table[PHOTONS, index])
        # Far from its centre a ring looks smaller, so the blurred scores cannot judge close ones.
        close = best >= 0 and abs(radius - table[RADIUS, best]) < 4 * width
        if (hopeless if close else scores[index] < floor) or not (rescore or index == best):
            continue
        # The rings of a fast track nearly coincide, and share a band.
        if gathered - radius > width:
            gathered = radius
            blocks = gather(hits, view, count, centre, radius - width / 2, margin + width / 2, band)
        dx, dy = np.float64(before[0] - centre[0]), np.float64(before[1] - centre[1])
        guess = Circle(dx if close else 0.0, dy if close else 0.0, radius)
        fitted = fit_ring(band, blocks, guess, photons, width, error, _FIXED, _STEPS + 1 - rescore)
        if rescore:
            gain = weigh(band, blocks, fitted.circle, photons, width).gain
            scores[index] = gain - table[EXPECTED, index] - fitted.penalty
        if index == best:
            x, y = fitted.circle.x, fitted.circle.y
    return x, y


@step_kernel
def measure(
    constants: Constants,
    hits: SortedHits,
    view: View,
    count: int,
    centre: tuple[float, float],
    table: Floats,
    index: int,
    band: Band,
    details: Floats,
) -> None:
    """Fill in the photons seen and expected, the radius and the centre of a ring in view."""
    width, error = constants.resolution, max(constants.centre_error, _FIXED)
    radius, photons = np.float64(table[RADIUS, index]), np.float64(table[PHOTONS, index])
    expected = np.float64(table[EXPECTED, index])
    blocks = gather(hits, view, count, centre, radius, 4 * width + 2 * error, band)
    guess = Circle(0.0, 0.0, radius)
    circle = fit_ring(band, blocks, guess, photons, width, error, 3 * width, 2 * _STEPS).circle
    # The yield is fitted too, or the hits that the ring owns would lean towards those expected.
    seen, scale = 0.0, 1.0
    for _ in range(4):
        weight = weigh(band, blocks, circle, photons * scale, width)
        seen = weight.owned
        scale *= min(max(1 + (seen - expected * scale) / (weight.owned_squares + 1e-6), 0.25), 2.0)
    details[0], details[1], details[2] = seen, expected, circle.radius if seen > 0.5 else 0.0
    details[3], details[4] = centre[0] + circle.x, centre[1] + circle.y
