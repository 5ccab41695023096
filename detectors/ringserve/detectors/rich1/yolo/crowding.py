"""How much drawing a large event takes, which its counts alone do not tell."""

import math

import numpy as np

from ringserve.batch import Batch, Floats, Ints, InvalidArgumentError
from ringserve.jit.kernels import exact_kernel

MOST_PAIRS = 50_000_000
"""Of a track and a hit near it, in one event. A usual event has about 100,000."""
PAIR_COST = 0.006
"""Microseconds, if the hit is drawn."""

# Below this many hits times tracks, an event takes milliseconds however they lie.
_SMALL = 1_000_000
_CELLS = 64


def near_pairs(batch: Batch, half_side: float, reach: float) -> Ints:
    """For each large event, a little over the pairs of a hit and a track within ``reach``."""
    hits, tracks = batch.counts["hits"], batch.counts["tracks"]
    return _near_pairs(batch.arrays["hits"], hits, batch.arrays["tracks"], tracks, half_side, reach)


def refuse_crowded(pairs: Ints) -> None:
    """Refuse a request with an event that would take seconds."""
    if pairs.max(initial=0) > MOST_PAIRS:
        raise InvalidArgumentError(
            f"event {pairs.argmax()} has {pairs.max():,} pairs of a track and a hit near it, and "
            f"rich1_yolo takes {MOST_PAIRS:,}; check the units, and the counts that part the events"
        )


@exact_kernel
def _near_pairs(
    hits: Floats,
    hit_counts: Ints,
    tracks: Floats,
    track_counts: Ints,
    half_side: float,
    reach: float,
) -> Ints:
    pairs = np.zeros(len(hit_counts), np.int64)
    first_hit = first_track = 0
    for event in range(len(pairs)):
        last_hit, last_track = first_hit + hit_counts[event], first_track + track_counts[event]
        if hit_counts[event] * track_counts[event] > _SMALL:
            grid = np.zeros((_CELLS, _CELLS), np.int64)
            for hit in range(first_hit, last_hit):
                grid[_cell(hits[hit, 0], half_side), _cell(hits[hit, 1], half_side)] += 1
            for track in range(first_track, last_track):
                x, y = tracks[track, 0], tracks[track, 1]
                if abs(x) < math.inf and abs(y) < math.inf:
                    left, right = _cell(x - reach, half_side), _cell(x + reach, half_side)
                    low, high = _cell(y - reach, half_side), _cell(y + reach, half_side)
                    pairs[event] += grid[left : right + 1, low : high + 1].sum()
        first_hit, first_track = last_hit, last_track
    return pairs


@exact_kernel
def _cell(position: float, half_side: float) -> int:
    return int(min(max((position + half_side) * (0.5 * _CELLS / half_side), 0.0), _CELLS - 1.0))
