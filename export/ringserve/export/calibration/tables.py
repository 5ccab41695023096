"""A calibration in words and numbers."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ringserve.analysis.report.tables import TextTable, bin_name
from ringserve.export.calibration import Calibration
from ringserve.export.calibration.drift import Drift

DEAD_BELOW = 0.5


def constants(calibration: Calibration) -> TextTable:
    rows = [
        [
            each.name,
            each.unit,
            _rounded(each.before, each.error),
            _with_error(each.value, each.error),
        ]
        for each in calibration.constants
    ]
    return TextTable("Constants", ["constant", "unit", "before", "fitted"], rows, labels=2)


def remarks(calibration: Calibration, drifts: Sequence[Drift]) -> Iterator[str]:
    if calibration.sensor_map is not None:
        known = (cells := calibration.sensor_map.efficiency)[np.isfinite(cells)]
        yield (
            f"Sensor map: {known.size:,} of {cells.size:,} cells are measured, and "
            f"{np.sum(known < DEAD_BELOW):,} of those are less than {DEAD_BELOW:.0%} efficient."
        )
    for drift in drifts:
        if extremes := drift.extremes():
            low, high = (_point(drift, index) for index in extremes)
            yield (
                f"{drift.constant.name} is not steady: it is {low}, and {high}. "
                "One version holds one value, so calibrate such periods apart."
            )


def _point(drift: Drift, index: int) -> str:
    place = bin_name(drift.binning.lowest[index], drift.binning.highest[index])
    return f"{_with_error(drift.mean[index], drift.error[index])} in {drift.variable} {place}"


def _with_error(value: float, error: float) -> str:
    text = _rounded(value, error)
    return f"{text} +- {_rounded(error, error)}" if 0 < error < math.inf else text


def _rounded(value: float, error: float) -> str:
    """To the second significant digit of ``error``."""
    if not math.isfinite(value):
        return "-"
    if not 0 < error < math.inf:
        return f"{value:.6g}"
    return f"{value:z.{max(0, 1 - math.floor(math.log10(error)))}f}"
