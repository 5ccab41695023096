"""The whole likelihood as one kernel, since a call from Python costs as much as half a track."""

import math
from typing import Any

import numpy as np

from ringserve.batch import Floats, Ints
from ringserve.detectors.pfrich.answers import fill_probabilities
from ringserve.detectors.pfrich.features import EMBEDDING, LOG_POSTERIOR
from ringserve.detectors.pfrich.geometry import MASSES, Doubles
from ringserve.detectors.pfrich.likelihood.overlaps import allow_for_overlaps
from ringserve.detectors.pfrich.reconstruction import Events, reconstruct_events, totals
from ringserve.jit.kernels import kernel


@kernel
def identify_events(
    fields: Any, efficiency: Doubles, events: Events, strays: float, chance: float, floor: float
) -> tuple[Floats, Floats, Ints, Doubles, tuple[int, Doubles]]:
    """Return the probabilities, angles, statuses and rings of the tracks, and the `totals`.

    `strays` and `chance` are for `allow_for_overlaps`, and `floor` for `fill_probabilities`.
    """
    # A literal width would make numba compile the reconstruction once more.
    found = reconstruct_events(fields, efficiency, events, int(np.int64(EMBEDDING)))
    status, table, _, angles, rings, start_times, clean_hits = found
    posteriors = np.empty((len(status), len(MASSES)), np.float32)
    species = np.empty(len(MASSES), np.int64)
    for column in range(len(MASSES)):
        species[column] = column
        for row in range(len(status)):
            posteriors[row, column] = math.exp(table[row, LOG_POSTERIOR + column])
    allow_for_overlaps(clean_hits, events[3], rings, strays, chance, posteriors)
    probabilities = fill_probabilities(status, table, posteriors, species, math.inf, floor)
    return probabilities, angles, status, rings, totals(clean_hits, start_times)
