"""From a classifier's probabilities to the outputs that the signature promises."""

import math

import numpy as np

from ringserve.batch import Arrays, Floats, Ints
from ringserve.detectors.pfrich.features import CHERENKOV_ANGLE, GOOD, MOMENTUM, Features
from ringserve.detectors.pfrich.geometry import MASSES, inverse_beta
from ringserve.jit.kernels import kernel


def answers(features: Features, shares: Floats, species: Ints, dark_slowness: float) -> Arrays:
    """Return the outputs.

    Parameters
    ----------
    features
    shares
        The classifier's probabilities. Column i is species number ``species[i]``.
    species
    dark_slowness
        Species whose 1 / beta is above this give no light, and so share their probability equally.
    """
    probabilities, angles = _fill(features.status, features.table, shares, species, dark_slowness)
    return {"probabilities": probabilities, "cherenkov_angle": angles, "status": features.status}


@kernel
def _fill(
    status: Ints, table: Floats, shares: Floats, species: Ints, dark_slowness: float
) -> tuple[Floats, Floats]:
    probabilities = np.zeros((len(status), len(MASSES)), np.float32)
    angles, dark = np.zeros(len(status), np.float32), np.empty(len(species), np.bool_)
    for row in range(len(status)):
        if status[row] != GOOD:
            for column in range(len(MASSES)):
                probabilities[row, column] = 1 / len(MASSES)
            continue
        if not math.isnan(table[row, CHERENKOV_ANGLE]):
            angles[row] = table[row, CHERENKOV_ANGLE]
        dark_count, dark_total = 0, 0.0
        for column in range(len(species)):
            slowness = inverse_beta(np.float64(table[row, MOMENTUM]), MASSES[species[column]])
            dark[column] = slowness > dark_slowness
            if dark[column]:
                dark_count, dark_total = dark_count + 1, dark_total + shares[row, column]
        for column in range(len(species)):
            share = dark_total / dark_count if dark[column] else shares[row, column]
            probabilities[row, species[column]] = share
    return probabilities, angles
