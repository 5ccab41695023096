"""How much drawing a large event takes, which its counts alone do not tell."""

import math

import numpy as np

from ringserve.batch import Batch, Floats, Ints, InvalidArgumentError
from ringserve.detectors.rich1.constants import Constants, Numbers
from ringserve.detectors.rich1.geometry import Detector
from ringserve.jit.kernels import exact_kernel

MOST_PAIRS = 50_000_000
"""Of a track and a hit near it, in one event. A usual event has about 100,000."""

# Microseconds for a pair, if the hit is drawn.
_PAIR_COST = 0.004
# Below this many hits times tracks, an event takes milliseconds however they lie.
_SMALL = 1_000_000
_CELLS = 64


class Crowding:
    """Counts the pairs of a track and a hit within ``reach``, a little generously."""

    def __init__(self, detector: Detector, usual: Constants, reach: float) -> None:
        self._usual = np.array([usual.refractive_index, usual.shift_x, usual.shift_y])
        self._half_side = float(max(detector.half_width, detector.half_height))
        self._reach_per_angle = reach / math.sqrt(detector.refractive_index**2 - 1)

    def cost(self, batch: Batch) -> Numbers:
        """Microseconds for each event, beyond those that its counts foretell."""
        return np.asarray(_PAIR_COST * self._pairs(batch))

    def check(self, batch: Batch) -> None:
        """Refuse a request with an event that would take seconds."""
        if (pairs := self._pairs(batch)).max(initial=0) > MOST_PAIRS:
            raise InvalidArgumentError(
                f"event {pairs.argmax()} has {pairs.max():,} pairs of a track and a hit near it, "
                f"and the limit is {MOST_PAIRS:,}; check the units, and each event's counts"
            )

    def _pairs(self, batch: Batch) -> Ints:
        rows, counts = batch.arrays, batch.counts
        return _near_pairs(
            rows["hits"], counts["hits"], rows["tracks"], counts["tracks"],
            batch.conditions, self._usual, self._half_side, self._reach_per_angle,
        )  # fmt: skip


@exact_kernel
def _near_pairs(
    hits: Floats,
    hit_counts: Ints,
    tracks: Floats,
    track_counts: Ints,
    conditions: Numbers,
    usual: Numbers,
    half_side: float,
    reach_per_angle: float,
) -> Ints:
    pairs = np.zeros(len(hit_counts), np.int64)
    first_hit = first_track = 0
    for event in range(len(pairs)):
        last_hit, last_track = first_hit + hit_counts[event], first_track + track_counts[event]
        if hit_counts[event] * track_counts[event] > _SMALL:
            stated = conditions[event, : len(usual)]
            index, shift_x, shift_y = np.where(np.isnan(stated), usual, stated)
            reach = reach_per_angle * math.sqrt(index**2 - 1)
            grid = np.zeros((_CELLS, _CELLS), np.int64)
            for hit in range(first_hit, last_hit):
                grid[_cell(hits[hit, 0], half_side), _cell(hits[hit, 1], half_side)] += 1
            for track in range(first_track, last_track):
                x, y = tracks[track, 0] + shift_x, tracks[track, 1] + shift_y
                if abs(x) < math.inf and abs(y) < math.inf:
                    left, right = _cell(x - reach, half_side), _cell(x + reach, half_side)
                    low, high = _cell(y - reach, half_side), _cell(y + reach, half_side)
                    pairs[event] += grid[left : right + 1, low : high + 1].sum()
        first_hit, first_track = last_hit, last_track
    return pairs


@exact_kernel
def _cell(position: float, half_side: float) -> int:
    return int(min(max((position + half_side) * (0.5 * _CELLS / half_side), 0.0), _CELLS - 1.0))
