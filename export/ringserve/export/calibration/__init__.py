"""What a model's ``calibrate`` module gives to ``ringserve calibrate``.

That module has a ``Settings`` dataclass, ``NEEDS_TRUTH``, which says whether the events must be
labelled, and ``calibrate(settings, pipeline, events) -> Calibration``.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Arrays
from ringserve.runtime import Manifest

Numbers = NDArray[np.float64]


@dataclass(frozen=True)
class Constant:
    """One fitted number, with its standard error and what the bundle had before."""

    name: str
    value: float
    error: float
    before: float
    unit: str = ""
    per_event: Numbers | None = None
    """Each event's own estimate, or NaN, from which the report draws the trend by run."""


@dataclass(frozen=True)
class Residuals:
    """A histogram of measured minus expected, with the old constants and with the new."""

    label: str
    """The axis title, with its unit."""
    edges: Numbers
    before: Numbers
    after: Numbers


@dataclass(frozen=True)
class SensorMap:
    """The efficiency of each cell of the sensor plane as [x, y], with NaN where it is unknown."""

    x_edges: Numbers
    y_edges: Numbers
    efficiency: Numbers


@dataclass(frozen=True)
class Calibration:
    """The next version of a bundle, and the evidence for it."""

    manifest: Manifest
    """The old one with new ``detector`` and ``settings``."""
    constants: tuple[Constant, ...]
    files: Mapping[str, bytes] = field(default_factory=dict)
    """Files to add or replace. All others, and so the weights, are copied."""
    reference: Arrays | None = None
    """Reference events for the new version, if the old ones no longer suit it."""
    residuals: tuple[Residuals, ...] = ()
    sensor_map: SensorMap | None = None
