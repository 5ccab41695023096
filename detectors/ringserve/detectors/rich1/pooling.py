"""The detector's constants from rings that were each fitted alone, with no knowledge of species.

The same code serves the dozen rings of one event and the many thousands of a calibration.
"""

import math

from ringserve.batch import Floats
from ringserve.detectors.rich1.constants import Constants, Numbers
from ringserve.detectors.rich1.geometry import MASSES, PION, Optics
from ringserve.jit.vectors import (
    WIDTH,
    Vec16,
    at_least,
    inner_kernel,
    lane_numbers,
    log,
    step_kernel,
    store,
)

# The columns of a table of fitted rings. x and y are measured from the shifted track.
MOMENTUM, RADIUS, RADIUS_VARIANCE, X, Y, CENTRE_VARIANCE = range(6)
SURPLUS, OWNED_SQUARES, SPREAD, SPREAD_SQUARES, RING_COLUMNS = range(6, 11)
SCRATCH = WIDTH + 2 * len(MASSES)
"""The float32 that `pool` needs to work in."""

# The scan of (n² - 1) / (its value at the start), which reaches 16% to either side.
_SCAN_STEP, _SCAN_BLOCKS = 0.005, 4
_INDEX_DRIFT = 0.05
"""How far n - 1 is expected to stray."""
_MOMENTUM_ERROR = 0.01
# Among many rings the errors are small, so the fit of the index must go further.
_EVENT_ITERATIONS, _MANY_RINGS, _ITERATIONS = 2, 100, 30
# Against a density of 1 / its error, the chance that a ring is an accident.
_OUTLIERS = 0.02
# The scan tries each species as the commonest, with this weight against 1 for each of the others.
_COMMONEST = 8.0
# With no other evidence, pions are taken as the commonest, by this much in ln L for the event.
# That is no evidence of a drift: a beam of kaons at one momentum looks like pions in a thinner gas.
_PION_BONUS = 1.5
# A constant that has moved must gain this much in ln L to be half believed.
_DOUBT = 3.0
# The error of a yield or a width does not fall below this share: the background is not smooth.
_SYSTEMATIC = 0.03


@step_kernel
def pool(
    optics: Optics, start: Constants, rings: Numbers, scratch: Floats
) -> tuple[Constants, Constants, Constants]:
    """Return the constants that ``rings`` give, their errors, and the gain in ln L from each.

    The rings were fitted with ``start``, which ``optics`` follows.
    """
    mix = scratch[WIDTH:]
    ratio, index_gain = _scan_index(optics, rings, scratch, mix)
    ratio, ratio_error = _refine_index(optics, rings, ratio, mix)
    excess = optics.refractive_index**2 - 1
    index = math.sqrt(1 + ratio * excess)

    x, y, shift_error, scatter, scatter_error = _pool_centres(rings, start.resolution)
    shift_gain = (x * x + y * y) / (2 * shift_error**2) - 1
    centre_error = math.sqrt(max(scatter, 0.0))
    scatter_gain = ((centre_error**2 - start.centre_error**2) / scatter_error) ** 2 / 2

    more_light, light_error = _newton_step(rings[:, SURPLUS], rings[:, OWNED_SQUARES])
    wider, width_error = _newton_step(rings[:, SPREAD], rings[:, SPREAD_SQUARES])
    # The index has already raised the yield by its own ratio.
    light = start.light * max(1 + more_light, 0.4) / ratio
    light_gain = (light / start.light - 1) ** 2 / (2 * (light_error**2 + _SYSTEMATIC**2))
    width_gain = wider**2 / (2 * (width_error**2 + _SYSTEMATIC**2))
    width = start.resolution * min(max(1 + wider, 0.6), 1.6)
    return (
        Constants(index, start.shift_x + x, start.shift_y + y, centre_error, light, width),
        Constants(
            ratio_error * excess / (2 * index),
            shift_error,
            shift_error,
            math.sqrt(centre_error**2 + scatter_error) - centre_error,
            light * light_error,
            width * width_error,
        ),
        Constants(index_gain, shift_gain, shift_gain, scatter_gain, light_gain, width_gain),
    )


@inner_kernel
def belief(gain: float) -> float:
    """Return the probability that a constant has moved, given what that gains in ln L."""
    return 1 / (1 + math.exp(min(_DOUBT - gain, 30.0)))


@inner_kernel
def _implied(optics: Optics, ring: Numbers, mass: float) -> tuple[float, float]:
    """The ratio of n² - 1 that a species needs to give this radius, and 1 / its variance.

    With w = (mass / momentum)², tan² θ = (n² - 1 - w) / (1 + w).
    """
    w = (mass / ring[MOMENTUM]) ** 2
    deficit = w / (optics.refractive_index**2 - 1)
    size = (ring[RADIUS] / optics.max_radius) ** 2
    variance = 4 * size * ring[RADIUS_VARIANCE] / optics.max_radius**2
    variance += (2 * _MOMENTUM_ERROR * min(deficit, 1 - min(size, 1.0))) ** 2
    return size * (1 + w) + deficit, 1 / (variance + 1e-12)


@inner_kernel
def _bell(chi2: Vec16) -> Vec16:
    """(1 + χ²/32)⁻¹⁶ for exp(-χ²/2). It takes a plain number too."""
    value = 1.0 / (1.0 + chi2 * (1 / 32))
    for _ in range(4):
        value = value * value + 1e-15
    return value


