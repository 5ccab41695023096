"""Roughly how long an event takes, from its counts alone."""

import math

import numpy as np

from ringserve.batch import Ints
from ringserve.detectors.rich1.centres import NEGLIGIBLE_ERROR
from ringserve.detectors.rich1.constants import Constants, Numbers
from ringserve.detectors.rich1.events import Method
from ringserve.detectors.rich1.self_calibration import ENOUGH_RINGS
from ringserve.jit.kernels import kernel

_CENTRE_ERROR, _RESOLUTION = map(Constants._fields.index, ("centre_error", "resolution"))


@kernel
def event_costs(
    method: Method, usual: Numbers, conditions: Numbers, hits: Ints, tracks: Ints, details: bool
) -> Numbers:
    """Return each event's microseconds, given the bundle's ``usual`` constants."""
    costs = np.empty(len(hits))
    for event in range(len(hits)):
        error = usual[_CENTRE_ERROR]
        if conditions.shape[1] and abs(conditions[event, _CENTRE_ERROR]) < math.inf:
            error = conditions[event, _CENTRE_ERROR]
        passes = method.passes * (2.5 if error > NEGLIGIBLE_ERROR * usual[_RESOLUTION] else 1.0)
        passes += 3 * (tracks[event] <= method.few_tracks) + 5 * details
        searched = method.rounds > 0 and tracks[event] >= method.fewest_tracks
        visits = tracks[event] * passes + searched * 4 * min(tracks[event], ENOUGH_RINGS)
        # A track reaches about a tenth of the hits, until crowded cells are merged.
        costs[event] = 1.5 + 0.007 * hits[event] + visits * (0.15 + min(6e-5 * hits[event], 15.0))
    return costs
