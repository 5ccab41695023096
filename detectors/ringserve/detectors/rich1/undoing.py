"""Events as the nominal detector would have seen them, for a network that knows no other.

If √(n² - 1) is k times the nominal, a ring is k times that of k times the momentum.
"""

import math

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Floats, Ints, Status
from ringserve.detectors.rich1.constants import Numbers, constants_in
from ringserve.detectors.rich1.geometry import Optics
from ringserve.jit.kernels import exact_kernel


@exact_kernel
def undo_drift(
    nominal: Optics,
    used: Numbers,
    status: Ints,
    given: Floats,
    hit_counts: Ints,
    stated: Floats,
    track_counts: Ints,
) -> tuple[Floats, Floats, NDArray[np.bool_], Floats]:
    """Return the fields of `Nominal`, given the constants that each event ``used``."""
    hits, tracks = np.empty(given.shape, np.float32), np.empty(stated.shape, np.float32)
    mismatched, light = np.empty(len(stated), np.bool_), np.empty(len(stated), np.float32)
    before, after = given.reshape(-1), hits.reshape(-1)
    half_width, half_height = np.float32(nominal.half_width), np.float32(nominal.half_height)
    first_hit = first = 0
    for event in range(len(used)):
        constants = constants_in(used[event])
        tan2 = (constants.refractive_index**2 - 1) / (nominal.refractive_index**2 - 1)
        shrink = np.float32(1 / math.sqrt(tan2))
        for hit in range(first_hit, first_hit + hit_counts[event]):
            x, y = before[np.uint64(2 * hit)], before[np.uint64(2 * hit + 1)]
            # A hit off the plane must not be brought onto it.
            after[np.uint64(2 * hit)] = x * shrink if abs(x) <= half_width else x
            after[np.uint64(2 * hit + 1)] = y * shrink if abs(y) <= half_height else y
        for row in range(first, first + track_counts[event]):
            tracks[row, 0] = np.float32(stated[row, 0] + constants.shift_x) * shrink
            tracks[row, 1] = np.float32(stated[row, 1] + constants.shift_y) * shrink
            tracks[row, 2] = stated[row, 2] * (np.float32(1) / shrink)
            mismatched[row] = status[row] == Status.MISMATCHED_LIGHT.value
            light[row] = tan2 * constants.light
        first_hit, first = first_hit + hit_counts[event], first + track_counts[event]
    return hits, tracks, mismatched, light
