"""How much work a sample will be, judged from its wires before it is queued."""

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Floats, Ints
from ringserve.detectors.meg2.first_stage import MAX_SURVIVORS
from ringserve.jit.kernels import kernel

PASSED = 0.18
"""The share of evenly spread hits that a first stage passes."""
_PATCH_WIRES = 16
# In microseconds: a hit's own features, and in each round a hit and a pair of neighbours.
_FEATURE_COST, _ROUND_COST, _PAIR_COST = 0.1, 0.1, 0.03

CostTerms = tuple[float, float, float]
"""A network's microseconds for a sample, for each of its hits and tiles, and for each pair."""


@kernel
def expected_work(wires_per_layer: int, live_wires: int, hits: Floats) -> tuple[float, float]:
    """How many of a sample's hits will pass the first stage, and how many pairs are neighbours.

    Hits that crowd into a few patches of the chamber support each other, and so most of them pass.
    A patch is a run of wires in one view.
    """
    patches, shared = np.zeros((wires_per_layer // _PATCH_WIRES + 1, 2), np.int64), 0
    for hit in range(len(hits)):
        layer = int((hits[hit, 0] + 0.5) / wires_per_layer)
        patch = (int(hits[hit, 0]) - layer * wires_per_layer) // _PATCH_WIRES
        shared += 2 * patches[patch, layer & 1]
        patches[patch, layer & 1] += 1
    together = shared / max(len(hits) ** 2, 1)
    crowding = max(together * 2 * live_wires / _PATCH_WIRES, 1.0)
    passed = min(min(PASSED * crowding**2, 1.0) * len(hits), MAX_SURVIVORS)
    return passed, together * passed**2


@kernel
def sample_costs(
    wires: tuple[int, int], rounds: int, network: CostTerms, hits: Floats, counts: Ints, tiles: Ints
) -> NDArray[np.float64]:
    """Roughly each sample's microseconds of one core, given a layer's wires and live wires."""
    costs, first = np.empty(len(counts)), 0
    for sample, count in enumerate(counts):
        passed, pairs = float(count), 0.0
        if rounds:
            passed, pairs = expected_work(wires[0], wires[1], hits[first : first + count])
        rows = passed + tiles[sample]
        first_stage = _FEATURE_COST * count + rounds * (_ROUND_COST * count + _PAIR_COST * pairs)
        costs[sample] = first_stage + network[0] + rows * (network[1] + network[2] * rows)
        first += count
    return costs
