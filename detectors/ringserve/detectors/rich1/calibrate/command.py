"""Fit a RICH1's constants and sensor map to unlabelled events, for the next version of a bundle."""

import io
from dataclasses import dataclass, replace

import numpy as np

from ringserve.batch import Arrays, Batch, UsageError, setting
from ringserve.detectors.rich1.calibrate.constants import find_start, fit_constants
from ringserve.detectors.rich1.calibrate.photons import identified_rings, residuals
from ringserve.detectors.rich1.calibrate.sensor_map import measure_map
from ringserve.detectors.rich1.calibration import Calibrator, Fitter
from ringserve.detectors.rich1.constants import Constants
from ringserve.detectors.rich1.sensors import MAP_FILE, NO_MAP
from ringserve.detectors.rich1.signature import batch_of
from ringserve.export.calibration import Calibration, Constant, SensorMap
from ringserve.export.writer import plain
from ringserve.runtime import Pipeline

NEEDS_TRUTH = False

_UNITS = ("", "mm", "mm", "mm", "", "mm")
_MOST_CELLS = 1000


@dataclass(frozen=True)
class Settings:
    """How to calibrate a RICH1 model."""

    cell_size: float = setting(10.0, "Side of a cell of the sensor map, in mm")

    def __post_init__(self) -> None:
        if not 0 < self.cell_size < np.inf:
            raise UsageError(f"cell_size must be positive and finite, not {self.cell_size}")


def calibrate(settings: Settings, pipeline: Pipeline, events: Arrays) -> Calibration:
    """Fit the constants, then the map, and the constants again with the map."""
    old, batch = Calibrator(pipeline.bundle), batch_of(events)
    detector = old.detector
    halves = detector.half_width, detector.half_height
    if 2 * max(halves) / settings.cell_size > _MOST_CELLS:
        raise UsageError(f"cell_size must be at least {2 * max(halves) / _MOST_CELLS:g} mm")
    x, y = (np.linspace(-h, h, max(round(2 * h / settings.cell_size), 1) + 1) for h in halves)

    corrections = replace(old.corrections, self_calibration=True, flag_mismatch=True)
    fitter, errors = fit_constants(find_start(Fitter(detector, corrections), batch), batch)
    # Rings on dead sensors are identified better once there is a map, so it is made twice.
    for _ in range(2):
        rings = identified_rings(fitter, batch)
        measured = measure_map(fitter, batch, rings, (len(x) - 1, len(y) - 1))
        efficiency = NO_MAP if measured.uniform else measured.efficiency
        fitter, errors = fit_constants(Fitter(detector, fitter.corrections, efficiency), batch)
        if measured.uniform:
            break

    files = {}
    if efficiency.size or old.efficiency.size:
        np.save(stream := io.BytesIO(), efficiency)
        files[MAP_FILE] = stream.getvalue()
    manifest = pipeline.bundle.manifest
    return Calibration(
        replace(manifest, settings=manifest.settings | {"calibration": plain(fitter.corrections)}),
        _reported(fitter, errors, old.constants, batch),
        files,
        residuals=(residuals(old, fitter, batch, rings),),
        sensor_map=SensorMap(x, y, np.where(measured.known, measured.efficiency, np.nan)),
    )


def _reported(
    fitter: Fitter, errors: Constants, before: Constants, batch: Batch
) -> tuple[Constant, ...]:
    found = fitter.describe(fitter.method(0), batch)
    per_event = np.full((len(Constants._fields), batch.events), np.nan)
    per_event[:, found.calibrated] = found.fitted
    columns = Constants._fields, fitter.constants, errors, before, _UNITS, per_event
    return tuple(Constant(*fields) for fields in zip(*columns, strict=True))
