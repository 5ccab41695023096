"""From an event's hits and tracks to each track's status, rings, features and image."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Batch, Floats, Ints
from ringserve.detectors.pfrich.conditions import under_conditions
from ringserve.detectors.pfrich.features import (
    CHERENKOV_ANGLE,
    EMBEDDING,
    GOOD,
    MISMATCHED_LIGHT,
    NO_LIGHT,
    NON_PHYSICAL,
    OUT_OF_RANGE,
    Features,
    describe_species,
    describe_track,
    move_to_index,
)
from ringserve.detectors.pfrich.geometry import MASSES, Doubles, Optics
from ringserve.detectors.pfrich.hits import PIXEL, T, clean
from ringserve.detectors.pfrich.images import Images, histogram
from ringserve.detectors.pfrich.method import Method, with_names, without_names
from ringserve.detectors.pfrich.mismatch import is_mismatched
from ringserve.detectors.pfrich.photons import (
    EMISSION_TIME,
    PATH_COLUMNS,
    Track,
    photon_paths,
    track_at_aerogel,
)
from ringserve.detectors.pfrich.ring_fit import (
    background_density,
    fit_angle,
    mark_compatible,
    score_ring,
    species_rings,
)
from ringserve.detectors.pfrich.sensor_map import ring_efficiency
from ringserve.detectors.pfrich.start_time import cast_votes, fit_start_time
from ringserve.detectors.pfrich.tracing import acceptance
from ringserve.jit.kernels import kernel
from ringserve.jit.vectors import step_kernel

LOG_LIKELIHOOD, SEEN, EXPECTED = range(3)
TIMING_TRACKS = 8
"""The fastest this many tracks fit an event's start time."""

Events = tuple[Floats, Ints, Floats, Ints, Doubles]
"""The hits and their counts, the tracks and their counts, and each event's conditions."""


class Reconstruction(NamedTuple):
    """What was found in a batch."""

    features: Features
    angles: Floats
    """Each track's fitted Cherenkov angle, or 0."""
    rings: Doubles
    """[tracks, 3, species]: `LOG_LIKELIHOOD` against no ring, and photons `SEEN` and `EXPECTED`."""
    start_times: Doubles
    """Each event's, on the hits' clock; NaN if it fitted none."""
    clean_hits: Ints
    """How many of each event's hits were on the sensors and in time."""


def events_of(batch: Batch) -> Events:
    """Return a batch in the form that kernels take."""
    rows, counts = batch.arrays, batch.counts
    return rows["hits"], counts["hits"], rows["tracks"], counts["tracks"], batch.conditions


def reconstruct(
    method: Method, efficiency: Doubles, batch: Batch, embedding_width: int = 0
) -> Reconstruction:
    """Reconstruct every event of a batch, on sensors with the map `efficiency`."""
    status, table, images, angles, rings, start_times, clean_hits = reconstruct_events(
        without_names(method), efficiency, events_of(batch), EMBEDDING + embedding_width
    )
    features = Features(status, table, Images(*images))
    return Reconstruction(features, angles, rings, start_times, clean_hits)


@kernel
def reconstruct_events(
    fields: Any, efficiency: Doubles, events: Events, width: int
) -> tuple[Ints, Floats, tuple[Ints, Ints, Floats], Floats, Doubles, Doubles, Ints]:
    """Return the arrays of a `Reconstruction`."""
    method = with_names(fields)
    all_hits, hit_counts, tracks, track_counts, conditions = events
    status, table = np.empty(len(tracks), np.int64), np.zeros((len(tracks), width), np.float32)
    angles, rings = np.zeros(len(tracks), np.float32), np.zeros((len(tracks), 3, len(MASSES)))
    room = 0
    for event in range(len(hit_counts)):
        room += track_counts[event] * min(hit_counts[event], method.binning.size**2)
    starts, pixels = np.zeros(len(tracks) + 1, np.int64), np.empty(room, np.int64)
    values, start_times = np.empty(room, np.float32), np.empty(len(hit_counts))

    first_hit, first, clean_hits = 0, 0, np.empty(len(hit_counts), np.int64)
    for event in range(len(hit_counts)):
        optics = under_conditions(method.optics, conditions[event])
        hits = clean(optics, method.binning, all_hits[first_hit : first_hit + hit_counts[event]])
        last, clean_hits[event] = first + track_counts[event], len(hits)
        own = status[first:last], table[first:last], rings[first:last]
        images = starts[first : last + 1], pixels, values
        delay = reconstruct_event(method, optics, efficiency, hits, tracks[first:last], own, images)
        mismatched = method.flags_mismatch and is_mismatched(
            hit_counts[event], len(hits), own[0], own[2][:, LOG_LIKELIHOOD], own[2][:, EXPECTED]
        )
        for row in range(first, last):
            if mismatched:
                status[row] = MISMATCHED_LIGHT if status[row] == GOOD else status[row]
                table[row], rings[row], starts[row + 1] = 0, 0, starts[first]
            if not math.isnan(table[row, CHERENKOV_ANGLE]):
                angles[row] = table[row, CHERENKOV_ANGLE]
            if optics.mean_index != method.trained_index:
                move_to_index(optics.mean_index, method.trained_index, table[row])
        start_times[event] = math.nan if mismatched else optics.start_time + delay
        first_hit, first = first_hit + hit_counts[event], last
    images = starts, pixels[: starts[-1]], values[: starts[-1]]
    return status, table, images, angles, rings, start_times, clean_hits


