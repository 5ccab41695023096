"""How much work a sample will be, judged from its wires before it is queued."""

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Floats, Ints
from ringserve.detectors.meg2.first_stage import MAX_SURVIVORS
from ringserve.jit.kernels import kernel

PASSED = 0.18
"""The share of evenly spread hits that a first stage passes."""
_PATCH_WIRES = 16


@kernel
def expected_work(
    wires_per_layer: int, live_wires: int, hits: Floats, hit_counts: Ints
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """For each sample, how many hits will pass the first stage, and how many pairs are neighbours.

    Hits that crowd into a few patches of the chamber support each other, and so most of them pass.
    A patch is a run of wires in one view.
    """
    passed, pairs = np.empty(len(hit_counts)), np.empty(len(hit_counts))
    patches = np.empty((wires_per_layer // _PATCH_WIRES + 1, 2), np.int64)
    live_patches, first = 2 * live_wires / _PATCH_WIRES, 0
    for sample, count in enumerate(hit_counts):
        patches[:] = 0
        shared = 0
        for hit in range(first, first + count):
            layer = int((hits[hit, 0] + 0.5) / wires_per_layer)
            patch = (int(hits[hit, 0]) - layer * wires_per_layer) // _PATCH_WIRES
            shared += 2 * patches[patch, layer & 1]
            patches[patch, layer & 1] += 1
        first += count
        together = shared / max(count * count, 1)
        crowding = max(together * live_patches, 1.0)
        passed[sample] = min(min(PASSED * crowding**2, 1.0) * count, MAX_SURVIVORS)
        pairs[sample] = together * passed[sample] ** 2
    return passed, pairs
