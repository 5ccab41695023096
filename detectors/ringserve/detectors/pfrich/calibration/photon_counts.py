"""Count the photons that clear rings leave on each cell of the sensors, and those expected."""

import math
from typing import NamedTuple

import numpy as np

from ringserve.batch import Floats, Ints
from ringserve.detectors.pfrich.calibration.sample import Sample
from ringserve.detectors.pfrich.conditions import START_TIME, under_conditions
from ringserve.detectors.pfrich.geometry import MASSES, Doubles, Optics, inverse_beta, tile_centre
from ringserve.detectors.pfrich.hits import X, Y, clean
from ringserve.detectors.pfrich.method import Method
from ringserve.detectors.pfrich.mismatch import BRIGHT_PHOTONS, RING_LOG_LIKELIHOOD
from ringserve.detectors.pfrich.photons import (
    ANGLE,
    EMISSION_TIME,
    HIT,
    PATH_COLUMNS,
    Track,
    photon_paths,
    track_at_aerogel,
)
from ringserve.detectors.pfrich.reconstruction import (
    EXPECTED,
    LOG_LIKELIHOOD,
    SEEN,
    Reconstruction,
)
from ringserve.detectors.pfrich.ring_fit import Ring, background_density, ring_at, signal_density
from ringserve.detectors.pfrich.sensor_map import CELLS_A_TILE, cell_edges
from ringserve.detectors.pfrich.tracing import on_cone, trace
from ringserve.jit.kernels import kernel

RAYS = 48
RESIDUAL_REACH, RESIDUAL_BINS = 0.03, 60
"""The histogram of angles spans plus and minus this, in rad."""
NOT_USED = -1


class PhotonCounts(NamedTuple):
    """What the chosen tracks left, if each is its most probable species."""

    seen: Doubles
    """On each cell, as [x, y]."""
    expected: Doubles
    """On each cell, with perfect sensors."""
    residuals: Doubles
    """A histogram of the photons' angles minus that species'."""
    event_ratios: Doubles
    """Each event's photons seen over those expected, or NaN."""


def count_photons(sample: Sample, constants: Doubles, found: Reconstruction) -> PhotonCounts:
    """Use the tracks that must give light, seen or not, and others that have a bright ring."""
    best = found.rings[:, LOG_LIKELIHOOD].argmax(axis=1)
    ring = found.rings[np.arange(len(best)), :, best]
    used = found.rings[:, EXPECTED].min(axis=1) >= BRIGHT_PHOTONS
    used |= (ring[:, EXPECTED] >= 2 * BRIGHT_PHOTONS) & (
        ring[:, LOG_LIKELIHOOD] > RING_LOG_LIKELIHOOD
    )
    conditions = np.tile(constants, (sample.batch.events, 1))
    np.copyto(conditions[:, START_TIME], found.start_times, where=np.isfinite(found.start_times))
    rows, counts = sample.batch.arrays, sample.batch.counts
    events = rows["hits"], counts["hits"], rows["tracks"], counts["tracks"]
    maps = _count(sample.method, events, conditions, np.where(used, best, NOT_USED))
    seen, expected = (sample.by_event(ring[:, column] * used) for column in (SEEN, EXPECTED))
    return PhotonCounts(*maps, seen / np.where(expected > 0, expected, np.nan))


@kernel
def _count(
    method: Method, events: tuple[Floats, Ints, Floats, Ints], conditions: Doubles, species: Ints
) -> tuple[Doubles, Doubles, Doubles]:
    all_hits, hit_counts, tracks, track_counts = events
    cells = len(cell_edges(method.optics)) - 1
    seen, expected = np.zeros((cells, cells)), np.zeros((cells, cells))
    residuals, first_hit, first = np.zeros(RESIDUAL_BINS), 0, 0
    for event in range(len(hit_counts)):
        optics = under_conditions(method.optics, conditions[event])
        hits = clean(optics, method.binning, all_hits[first_hit : first_hit + hit_counts[event]])
        paths = np.empty((3 * len(hits), PATH_COLUMNS))
        background = background_density(optics, len(hits))
        for row in range(first, first + track_counts[event]):
            if species[row] == NOT_USED:
                continue
            track = track_at_aerogel(optics, tracks[row])
            ring = ring_at(optics, track, inverse_beta(track.momentum, MASSES[species[row]]))
            _add_expected(optics, track, ring, expected)
            signal = np.zeros(len(hits))
            for path in range(photon_paths(optics, track, hits, paths)):
                signal[int(paths[path, HIT])] += signal_density(optics, ring, paths, path)
                delay = paths[path, EMISSION_TIME] - ring.emission_time
                place = (paths[path, ANGLE] - ring.angle) / RESIDUAL_REACH
                if abs(delay) < 3 * optics.time_resolution and abs(place) < 1:
                    residuals[min(int((place + 1) * RESIDUAL_BINS / 2), RESIDUAL_BINS - 1)] += 1
            for hit in range(len(hits)):
                share = signal[hit] / (signal[hit] + background)
                _add(optics, seen, hits[hit, X], hits[hit, Y], share)
        first_hit, first = first_hit + hit_counts[event], first + track_counts[event]
    return seen, expected, residuals


@kernel
def _add_expected(optics: Optics, track: Track, ring: Ring, expected: Doubles) -> None:
    # Each track starts its rays at another azimuth, so that tracks along one line fill a ring.
    phase = track.momentum * 1e4 % 1
    for ray in range(RAYS):
        direction = on_cone(track.axis, ring.angle, 2 * math.pi * (ray + phase) / RAYS)
        arrival = trace(optics, track.centre, direction, optics.mean_index)
        photons = ring.photons / RAYS * optics.reflectivity**arrival.reflections
        _add(optics, expected, arrival.x, arrival.y, photons)


@kernel
def _add(optics: Optics, cells: Doubles, x: float, y: float, photons: float) -> None:
    scale, middle = CELLS_A_TILE / optics.tile_pitch, len(cells) / 2
    on_tile = not math.isnan(tile_centre(optics, x, y)[0])
    if on_tile and max(abs(x), abs(y)) * scale < middle:
        cells[int(x * scale + middle), int(y * scale + middle)] += photons