@step_kernel
def _scan_index(optics: Optics, rings: Numbers, lanes: Floats, mix: Floats) -> tuple[float, float]:
    """Return the best ratio of n² - 1 and its gain over 1, and leave its species in ``mix``.

    A step from 1 would not do: denser gas makes pions look like muons, which is a local optimum.
    """
    best = moved = unmoved = -math.inf
    ratio, commonest = 1.0, PION
    for block in range(_SCAN_BLOCKS):
        first = (block - _SCAN_BLOCKS // 2) * WIDTH
        moves = (lane_numbers() + first) * _SCAN_STEP
        e = mu = pi = kaon = proton = moves * moves * (-0.5 / _INDEX_DRIFT**2)
        for ring in range(len(rings)):
            b0, b1, b2, b3, b4 = _matches(optics, rings[ring], moves)
            # Not their sum, which would favour an index at which several species' rings coincide.
            closest = at_least(at_least(at_least(b0, b1), at_least(b2, b3)), b4)
            rest = (closest + _OUTLIERS * len(MASSES)) * (1 / (_COMMONEST - 1))
            e, mu, pi = e + log(rest + b0), mu + log(rest + b1), pi + log(rest + b2)
            kaon, proton = kaon + log(rest + b3), proton + log(rest + b4)
        for species, scores in enumerate((e, mu, pi, kaon, proton)):
            store(lanes, 0, scores)
            bonus = _PION_BONUS * (species == PION)
            for lane in range(WIDTH):
                score = lanes[lane]
                if score + bonus > best:
                    best, moved = score + bonus, score
                    ratio, commonest = 1 + (first + lane) * _SCAN_STEP, species
                if first + lane == 0:
                    unmoved = max(unmoved, score)
    for species in range(len(MASSES)):
        mix[species] = _COMMONEST if species == commonest else 1.0
    return ratio, moved - unmoved


@inner_kernel
def _matches(optics: Optics, ring: Numbers, moves: Vec16) -> tuple[Vec16, ...]:
    """How well each species fits a ring, after each of the ``moves`` of the ratio."""
    e, mu, pi, kaon, proton = MASSES
    return (
        _match(optics, ring, e, moves),
        _match(optics, ring, mu, moves),
        _match(optics, ring, pi, moves),
        _match(optics, ring, kaon, moves),
        _match(optics, ring, proton, moves),
    )


@inner_kernel
def _match(optics: Optics, ring: Numbers, mass: float, moves: Vec16) -> Vec16:
    implied, weight = _implied(optics, ring, mass)
    miss = moves + (1 - implied)
    return _bell(miss * miss * weight)


@step_kernel
def _refine_index(optics: Optics, rings: Numbers, ratio: float, mix: Floats) -> tuple[float, float]:
    """Fit the ratio and the species' mix together, by expectation and maximisation."""
    hypotheses, information = len(MASSES), 1.0
    for _ in range(_EVENT_ITERATIONS if len(rings) < _MANY_RINGS else _ITERATIONS):
        pull, information, norm = (1 - ratio) / _INDEX_DRIFT**2, 1 / _INDEX_DRIFT**2, 0.0
        for species in range(hypotheses):
            norm += mix[species]
            mix[hypotheses + species] = 0.3
        for ring in range(len(rings)):
            odds = _OUTLIERS * norm / hypotheses
            for species in range(hypotheses):
                implied, weight = _implied(optics, rings[ring], MASSES[species])
                odds += mix[species] * _bell((implied - ratio) ** 2 * weight)
            for species in range(hypotheses):
                implied, weight = _implied(optics, rings[ring], MASSES[species])
                share = mix[species] * _bell((implied - ratio) ** 2 * weight) / odds
                pull += share * weight * (implied - ratio)
                information += share * weight
                mix[hypotheses + species] += share
        ratio += pull / information
        for species in range(hypotheses):
            mix[species] = mix[hypotheses + species]
    return ratio, 1 / math.sqrt(information)


@step_kernel
def _pool_centres(rings: Numbers, resolution: float) -> tuple[float, float, float, float, float]:
    """Return the centres' mean x and y, and their variance beyond the fits', with errors."""
    x = y = 0.0
    scatter, weights, weights2 = (2 * resolution) ** 2, 1.0, 1.0
    for _ in range(6):
        weights = weights2 = 1e-9
        to_x = to_y = excess = 0.0
        for ring in range(len(rings)):
            dx, dy = rings[ring, X] - x, rings[ring, Y] - y
            weight = 1 / (rings[ring, CENTRE_VARIANCE] + max(scatter, 0.0))
            bell = _bell((dx * dx + dy * dy) * weight)
            inlier = weight * bell / (bell + _OUTLIERS / 4)
            to_x, to_y, weights = to_x + inlier * dx, to_y + inlier * dy, weights + inlier
            excess += inlier * weight * ((dx * dx + dy * dy) / 2 - rings[ring, CENTRE_VARIANCE])
            weights2 += inlier * weight
        x, y, scatter = x + to_x / weights, y + to_y / weights, excess / weights2
    return x, y, 1 / math.sqrt(weights), scatter, 1 / math.sqrt(weights2)


@inner_kernel
def _newton_step(slopes: Numbers, curvatures: Numbers) -> tuple[float, float]:
    slope, curvature = 0.0, 1.0
    for ring in range(len(slopes)):
        slope += slopes[ring]
        curvature += curvatures[ring]
    return slope / curvature, 1 / math.sqrt(curvature)
