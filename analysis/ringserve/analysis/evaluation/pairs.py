"""The figures of particle identification for one pair of species."""

from dataclasses import dataclass, replace

import numpy as np

from ringserve.analysis import merit
from ringserve.analysis.evaluation.criteria import Criteria
from ringserve.analysis.evaluation.rates import Rate
from ringserve.analysis.evaluation.sample import Sample
from ringserve.analysis.evaluation.scores import Calibration, Curve, Distribution, Scores, bin_of
from ringserve.analysis.evaluation.trends import Trend, trends
from ringserve.analysis.merit import Floats, Integers

USUAL_EFFICIENCY = 0.99


@dataclass(frozen=True)
class Scan:
    """A pair's figures in the momentum bins between ``edges``."""

    edges: Floats
    efficiency_at_cut: Rate
    misid_at_cut: Rate
    efficiency_at_misid: Rate
    """With the cut set in each bin, as is the next."""
    misid_at_efficiency: Rate
    separation_power: Floats
    separation_error: Floats


@dataclass(frozen=True)
class Pair:
    """How well cuts on log(P(keep) / P(reject)) do over all the bins of ``scan``."""

    keep: str
    reject: str
    efficiency_at_cut: Rate
    """At DLL > the criteria's ``dll_cut``, as are the next and ``against``."""
    misid_at_cut: Rate
    efficiency: Rate
    """At the criteria's ``misid``, with the one cut DLL >= ``cut``."""
    cut: float
    efficiency_cut_error: float
    """What the uncertainty of that cut adds to the error of ``efficiency``."""
    separation_power: float
    separation_error: float
    roc: Curve
    calibration: Calibration
    tail_calibration: Calibration
    distribution: Distribution
    scan: Scan | None
    """None for a model whose rows have no momentum."""
    against: dict[str, Trend]


def judge_pair(
    names: tuple[str, str], scores: Scores, sample: Sample, edges: Floats | None, criteria: Criteria
) -> Pair:
    """``sample`` and ``scores`` have the same rows: the two species', between the ``edges``."""
    bins, scan = np.zeros(len(sample.truth), np.int64), None
    if edges is not None and sample.momenta is not None:
        bins = bin_of(sample.momenta, edges)
        scan = _scan(scores, bins, edges, criteria)
    passed = scores.log_odds > criteria.dll_cut
    cut, efficiency, cut_error = scores.at_background(criteria.misid)
    balanced = _with_equal_priors(scores, bins)
    return Pair(
        *names,
        *scores.rates(passed),
        efficiency,
        cut,
        cut_error,
        *scores.separation(),
        scores.curve(),
        balanced.calibration(),
        balanced.tail_calibration(),
        scores.distribution(),
        scan,
        trends(scores, passed, sample.variables),
    )


def _with_equal_priors(scores: Scores, bins: Integers) -> Scores:
    """The probabilities assume equal priors, so each momentum bin is weighted to have them."""
    cells = 2 * bins + scores.is_signal
    sums = np.bincount(cells, scores.weights, 2 * bins.max(initial=0) + 2).reshape(-1, 2)
    factors = merit.fraction(sums.min(axis=1, keepdims=True).clip(0), sums)
    return replace(scores, weights=scores.weights * np.nan_to_num(factors).ravel()[cells])


def _scan(scores: Scores, bins: Integers, edges: Floats, criteria: Criteria) -> Scan:
    count, efficiency = len(edges) - 1, criteria.efficiency or USUAL_EFFICIENCY
    kept, leaked, separations = [], [], []
    for index in range(count):
        inside = scores[bins == index]
        kept.append(inside.at_background(criteria.misid)[1])
        leaked.append(inside.at_signal(efficiency)[1])
        separations.append(inside.separation())
    power, error = np.array(separations).T
    fixed = scores.rates_in_bins(scores.log_odds > criteria.dll_cut, bins, count)
    return Scan(edges, *fixed, Rate.stack(kept), Rate.stack(leaked), power, error)
