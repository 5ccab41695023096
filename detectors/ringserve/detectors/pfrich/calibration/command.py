"""Fit a pfRICH bundle's index, shift, light, start time and sensor map to unlabelled events."""

import io
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from ringserve.batch import UNLIMITED, Arrays, UsageError, setting
from ringserve.detectors.pfrich import sensor_map
from ringserve.detectors.pfrich.calibration.alignment import SCAN_STEPS, Estimate, refine, scan
from ringserve.detectors.pfrich.calibration.efficiency import fit_map
from ringserve.detectors.pfrich.calibration.photon_counts import (
    RESIDUAL_BINS,
    RESIDUAL_REACH,
    PhotonCounts,
    count_photons,
)
from ringserve.detectors.pfrich.calibration.sample import Sample
from ringserve.detectors.pfrich.conditions import LIGHT, START_TIME
from ringserve.detectors.pfrich.geometry import LIGHT_SPEED, Detector, Doubles, saturation
from ringserve.detectors.pfrich.hits import T
from ringserve.detectors.pfrich.mismatch import BRIGHT_PHOTONS, RING_LOG_LIKELIHOOD
from ringserve.detectors.pfrich.pipeline import RingPipeline
from ringserve.detectors.pfrich.reconstruction import EXPECTED, LOG_LIKELIHOOD, Reconstruction
from ringserve.detectors.pfrich.reference import reference_events
from ringserve.detectors.pfrich.safeguards import Safeguards
from ringserve.export.calibration import Calibration, Constant, Residuals, SensorMap
from ringserve.export.writer import plain
from ringserve.runtime import Pipeline

NEEDS_TRUTH = False
MIN_RINGS = 50
MIN_RING_SHARE = 0.2
Fitted = Literal["refractive_index", "shift_x", "shift_y", "light", "start_time", "sensor_map"]


@dataclass(frozen=True)
class Settings:
    """What is fitted, and what the new version turns on."""

    hold: tuple[Fitted, ...] = setting((), "What stays as the bundle has it", common=True)
    safeguards: Safeguards = field(default_factory=Safeguards)


def calibrate(settings: Settings, pipeline: Pipeline, events: Arrays) -> Calibration:
    """Return the next version of the pipeline's bundle."""
    assert isinstance(pipeline, RingPipeline)
    if not (limits := pipeline.signature.conditions):
        raise UsageError(
            f"{pipeline.bundle.name} classifies on track columns that its caller computes, which "
            "new constants would not reach; calibrate pfrich_likelihood to measure them"
        )
    batch = pipeline.admit({name: events[name] for name in pipeline.signature.arrays}, UNLIMITED)
    method = pipeline.method._replace(fits_start_time=True, flags_mismatch=False)
    old, detector = Sample(method, pipeline.efficiency, batch), pipeline.detector
    before = np.array([getattr(detector, limit.name, 1.0) for limit in limits], np.float64)
    free = [column for column, limit in enumerate(limits) if limit.name not in settings.hold]
    aligned = [column for column in free if column in SCAN_STEPS]

    sample, constants, measured_map = old, before.copy(), None
    if not (len(batch.arrays["hits"]) and len(batch.arrays["tracks"])):
        raise UsageError("these events have no hits or no tracks, so there is nothing to fit")
    if START_TIME in free:
        constants[START_TIME] = _rough_start_time(sample, detector)
    constants = scan(sample, constants, aligned, limits)
    _require_rings(sample.under(constants))
    # The yield and the map bear a little on the index, and the index on them.
    for _ in range(2):
        constants, estimates = refine(sample, constants, aligned)
        found = sample.under(constants)
        counts = count_photons(sample, constants, found)
        if "sensor_map" not in settings.hold:
            measured_map = fit_map(method.optics, counts)
            sample = replace(sample, efficiency=sensor_map.usable(measured_map))
        if LIGHT in free:
            constants[LIGHT], estimates[LIGHT] = _light(sample, constants, counts)
        if START_TIME in free:
            constants[START_TIME], estimates[START_TIME] = _start_time(found.start_times)
    for column in free:
        if not (limit := limits[column]).low <= constants[column] <= limit.high:
            raise UsageError(
                f"{limit.name} comes out as {constants[column]:.6g}, and this model can follow "
                f"it from {limit.low:g} to {limit.high:g}; check the file's units, or write a "
                "model for this detector with `train` or `export`"
            )

    calibrated = _with_constants(detector, constants)
    changes = {"safeguards": plain(settings.safeguards), "trained_index": method.trained_index}
    manifest = pipeline.bundle.manifest
    edges, file = sensor_map.cell_edges(method.optics), io.BytesIO()
    if measured_map is not None:
        np.save(file, measured_map)
    return Calibration(
        replace(manifest, detector=plain(calibrated), settings=manifest.settings | changes),
        tuple(
            Constant(limits[at].name, constants[at], error, before[at], limits[at].unit, per_event)
            for at, (error, per_event) in sorted(estimates.items())
        ),
        files={} if measured_map is None else {sensor_map.FILE: file.getvalue()},
        reference=None if calibrated == detector else reference_events(calibrated),
        residuals=_residuals((old, before), (sample, constants)),
        sensor_map=None if measured_map is None else SensorMap(edges, edges, measured_map),
    )


