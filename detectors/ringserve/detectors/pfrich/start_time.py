"""Fit an event's start time from the photons on its tracks' rings.

A path whose angle suits some species says when the collision was. It votes for that time with
log(s / b), as if its time were right. A ring's photons agree to 50 ps, and other hits do not.
"""

import math

import numpy as np

from ringserve.detectors.pfrich.geometry import Doubles, Optics
from ringserve.detectors.pfrich.photons import ANGLE, EMISSION_TIME, SHARPNESS, Track
from ringserve.detectors.pfrich.ring_fit import COMPATIBLE_SIGMAS, Ring, peak_density, species_rings
from ringserve.jit.kernels import kernel
from ringserve.jit.vectors import inner_kernel, step_kernel

# The columns of a table of votes, which has a row for each path.
TIME, WEIGHT = range(2)

MIN_EVIDENCE = 12.0
"""The weight that a peak needs. One photon gives about 9, so a lone hit never sets the clock."""
MAX_BINS = 2048
STEPS = 3


@inner_kernel
def log_brightness(ring: Ring) -> float:
    return math.log(ring.photons_per_radian) if ring.photons > 0 else -math.inf


@step_kernel
def cast_votes(
    optics: Optics, track: Track, paths: Doubles, background: float, votes: Doubles
) -> None:
    """Give each path the start time, and the weight, of the species that it suits best."""
    e, pi, k, p = rings = species_rings(optics, track)
    brightness = log_brightness(e), log_brightness(pi), log_brightness(k), log_brightness(p)
    for path in range(len(paths)):
        # The ratio's logarithm is that of the path's part plus that of the ring's.
        best, best_score = 0, -math.inf
        for species in range(len(rings)):
            pull = (paths[path, ANGLE] - rings[species].angle) * paths[path, SHARPNESS]
            score = brightness[species] - pull * pull / 2
            if (abs(pull) < COMPATIBLE_SIGMAS) & (score > best_score):
                best, best_score = species, score
        votes[path, TIME], votes[path, WEIGHT] = 0.0, 0.0
        if best_score > -math.inf:
            peak = peak_density(optics, rings[best], paths, path)
            weight = math.log(peak / background) + (best_score - brightness[best])
            if weight > 0:
                votes[path, TIME] = paths[path, EMISSION_TIME] - rings[best].emission_time
                votes[path, WEIGHT] = weight


@kernel
def busiest_time(votes: Doubles, resolution: float) -> float:
    """Return the peak of a smoothed histogram of the votes; NaN if there are none."""
    first, last = math.inf, -math.inf
    for vote in range(len(votes)):
        if votes[vote, WEIGHT] > 0:
            first, last = min(first, votes[vote, TIME]), max(last, votes[vote, TIME])
    if first > last:
        return math.nan
    width = max(resolution, (last - first) / MAX_BINS)
    totals, peak, most = np.zeros(int((last - first) / width) + 6), 0, 0.0
    for vote in range(len(votes)):
        if votes[vote, WEIGHT] > 0:
            centre = int((votes[vote, TIME] - first) / width + 0.5) + 2
            for near in range(centre - 2, centre + 3):
                totals[near] += votes[vote, WEIGHT] * (9 - (near - centre) ** 2)
                peak, most = near if totals[near] > most else peak, max(totals[near], most)
    return first + (peak - 2) * width


@kernel
def fit_start_time(optics: Optics, votes: Doubles) -> float:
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
