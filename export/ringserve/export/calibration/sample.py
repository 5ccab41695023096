"""The events that a calibration fits, and the order in which they were taken."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ringserve.analysis.evaluation.trends import RUN, Binning
from ringserve.analysis.files import Dataset
from ringserve.batch import Arrays, concatenate
from ringserve.export.calibration import Constant, Numbers
from ringserve.export.calibration.drift import Drift


@dataclass(frozen=True)
class CalibrationSample:
    """``places`` has each event's ``variable``: its run, or else its file, or else its number."""

    events: Arrays
    variable: str
    places: Numbers

    @property
    def size(self) -> int:
        return len(self.places)

    def drifts(self, constants: Iterable[Constant]) -> list[Drift]:
        binning = Binning.of(self.variable, self.places)
        return [drift for each in constants if (drift := Drift.of(each, self.variable, binning))]


def read_sample(dataset: Dataset) -> CalibrationSample:
    """Read all of a dataset that was opened with its runs."""
    parts, runs, files = [], [], []
    numbers: dict[str, int] = {}
    for chunk in dataset.chunks():
        parts.append(chunk.arrays | chunk.validated())
        runs.append(np.full(chunk.events, np.nan) if chunk.runs is None else chunk.runs)
        files.append(np.full(chunk.events, numbers.setdefault(chunk.path, len(numbers) + 1)))
    events = concatenate(parts)
    for variable, pieces in ((RUN, runs), ("file", files)):
        places = np.concatenate(pieces).astype(np.float64)
        if len(np.unique(places[np.isfinite(places)])) > 1:
            return CalibrationSample(events, variable, places)
    return CalibrationSample(events, "event", np.arange(len(places), dtype=np.float64))
