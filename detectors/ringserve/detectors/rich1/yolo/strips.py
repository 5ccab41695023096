"""Hits in horizontal strips, so that drawing a ring scans only those near its height."""

import numpy as np

from ringserve.batch import Floats, Ints
from ringserve.jit.kernels import exact_kernel

_STRIPS = 128
# Sorting an event costs about as much as this many tracks save by it.
_FEW_TRACKS = 8


@exact_kernel
def sort_into_strips(
    hits: Floats,
    hit_counts: Ints,
    tracks: Floats,
    track_counts: Ints,
    half_height: float,
    reach: float,
) -> tuple[Floats, Ints]:
    """Return the hits reordered, and for each track a span that has all within ``reach`` of it."""
    ordered, spans = hits.copy(), np.empty((len(tracks), 2), np.int64)
    starts = np.empty(_STRIPS + 2, np.int64)
    first_hit = first_track = 0
    for event in range(len(hit_counts)):
        last_hit, last_track = first_hit + hit_counts[event], first_track + track_counts[event]
        sorting = track_counts[event] > _FEW_TRACKS
        if sorting:
            _counting_sort(hits, first_hit, last_hit, half_height, ordered, starts)
        for track in range(first_track, last_track):
            y = np.float64(tracks[track, 1])
            low, high = _strip(y - reach, half_height), _strip(y + reach, half_height)
            spans[track, 0] = starts[low] if sorting else first_hit
            spans[track, 1] = starts[high + 1] if sorting else last_hit
        first_hit, first_track = last_hit, last_track
    return ordered, spans


@exact_kernel
def _counting_sort(
    hits: Floats, first: int, last: int, half_height: float, ordered: Floats, starts: Ints
) -> None:
    """Leaves in ``starts`` the row of ``ordered`` at which each strip begins."""
    starts[:] = 0
    starts[0] = first
    for hit in range(first, last):
        starts[_strip(np.float64(hits[hit, 1]), half_height) + 2] += 1
    for strip in range(_STRIPS + 1):
        starts[strip + 1] += starts[strip]
    for hit in range(first, last):
        slot = _strip(np.float64(hits[hit, 1]), half_height) + 1
        ordered[starts[slot], 0], ordered[starts[slot], 1] = hits[hit, 0], hits[hit, 1]
        starts[slot] += 1


@exact_kernel
def _strip(y: float | np.float64, half_height: float) -> int:
    """What lies beyond the plane goes to the outermost strips, and NaN to the first."""
    position = (y + half_height) * (0.5 * _STRIPS / half_height)
    return int(min(position, _STRIPS - 1.0)) if position > 0 else 0