@kernel
def reconstruct_event(
    method: Method,
    optics: Optics,
    efficiency: Doubles,
    hits: Doubles,
    tracks: Floats,
    found: tuple[Ints, Floats, Doubles],
    images: tuple[Ints, Ints, Floats],
) -> float:
    """Fill in one event's rows of `found` and `images`, and return its fitted start time or NaN."""
    (status, table, rings), (starts, pixels, values) = found, images
    accepted, momenta, good_tracks = np.empty(len(tracks)), np.zeros(len(tracks)), 0
    for row in range(len(tracks)):
        track = track_at_aerogel(optics, tracks[row])
        status[row], accepted[row] = judge(optics, track)
        if status[row] == GOOD:
            momenta[row], good_tracks = track.momentum, good_tracks + 1
    background = background_density(optics, len(hits))

    # The paths of the tracks that fit the start time are kept, in paths[spans[row, 0] : ...].
    timing_tracks = min(good_tracks, TIMING_TRACKS) if method.fits_start_time else 0
    paths, kept = np.empty((3 * len(hits) * (timing_tracks + 1), PATH_COLUMNS)), 0
    votes, spans = np.empty((len(paths), 2)), np.zeros((len(tracks), 2), np.int64)
    for _ in range(timing_tracks):
        row = take_fastest(momenta)
        track = track_at_aerogel(optics, tracks[row])
        end = kept + photon_paths(optics, track, hits, paths[kept:])
        cast_votes(optics, track, paths[kept:end], background, votes[kept:end])
        spans[row, 0], spans[row, 1], kept = kept, end, end
    delay = fit_start_time(optics, votes[:kept])
    if not math.isnan(delay):
        for hit in range(len(hits)):
            hits[hit, T] -= delay
        for path in range(kept):
            paths[path, EMISSION_TIME] -= delay

    taken = np.empty(len(hits), np.bool_)
    for row in range(len(tracks)):
        lit = starts[row]
        if status[row] == GOOD:
            track, first, end = track_at_aerogel(optics, tracks[row]), spans[row, 0], spans[row, 1]
            if momenta[row] > 0:
                first, end = kept, kept + photon_paths(optics, track, hits, paths[kept:])
            own = paths[first:end]
            taken[:] = good_tracks == 1 or method.binning.whole_event
            score_species(
                optics, efficiency, track, own, background, accepted[row], taken, rings[row]
            )
            table[row, CHERENKOV_ANGLE] = fit_angle(optics, track, own, background)
            describe_species(rings[row, LOG_LIKELIHOOD], rings[row, SEEN], table[row])
            describe_track(track, hits, taken, table[row])
            lit += histogram(method.binning, hits[:, PIXEL], taken, pixels[lit:], values[lit:])
        starts[row + 1] = lit
    return delay


@kernel
def totals(clean_hits: Ints, start_times: Doubles) -> tuple[int, Doubles]:
    """Return the number of clean hits in a batch, and the start times that were fitted."""
    hits, fitted, count = 0, np.empty(len(start_times)), 0
    for event in range(len(start_times)):
        fitted[count] = start_times[event]
        hits, count = hits + clean_hits[event], count + (not math.isnan(start_times[event]))
    return hits, fitted[:count]


@step_kernel
def take_fastest(momenta: Doubles) -> int:
    """Return the row of the highest momentum, and set that to 0."""
    fastest = 0
    for row in range(len(momenta)):
        fastest = row if momenta[row] > momenta[fastest] else fastest
    momenta[fastest] = 0
    return fastest


@step_kernel
def judge(optics: Optics, track: Track) -> tuple[int, float]:
    """Return a track's status, and the share of its light that is detected."""
    if not (0 < track.momentum < math.inf and track.light_time < math.inf):
        return NON_PHYSICAL, 0.0
    if not optics.min_momentum <= track.momentum <= optics.max_momentum:
        return OUT_OF_RANGE, 0.0
    accepted = acceptance(optics, track.centre, track.axis) if track.axis[2] > 0 else 0.0
    return (GOOD if accepted > 0 else NO_LIGHT), accepted


@step_kernel
def score_species(
    optics: Optics,
    efficiency: Doubles,
    track: Track,
    paths: Doubles,
    background: float,
    accepted: float,
    taken: NDArray[np.bool_],
    scores: Doubles,
) -> None:
    """Score each species' ring, and take the hits that fit any."""
    for species, ring in enumerate(species_rings(optics, track)):
        mark_compatible(optics, ring, paths, taken)
        detected = accepted * ring_efficiency(optics, efficiency, track, ring.angle)
        log_likelihood, seen = score_ring(optics, ring, paths, background, detected)
        scores[LOG_LIKELIHOOD, species], scores[SEEN, species] = log_likelihood, seen
        scores[EXPECTED, species] = detected * ring.photons
