"""Measure a pipeline's thresholds, and a chamber's z resolution, on labelled samples."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringserve.analysis.merit import effective_count, signal_score
from ringserve.batch import UNLIMITED, Arrays, Floats, Ints, concatenate
from ringserve.detectors.meg2.faults import coarsened
from ringserve.detectors.meg2.samples import in_parts, quantiles, weights_of
from ringserve.detectors.meg2.signature import EFFICIENCY, HIT_WIRE, HIT_Z
from ringserve.detectors.meg2.transformer.pipeline import Meg2Pipeline
from ringserve.detectors.meg2.transformer.thresholds import MAX_EASING, Doubles, Level, Thresholds
from ringserve.training.held_out import PILEUP_REJECTION, HeldOut

_PER_10000 = (*range(5000, 9500, 100), *range(9500, 9990, 10), 9990, 9995, 9999)
_EFFICIENCIES = np.array(_PER_10000) / 10_000
_COARSENINGS = (1.0, 1.25, 1.5, 2.0, 2.5, 3.0)
# With fewer signal hits in the busy samples, their own threshold is mostly noise.
_LEAST_BUSY_HITS = 5000
_LEAST_PAIRS = 200
# Of a normal distribution's absolute values: the median, and its relative error times sqrt(N).
_MEDIAN_IN_SIGMAS, _MEDIAN_ERROR = 0.6745, 1.17


class Scores(NamedTuple):
    """For each hit of some labelled samples."""

    signal: Doubles
    """Its probability of being signal."""
    sample_hits: Ints
    """How many hits of its sample lie in the time window."""
    label: Ints
    weights: Floats

    @classmethod
    def of(cls, pipeline: Meg2Pipeline, samples: Arrays) -> "Scores":
        return cls(**concatenate([_scored(pipeline, part) for part in in_parts(samples)]))

    def where(self, chosen: NDArray[np.bool_]) -> "Scores":
        return Scores(**{name: column[chosen] for name, column in self._asdict().items()})

    def held_out(self) -> HeldOut:
        """The judge of `columns`, and of any baseline's for the same hits."""
        return HeldOut((self.label > 0).astype(np.int64), self.weights, "hits", PILEUP_REJECTION)

    def columns(self) -> Doubles:
        """The probabilities of pileup and of signal."""
        return np.column_stack([1 - self.signal, self.signal])

    def cuts(self) -> tuple[float, ...]:
        """The threshold for each efficiency. The last, for an efficiency of 1, keeps every hit."""
        true = self.where(self.label > 0)
        return (*quantiles(true.signal, true.weights, _EFFICIENCIES).tolist(), 0.0)


def _scored(pipeline: Meg2Pipeline, samples: Arrays) -> Arrays:
    batch = pipeline.admit({name: samples[name] for name in pipeline.signature.arrays}, UNLIMITED)
    chosen = pipeline.select(batch)
    outputs = pipeline.network.logits(chosen, batch.counts["cluster"])
    return {
        "signal": signal_score(pipeline.finish(batch, chosen, outputs)["probabilities"]),
        "sample_hits": np.repeat(chosen.in_window, samples["hit_counts"]),
        "label": samples["label"],
        "weights": weights_of(samples),
    }


def measure_thresholds(scores: Scores) -> Thresholds:
    """The thresholds that keep each share of the signal in ``scores``, in busy samples too."""
    true = scores.where(scores.label > 0)
    usual, easing = max(float(np.median(true.sample_hits)), 1.0), 0.0
    busy = true.where(true.sample_hits > max(usual, np.quantile(true.sample_hits, 2 / 3)))
    if len(busy.signal) >= _LEAST_BUSY_HITS and busy.weights.sum() > 0:
        fall = _log_odds_of_cut(true) - _log_odds_of_cut(busy)
        easing = min(max(fall / math.log(busy.sample_hits.mean() / usual), 0.0), MAX_EASING)
    most = max(int(true.sample_hits.max()), 1)
    return Thresholds((*_EFFICIENCIES.tolist(), 1.0), true.cuts(), usual, easing, most)


def with_z_levels(
    thresholds: Thresholds, pipeline: Meg2Pipeline, samples: Arrays, z_resolution: float
) -> Thresholds:
    """Add the thresholds for ``samples``, whose z is that good, and for coarser copies of them."""
    finest, levels = max(round(z_resolution), 1), []
    for coarsening in _COARSENINGS:
        worse = coarsened(samples, finest, coarsening * finest)
        levels.append(Level(coarsening * finest, Scores.of(pipeline, worse).cuts()))
    return replace(thresholds, by_z_resolution=tuple(levels))


def measure_z_resolution(samples: Arrays) -> tuple[float, float] | None:
    """The spread of a hit's z and its error, in mm, if there are enough hits to tell.

    Where one segment crosses two neighbouring wires of a layer, its z has hardly changed.
    """
    rows = np.flatnonzero(samples["label"] > 0)
    sample = np.repeat(np.arange(len(samples["hit_counts"])), samples["hit_counts"])
    keys = np.array([samples["hits"][rows, HIT_WIRE], samples["label"][rows], sample[rows]])
    order = np.lexsort(keys)
    pairs = np.flatnonzero((np.diff(keys[:, order]).T == (1, 0, 0)).all(axis=1))
    first, second = rows[order[pairs]], rows[order[pairs + 1]]
    weights = weights_of(samples)[first]
    if (count := effective_count(weights.astype(np.float64))) < _LEAST_PAIRS:
        return None
    apart = np.abs(samples["hits"][first, HIT_Z] - samples["hits"][second, HIT_Z])
    spread = float(quantiles(apart, weights, 0.5)) / _MEDIAN_IN_SIGMAS / math.sqrt(2)
    return spread, spread * _MEDIAN_ERROR / math.sqrt(count)


def _log_odds_of_cut(true: Scores) -> float:
    cut = quantiles(true.signal, true.weights, EFFICIENCY.default).clip(1e-9, 1 - 1e-9)
    return math.log(cut / (1 - cut))
