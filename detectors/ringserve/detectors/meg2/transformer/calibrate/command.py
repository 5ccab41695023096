"""``ringserve calibrate meg2``: the mask's thresholds, measured again on labelled samples."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ringserve.analysis.merit import effective_count, fraction
from ringserve.batch import Arrays, Floats, Ints, UsageError
from ringserve.detectors.meg2.samples import check_labels
from ringserve.detectors.meg2.signature import EFFICIENCY
from ringserve.detectors.meg2.transformer.calibrate.measure import (
    Scores,
    measure_thresholds,
    measure_z_resolution,
    with_z_levels,
)
from ringserve.detectors.meg2.transformer.pipeline import Meg2Pipeline
from ringserve.detectors.meg2.transformer.thresholds import Doubles, Thresholds
from ringserve.export.calibration import Calibration, Constant, Residuals
from ringserve.export.writer import plain

Flags = NDArray[np.bool_]

NEEDS_TRUTH = True

# At the default efficiency, 20 of these lie below the threshold.
_LEAST_SIGNAL_HITS = 1000
_MARGIN_EDGES = np.linspace(-8, 12, 81)


@dataclass(frozen=True)
class Settings:
    """There is nothing to choose."""


def calibrate(settings: Settings, pipeline: Meg2Pipeline, events: Arrays) -> Calibration:
    """The bundle with thresholds that keep each efficiency on ``events``."""
    check_labels(events)
    scores = Scores.of(pipeline, events)
    signal = effective_count(scores.weights[scores.label > 0].astype(np.float64))
    if signal < _LEAST_SIGNAL_HITS:
        raise UsageError(
            f"the samples have {signal:,.0f} signal hits, and the thresholds need "
            f"{_LEAST_SIGNAL_HITS:,}; give more samples"
        )
    old, new = pipeline.settings.thresholds, measure_thresholds(scores)
    if not new.easing:
        # These samples are too few or too alike to show how busier ones would fare.
        new = replace(new, easing=old.easing)
    sample = np.repeat(np.arange(len(events["hit_counts"])), events["hit_counts"])
    before, after = _margins(scores, old), _margins(scores, new)
    is_signal = scores.label > 0
    constants = [
        _share("signal_kept", before >= 0, after >= 0, scores.weights * is_signal, sample),
        _share("pileup_rejected", before < 0, after < 0, scores.weights * ~is_signal, sample),
    ]
    if measured := measure_z_resolution(events):
        new = with_z_levels(new, pipeline, events, measured[0])
        known = old.by_z_resolution[0].z_resolution if old.by_z_resolution else math.nan
        constants.append(Constant("z_resolution", *measured, known, "mm"))
    histograms = (
        np.histogram(margins[is_signal], _MARGIN_EDGES, weights=scores.weights[is_signal])[0]
        for margins in np.clip((before, after), *_MARGIN_EDGES[[0, -1]])
    )
    label = "Signal hits: log odds above the default threshold"
    manifest = pipeline.bundle.manifest
    return Calibration(
        replace(manifest, settings=manifest.settings | {"thresholds": plain(new)}),
        tuple(constants),
        residuals=(Residuals(label, _MARGIN_EDGES, *histograms),),
    )


def _margins(scores: Scores, thresholds: Thresholds) -> Doubles:
    """How far each hit's log odds lie above the default mask's threshold."""
    efficiency = np.full(len(scores.signal), EFFICIENCY.default, np.float32)
    both = np.clip([scores.signal, thresholds.at(efficiency, scores.sample_hits)], 1e-30, 1 - 1e-9)
    return np.asarray(np.subtract(*np.log(both / (1 - both))))


def _share(name: str, before: Flags, after: Flags, weights: Floats, sample: Ints) -> Constant:
    """A percentage of hits. Those of one sample fare alike, so its error counts samples."""
    totals, passed = np.bincount(sample, weights), np.bincount(sample, weights * after)
    share = passed.sum() / totals.sum()
    error = np.linalg.norm(passed - share * totals) / totals.sum()
    was = weights[before].sum(dtype=np.float64) / totals.sum()
    return Constant(name, 100 * share, 100 * error, 100 * was, "%", 100 * fraction(passed, totals))
