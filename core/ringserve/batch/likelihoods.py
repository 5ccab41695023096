"""Differences of log-likelihood, in which physicists cut on particle identification."""

from collections.abc import Sequence

import numpy as np

from ringserve.batch.ragged import Floats

_REFERENCE = "pi"
_SMALLEST = np.finfo(np.float32).tiny


def dll(probabilities: Floats, classes: Sequence[str]) -> dict[str, Floats]:
    """log(P(species) / P(pi)) for each species but the pion, or nothing if it is not a class.

    Always finite: a probability of 0 counts as the smallest float32, so the range is about ±87.
    """
    if _REFERENCE not in classes:
        return {}
    logs = np.log(np.maximum(probabilities, _SMALLEST))
    pion = logs[:, classes.index(_REFERENCE)]
    return {name: logs[:, i] - pion for i, name in enumerate(classes) if name != _REFERENCE}
