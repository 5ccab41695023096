"""Fit an event's start time from the photons on its tracks' rings.

A path whose angle suits some species says when the collision was. It votes for that time with
log(s / b), as if its time were right. A ring's photons agree to 50 ps, and other hits do not.
"""

import math

import numpy as np

from ringserve.detectors.pfrich.geometry import MASSES, Optics, Table, inverse_beta
from ringserve.detectors.pfrich.photons import ANGLE, EMISSION_TIME, SIGMA, Track
from ringserve.detectors.pfrich.ring_fit import COMPATIBLE_SIGMAS, peak_density, ring_at
from ringserve.jit.kernels import kernel
from ringserve.jit.vectors import step_kernel

# The columns of a table of votes, which has a row for each path.
TIME, WEIGHT = range(2)

MIN_EVIDENCE = 12.0
"""The weight that a peak needs. One photon gives about 9, so a lone hit never sets the clock."""
MAX_BINS = 2048
STEPS = 3


@step_kernel
def cast_votes(optics: Optics, track: Track, paths: Table, background: float, votes: Table) -> None:
    """Give each path the start time, and the weight, of the species that it suits best."""
    for path in range(len(paths)):
        votes[path, TIME], votes[path, WEIGHT] = 0.0, 0.0
    for mass in MASSES:
        ring = ring_at(optics, track, inverse_beta(track.momentum, mass))
        for path in range(len(paths) if ring.photons > 0 else 0):
            pull = (paths[path, ANGLE] - ring.angle) / paths[path, SIGMA]
            if abs(pull) < COMPATIBLE_SIGMAS:
                peak = peak_density(optics, ring, paths, path)
                weight = math.log(peak / background) - pull * pull / 2
                if weight > votes[path, WEIGHT]:
                    votes[path, TIME] = paths[path, EMISSION_TIME] - ring.emission_time
                    votes[path, WEIGHT] = weight


@kernel
def busiest_time(votes: Table, resolution: float) -> float:
    """Return the peak of a smoothed histogram of the votes; NaN if there are none."""
    first, last = math.inf, -math.inf
    for vote in range(len(votes)):
        if votes[vote, WEIGHT] > 0:
            first, last = min(first, votes[vote, TIME]), max(last, votes[vote, TIME])
    if first > last:
        return math.nan
    width = max(resolution, (last - first) / MAX_BINS)
    totals, peak = np.zeros(int((last - first) / width) + 6), 0
    for vote in range(len(votes)):
        if votes[vote, WEIGHT] > 0:
            centre = int((votes[vote, TIME] - first) / width + 0.5) + 2
            for near in range(centre - 2, centre + 3):
                totals[near] += votes[vote, WEIGHT] * (9 - (near - centre) ** 2)
                peak = near if totals[near] > totals[peak] else peak
    return first + (peak - 2) * width


@kernel
def fit_start_time(optics: Optics, votes: Table) -> float:
    """Return the votes' mean near their peak (Tukey's biweight); NaN if too few agree."""
    time, reach = busiest_time(votes, optics.time_resolution), 4 * optics.time_resolution
    evidence = 0.0
    for _ in range(STEPS):
        evidence, moment = 0.0, 0.0
        for vote in range(len(votes)):
            delay = votes[vote, TIME] - time
            if abs(delay) < reach:
                weight = votes[vote, WEIGHT] * (1 - (delay / reach) ** 2) ** 2
                evidence, moment = evidence + weight, moment + weight * delay
        time += moment / evidence
    return time if evidence >= MIN_EVIDENCE else math.nan
