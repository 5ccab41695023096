"""Each track's status, tabular features and image, from the measured hits and tracks alone."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Batch, Floats, Ints, Status
from ringserve.detectors.pfrich.geometry import MASSES, SPECIES, Optics, Table, inverse_beta
from ringserve.detectors.pfrich.hits import Binning, Images, T, clean, histogram
from ringserve.detectors.pfrich.photons import Track, photon_paths, track_at_aerogel
from ringserve.detectors.pfrich.ring_fit import (
    background_density,
    fit_angle,
    mark_compatible,
    ring_at,
    score_ring,
)
from ringserve.detectors.pfrich.tracing import acceptance
from ringserve.jit.kernels import kernel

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


@kernel
def event_costs(hits: Ints, tracks: Ints, each_track: float, each_pixel: float) -> Table:
    """Estimate each event's microseconds. Every track looks at every hit, and takes some."""
    costs = np.empty(len(hits))
    for event in range(len(hits)):
        pixels = hits[event] if tracks[event] == 1 else min(hits[event], 12 + hits[event] / 50)
        classifying = each_track + each_pixel * min(pixels, 500)
        costs[event] = 0.2 * hits[event] * (tracks[event] + 0.5) + tracks[event] * classifying
    return costs


def compute_features(
    optics: Optics, binning: Binning, batch: Batch, embedding_width: int = 0
) -> Features:
    """Reconstruct every track of a batch."""
    rows, counts = batch.arrays, batch.counts
    status, table, starts, pixels, values = describe_events(
        optics,
        binning,
        (rows["hits"], counts["hits"], rows["tracks"], counts["tracks"]),
        EMBEDDING + embedding_width,
    )
    return Features(status, table, Images(starts, pixels, values))


@kernel
def describe_events(
    optics: Optics, binning: Binning, events: tuple[Floats, Ints, Floats, Ints], width: int
) -> tuple[Ints, Floats, Ints, Ints, Floats]:
    """Return the status, the table and the three arrays of the images."""
    all_hits, hit_counts, tracks, track_counts = events
    status, accepted = np.empty(len(tracks), np.int64), np.empty(len(tracks))
    table = np.zeros((len(tracks), width), np.float32)
    room = 0
    for event in range(len(hit_counts)):
        room += track_counts[event] * min(hit_counts[event], binning.size**2)
    starts, pixels = np.zeros(len(tracks) + 1, np.int64), np.empty(room, np.int64)
    values = np.empty(room, np.float32)

    first_hit, first_track, lit = 0, 0, 0
    for event in range(len(hit_counts)):
        hits = clean(optics, binning, all_hits[first_hit : first_hit + hit_counts[event]])
        rows = range(first_track, first_track + track_counts[event])
        first_hit, first_track = first_hit + hit_counts[event], rows.stop
        good_tracks = 0
        for row in rows:
            status[row], accepted[row] = judge(optics, track_at_aerogel(optics, tracks[row]))
            good_tracks += status[row] == GOOD
        paths, taken = np.empty((3 * len(hits), 5)), np.empty(len(hits), np.bool_)
        for row in rows:
            if status[row] == GOOD:
                track = track_at_aerogel(optics, tracks[row])
                for hit in range(len(hits)):
                    taken[hit] = good_tracks == 1
                own_paths = paths[: photon_paths(optics, track, hits, paths)]
                describe_ring(optics, track, accepted[row], own_paths, taken, table[row])
                describe_track(track, hits, taken, table[row])
                lit += histogram(binning, hits, taken, pixels[lit:], values[lit:])
            starts[row + 1] = lit
    return status, table, starts, pixels[:lit], values[:lit]


@kernel
def judge(optics: Optics, track: Track) -> tuple[int, float]:
    """Return a track's status, and the share of its light that is detected."""
    if not (0 < track.momentum < math.inf and track.light_time < math.inf):
        return NON_PHYSICAL, 0.0
    if not optics.min_momentum <= track.momentum <= optics.max_momentum:
        return OUT_OF_RANGE, 0.0
    accepted = acceptance(optics, track.centre, track.axis) if track.axis[2] > 0 else 0.0
    return (GOOD if accepted > 0 else NO_LIGHT), accepted


@kernel
def describe_ring(
    optics: Optics,
    track: Track,
    accepted: float,
    paths: Table,
    taken: NDArray[np.bool_],
    row: Floats,
) -> None:
    """Fill in the fitted angle and each species' features, and take the hits that fit any."""
    background = background_density(optics, len(taken))
    row[CHERENKOV_ANGLE] = fit_angle(optics, track, paths, background)
    scores, best = np.empty(len(MASSES)), -math.inf
    for species in range(len(MASSES)):
        ring = ring_at(optics, track, inverse_beta(track.momentum, MASSES[species]))
        mark_compatible(optics, ring, paths, taken)
        score, row[RING_HITS + species] = score_ring(optics, ring, paths, background, accepted)
        scores[species], best = score, max(best, score)
    total = 0.0
    for score in scores:
        total += math.exp(score - best)
    for species in range(len(MASSES)):
        row[LOG_POSTERIOR + species] = scores[species] - best - math.log(total)


@kernel
def describe_track(track: Track, hits: Table, taken: NDArray[np.bool_], row: Floats) -> None:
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