def _rough_start_time(sample: Sample, detector: Detector) -> float:
    """Bring the hits into the time gate, if most lie outside it."""
    depth = detector.aerogel_distance + detector.aerogel_thickness + detector.gap
    time = float(np.median(sample.batch.arrays["hits"][:, T])) - depth / LIGHT_SPEED
    return time if abs(time - detector.start_time) > detector.time_gate / 2 else detector.start_time


def _require_rings(found: Reconstruction) -> None:
    clear = found.rings[:, LOG_LIKELIHOOD].max(axis=1) > RING_LOG_LIKELIHOOD
    bright = found.rings[:, EXPECTED].min(axis=1) >= BRIGHT_PHOTONS
    if clear.sum() < MIN_RINGS or (clear & bright).sum() < MIN_RING_SHARE * bright.sum():
        raise UsageError(
            f"only {clear.sum():,} of {len(clear):,} tracks have a clear ring, whatever the "
            f"constants. Calibration needs {MIN_RINGS}, and a ring for {MIN_RING_SHARE:.0%} of the "
            "fast tracks; give more events, or check the units and the order of the columns"
        )


def _light(sample: Sample, constants: Doubles, counts: PhotonCounts) -> tuple[float, Estimate]:
    expected = (counts.expected * (sample.efficiency if sample.efficiency.size else 1)).sum()
    light = float(constants[LIGHT] * counts.seen.sum() / expected)
    own = counts.event_ratios * light / np.nanmean(counts.event_ratios)
    return light, Estimate(light / np.sqrt(counts.seen.sum()), own)


def _start_time(times: Doubles) -> tuple[float, Estimate]:
    """Return the events' median, whose error is 1.25 sigma / sqrt(N), with sigma from quartiles."""
    low, median, high = np.nanquantile(times, [0.25, 0.5, 0.75])
    error = 1.253 * (high - low) / 1.349 / np.sqrt(np.isfinite(times).sum())
    return float(median), Estimate(float(error), times)


def _with_constants(detector: Detector, constants: Doubles) -> Detector:
    index, shift_x, shift_y, light, start_time = constants.tolist()
    gain = light * (saturation(index) / saturation(float(detector.refractive_index)))
    return replace(
        detector,
        refractive_index=index,
        max_yield=detector.max_yield * gain,
        shift_x=shift_x,
        shift_y=shift_y,
        start_time=start_time,
    )


def _residuals(*states: tuple[Sample, Doubles]) -> tuple[Residuals, ...]:
    angles, delays = [], []
    for sample, constants in states:
        found = sample.under(constants)
        angles.append(count_photons(sample, constants, found).residuals)
        delays.append(found.start_times[np.isfinite(found.start_times)] - constants[START_TIME])
    angle_edges = 1e3 * np.linspace(-RESIDUAL_REACH, RESIDUAL_REACH, RESIDUAL_BINS + 1)
    low, high = np.quantile(np.concatenate(delays), [0.005, 0.995])
    time_edges = np.linspace(low - 0.1, high + 0.1, RESIDUAL_BINS + 1)
    times = (np.histogram(each, time_edges)[0].astype(np.float64) for each in delays)
    return (
        Residuals("Photon's angle minus its likeliest species' (mrad)", angle_edges, *angles),
        Residuals("Event's start time minus the bundle's (ns)", time_edges, *times),
    )
