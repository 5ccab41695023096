"""The figures of a hit filter."""

from dataclasses import dataclass

import numpy as np

from ringserve.analysis import merit
from ringserve.analysis.evaluation.criteria import Criteria
from ringserve.analysis.evaluation.rates import Rate
from ringserve.analysis.evaluation.sample import Sample
from ringserve.analysis.evaluation.scores import Calibration, Curve, Distribution, Scores
from ringserve.analysis.evaluation.trends import Trend, trends
from ringserve.batch import Arrays

USUAL_EFFICIENCY = 0.98


@dataclass(frozen=True)
class Filtering:
    """``rejection`` is for the cut that keeps ``efficiency`` of this sample's signal hits.

    The ``mask`` figures and ``against`` are for the bundle's own cut, which was set without it.
    """

    efficiency: float
    rejection: Rate
    rejection_cut_error: float
    mask_efficiency: Rate
    mask_rejection: Rate
    roc: Curve
    calibration: Calibration
    tail_calibration: Calibration
    distribution: Distribution
    against: dict[str, Trend]


def judge_filter(sample: Sample, outputs: Arrays, criteria: Criteria) -> Filtering:
    efficiency = criteria.efficiency or USUAL_EFFICIENCY
    probabilities, kept = outputs["probabilities"], outputs["mask"] > 0
    pair = np.column_stack([probabilities[:, 0], merit.signal_score(probabilities)])
    log_odds = merit.log_likelihood_ratio(pair, 1, 0)
    scores = Scores(log_odds, sample.truth > 0, sample.weights, sample.events)
    _, leaked, cut_error = scores.at_signal(efficiency)
    mask_efficiency, mask_leak = scores.rates(kept)
    curve = scores.curve()
    probability_cuts = np.where(np.isinf(curve.cut), np.inf, merit.pair_score(curve.cut))
    return Filtering(
        efficiency,
        leaked.complement,
        cut_error,
        mask_efficiency,
        mask_leak.complement,
        Curve(probability_cuts, curve.signal, curve.background, curve.area),
        scores.calibration(),
        scores.tail_calibration(),
        scores.distribution(),
        trends(scores, kept, sample.variables),
    )
