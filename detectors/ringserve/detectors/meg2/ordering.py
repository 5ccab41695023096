"""The hits of a cluster's time window, in an order that does not depend on how they came."""

import numpy as np

from ringserve.batch import Floats, Ints
from ringserve.detectors.meg2.features import MAX_TIME, MAX_Z, Candidates, clip
from ringserve.detectors.meg2.geometry import Chamber
from ringserve.detectors.meg2.neighbours import slot, slot_starts
from ringserve.jit.kernels import kernel

Window = tuple[float, float]
"""The times from the cluster that training saw. A hit outside them is another positron's."""

FADE_NS = 10.0


@kernel
def presence(window: Window, time: float) -> float:
    """1 within the window, fading to 0 outside it so that no rounding makes a hit vanish."""
    return min(max(1 + min(time - window[0], window[1] - time) / FADE_NS, 0.0), 1.0)


@kernel
def comes_before(hits: Floats, a: int, b: int) -> bool:
    for column in range(3):
        if hits[a, column] != hits[b, column]:
            return bool(hits[a, column] < hits[b, column])
    return False


@kernel
def in_order(
    chamber: Chamber, window: Window, hits: Floats, origin: float, rows: Ints
) -> Candidates:
    """Sort by `slot` and then by value. ``rows`` gets each candidate's place in ``hits``."""
    source = np.empty(len(hits), np.int64)
    layer, k = np.empty(len(hits), np.int64), np.empty(len(hits), np.int64)
    count = np.int64(0)
    for row in range(len(hits)):
        source[count] = row
        layer[count] = int((hits[row, 0] + 0.5) / chamber.wires_per_layer)
        k[count] = int(hits[row, 0]) - layer[count] * chamber.wires_per_layer
        count += presence(window, hits[row, 2] - origin) > 0

    starts = slot_starts(chamber, layer, k, int(count))
    filled, order = np.zeros(len(starts), np.int64), np.empty(count, np.int64)
    for i in range(count):
        own = slot(chamber, layer[i], k[i])
        place = starts[own] + filled[own]
        filled[own] += 1
        while place > starts[own] and comes_before(hits, source[i], source[order[place - 1]]):
            order[place] = order[place - 1]
            place -= 1
        order[place] = i

    ordered = Candidates(
        np.empty(count, np.int64), np.empty(count, np.int64),
        np.empty(count, np.float32), np.empty(count, np.float32), np.empty(count, np.float32),
    )  # fmt: skip
    for i in range(count):
        row = rows[i] = source[order[i]]
        ordered.layer[i], ordered.k[i] = layer[order[i]], k[order[i]]
        ordered.z[i] = clip(np.float64(hits[row, 1]), MAX_Z)
        ordered.time[i] = clip(hits[row, 2] - origin, MAX_TIME)
        ordered.belief[i] = presence(window, hits[row, 2] - origin)
    return ordered
