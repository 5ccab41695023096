"""Fit the refractive index and the shift by maximum likelihood, with each track's species unknown.

A track's likelihood is the sum over species, weighted by the sample's own mix.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ringserve.batch import Condition, UsageError
from ringserve.detectors.pfrich.calibration.sample import Sample
from ringserve.detectors.pfrich.conditions import INDEX, SHIFT_X, SHIFT_Y
from ringserve.detectors.pfrich.features import GOOD
from ringserve.detectors.pfrich.geometry import SPECIES, Doubles
from ringserve.detectors.pfrich.reconstruction import LOG_LIKELIHOOD, Reconstruction

# Each moves a photon by about half its resolution.
SCAN_STEPS = {INDEX: 8e-4, SHIFT_X: 1.5, SHIFT_Y: 1.5}
SCAN_TRACKS = 300
SCAN_ROUNDS = 3
NEWTON_STEPS = 10
MIX_STEPS = 10
EVEN_MIX = np.full(len(SPECIES), 1 / len(SPECIES))


class Estimate(NamedTuple):
    """A constant's standard error, and each event's own value."""

    error: float
    per_event: Doubles


def scan(
    sample: Sample, start: Doubles, free: Sequence[int], limits: Sequence[Condition]
) -> Doubles:
    """Search each constant's whole range in turn. Nearby maxima mistake one species for another."""
    few, constants = sample.first(SCAN_TRACKS), start.copy()
    for _ in range(SCAN_ROUNDS):
        before = constants.copy()
        for column in free:
            values = np.arange(limits[column].low, limits[column].high, SCAN_STEPS[column])
            trials = np.tile(constants, (len(values) + 1, 1))
            trials[1:, column] = values
            scores = [np.nansum(_log_likelihoods(few.under(each), EVEN_MIX)) for each in trials]
            constants = trials[np.argmax(scores)]
        if (constants == before).all():
            break
    return constants


def refine(
    sample: Sample, start: Doubles, free: Sequence[int]
) -> tuple[Doubles, dict[int, Estimate]]:
    """Climb to the maximum by Newton's method. Whole rings leave the three all but uncorrelated."""
    constants, estimates = start.copy(), {}
    for _ in range(NEWTON_STEPS):
        here, settled = sample.under(constants), True
        mix, moved = _species_mix(here), constants.copy()
        for column in free:
            slopes, curvatures = _derivatives(sample, constants, column, here, mix)
            curvature, limit = curvatures.sum(), SCAN_STEPS[column]
            step = slopes.sum() / curvature if curvature > 0 else np.sign(slopes.sum()) * limit
            moved[column] += np.clip(step, -limit, limit)
            error = float(np.linalg.norm(slopes) / curvature)
            settled &= bool(abs(step) < error / 2)
            informative = curvatures != 0
            own = constants[column] + slopes * np.count_nonzero(informative) / curvature
            estimates[column] = Estimate(error, np.where(informative, own, np.nan))
        constants = moved
        if settled:
            return constants, estimates
    raise UsageError(
        "the index and the shift do not settle; calibrate on more events, or on a shorter run"
    )


def _derivatives(
    sample: Sample, constants: Doubles, column: int, here: Reconstruction, mix: Doubles
) -> tuple[Doubles, Doubles]:
    """Return each event's first derivative of log L, and minus its second."""
    step = SCAN_STEPS[column] / 4
    nudge = step * np.eye(len(constants))[column]
    down, up = (_log_likelihoods(sample.under(constants + side * nudge), mix) for side in (-1, 1))
    bend = 2 * _log_likelihoods(here, mix) - up - down
    # A track that changes status, or an event that just finds its start time, makes a jump.
    smooth = np.abs(bend) < 2
    slopes = np.where(smooth, (up - down) / (2 * step), 0)
    return sample.by_event(slopes), sample.by_event(np.where(smooth, bend / step**2, 0))


def _log_likelihoods(found: Reconstruction, mix: Doubles) -> Doubles:
    """Return each track's, or NaN if it is flagged."""
    summed = np.logaddexp.reduce(found.rings[:, LOG_LIKELIHOOD] + np.log(mix), axis=1)
    return np.where(found.features.status == GOOD, summed, np.nan)


def _species_mix(found: Reconstruction) -> Doubles:
    """Fit the species' shares by expectation-maximisation, with one more track of each."""
    posteriors, mix = found.features.posteriors()[found.features.status == GOOD], EVEN_MIX
    for _ in range(MIX_STEPS):
        counts = 1 + mix * ((1 / (posteriors @ mix)) @ posteriors)
        mix = counts / counts.sum()
    return mix
