"""Everything before attention, as training and serving both call it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from ringserve.batch import Arrays, Floats, Ints, read_only
from ringserve.detectors.meg2.conventions import Conventions, mean_times
from ringserve.detectors.meg2.features import (
    MAX_TIME,
    TILE_FEATURES,
    Calibration,
    calibrate,
    uncalibrated,
)
from ringserve.detectors.meg2.first_stage import FirstStage
from ringserve.detectors.meg2.geometry import Detector
from ringserve.detectors.meg2.ordering import Window
from ringserve.detectors.meg2.samples import take
from ringserve.detectors.meg2.selection import Selection, select
from ringserve.detectors.meg2.signature import HIT_TIME, SIGNATURE

Inputs = Literal["features", "raw"]
"""What a network is given: our features, or the request's own columns."""

CALIBRATION_SAMPLES = 1000


@dataclass(frozen=True)
class Selector:
    """Chooses the hits that a network sees, and describes them and the tiles."""

    detector: Detector = field(default_factory=Detector)
    window: Window = (-MAX_TIME, MAX_TIME)
    calibration: Calibration = field(default_factory=uncalibrated)
    stage: FirstStage = field(default_factory=FirstStage.absent)
    inputs: Inputs = "features"
    further_columns: tuple[str, ...] = ()
    """The caller's own hit columns, which the network gets after the others."""
    conventions: Conventions = field(default_factory=Conventions)

    @property
    def hit_features(self) -> tuple[str, ...]:
        ours = SIGNATURE.inputs[0].columns if self.inputs == "raw" else self.stage.features
        return ours + self.further_columns

    @property
    def tile_features(self) -> tuple[str, ...]:
        return SIGNATURE.inputs[1].columns if self.inputs == "raw" else TILE_FEATURES

    @cached_property
    def _constants(self) -> tuple[Any, Window, Calibration, Any, int]:
        chamber, rounds = tuple(self.detector.chamber), tuple(self.stage.packed())
        return chamber, self.window, self.calibration, rounds, len(self.stage.features)

    @classmethod
    def calibrated(cls, detector: Detector, samples: Arrays) -> "Selector":
        """One with no first stage, whose window and typical z and phi are those of ``samples``."""
        plain = cls(detector, window_of(samples))
        first = take(samples, np.arange(len(samples["hit_counts"]))[:CALIBRATION_SAMPLES])
        chosen = plain.of(first)
        return replace(plain, calibration=calibrate(chosen.features, first["label"][chosen.rows]))

    def of(self, samples: Arrays) -> Selection:
        """Select from samples as the simulation and the file readers name their arrays."""
        # Read-only like a request's, so that numba compiles once.
        names = ("hits", "hit_counts", "cluster", "cluster_counts")
        return self(*(read_only(samples[name]) for name in names))

    def __call__(
        self, hits: Floats, hit_counts: Ints, cluster: Floats, cluster_counts: Ints
    ) -> Selection:
        """Select from validated arrays, whose wires `Detector.check_wires` has accepted."""
        out = Selection(*select(self._constants, hits, hit_counts, cluster, cluster_counts))
        if self.inputs == "raw":
            given = hits[out.rows], out.counts, cluster, cluster_counts
            features, tiles = self.conventions.columns(*given)
            return out._replace(features=features, tiles=tiles)
        if self.further_columns:
            return out._replace(features=np.hstack([out.features, hits[out.rows, HIT_TIME + 1 :]]))
        return out


def window_of(samples: Arrays) -> Window:
    """The earliest and the latest time of a hit of ``samples``, from its cluster."""
    origins = mean_times(samples["cluster"], samples["cluster_counts"])
    times = samples["hits"][:, HIT_TIME] - np.repeat(origins, samples["hit_counts"])
    return float(np.floor(times.min())), float(np.ceil(times.max()))
