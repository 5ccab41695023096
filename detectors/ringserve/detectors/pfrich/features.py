"""The table of features that the trees see, from the measured hits and tracks alone."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Floats, Ints, Status
from ringserve.detectors.pfrich.geometry import SPECIES, Doubles, saturation
from ringserve.detectors.pfrich.hits import T
from ringserve.detectors.pfrich.images import Images
from ringserve.detectors.pfrich.photons import Track
from ringserve.jit.vectors import step_kernel

PAPER_FEATURES = ("pt", "p", "eta", "theta", "phi", "cherenkov_angle", "mean_time", "hit_count")
HYPOTHESIS_FEATURES = tuple(
    f"{quantity}_{name}" for quantity in ("log_posterior", "ring_hits") for name in SPECIES
)
TABULAR_FEATURES = PAPER_FEATURES + HYPOTHESIS_FEATURES

PT, MOMENTUM, ETA, THETA, PHI, CHERENKOV_ANGLE, MEAN_TIME, HIT_COUNT = range(len(PAPER_FEATURES))
LOG_POSTERIOR = len(PAPER_FEATURES)
RING_HITS = LOG_POSTERIOR + len(SPECIES)
EMBEDDING = len(TABULAR_FEATURES)

GOOD, NON_PHYSICAL, OUT_OF_RANGE, NO_LIGHT, MISMATCHED_LIGHT = map(int, Status)


class Features(NamedTuple):
    """One row and one image a track. A flagged track has a row of zeros and an empty image."""

    status: Ints
    table: Floats
    """`TABULAR_FEATURES`, then room for the embedding. NaN is a missing angle or mean time."""
    images: Images

    def posteriors(self) -> Floats:
        """Return the likelihood's probability of each species, with equal priors."""
        return np.exp(self.table[:, LOG_POSTERIOR:RING_HITS])


def feature_names(embedding_width: int) -> tuple[str, ...]:
    """Name the columns of `Features.table`."""
    return TABULAR_FEATURES + tuple(f"cnn_{column}" for column in range(embedding_width))


@step_kernel
def describe_track(track: Track, hits: Doubles, taken: NDArray[np.bool_], row: Floats) -> None:
    """Fill in the kinematics, and the number and mean time of the track's hits."""
    sin_theta = max(math.sqrt(track.axis[0] ** 2 + track.axis[1] ** 2), 1e-9)
    row[PT] = track.momentum * sin_theta
    row[MOMENTUM] = track.momentum
    row[ETA] = math.log(sin_theta / (1 + track.axis[2]))
    row[THETA] = math.atan2(sin_theta, -track.axis[2])
    row[PHI] = math.atan2(track.axis[1], track.axis[0])
    count, total_time = 0, 0.0
    for hit in range(len(hits)):
        if taken[hit]:
            count, total_time = count + 1, total_time + hits[hit, T]
    row[HIT_COUNT] = count
    row[MEAN_TIME] = total_time / count if count else math.nan


@step_kernel
def describe_species(log_likelihoods: Doubles, ring_hits: Doubles, row: Floats) -> None:
    """Fill in each species' posterior and the hits on its ring."""
    best, total = -math.inf, 0.0
    for score in log_likelihoods:
        best = max(best, score)
    for score in log_likelihoods:
        total += math.exp(score - best)
    for species in range(len(log_likelihoods)):
        row[LOG_POSTERIOR + species] = log_likelihoods[species] - best - math.log(total)
        row[RING_HITS + species] = ring_hits[species]


@step_kernel
def move_to_index(index: float, trained_index: float, row: Floats) -> None:
    """Rewrite a row as the like track would look in the aerogel that the trees were trained on.

    sin²(theta) / sin²(theta_max) = 1 - m² / (p² (n² - 1)). So with p sqrt(n² - 1) and that ratio
    held, every species keeps its threshold and its place among the others.
    """
    stretch = math.sqrt((index**2 - 1) / (trained_index**2 - 1))
    row[PT] *= stretch
    row[MOMENTUM] *= stretch
    sin = math.sin(row[CHERENKOV_ANGLE]) * math.sqrt(saturation(trained_index) / saturation(index))
    row[CHERENKOV_ANGLE] = math.asin(sin)
