"""What cuts on one score do to signal and background. Identification and filtering share it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ringserve.analysis import merit
from ringserve.analysis.evaluation.rates import Mask, Rate
from ringserve.analysis.merit import Floats, Integers

_CURVE_STEPS = np.append(0, np.union1d(np.geomspace(1e-5, 1, 101), np.linspace(0.02, 1, 50)))
_PROBABILITY_EDGES = np.linspace(0, 1, 11)
# An odd number of bins, so that the rows with no verdict, at 0, lie in the middle of one.
_TAIL_EDGES = np.linspace(-11.25, 11.25, 16)
_HISTOGRAM_EDGES = np.linspace(-30.5, 30.5, 62)


@dataclass(frozen=True)
class Curve:
    """A few hundred points of a ROC curve, and the area under the whole of it."""

    cut: Floats
    signal: Floats
    background: Floats
    area: float


@dataclass(frozen=True)
class Calibration:
    """In bins of the predicted probability of being signal, how often a row was."""

    predicted: Floats
    observed: Rate


@dataclass(frozen=True)
class Distribution:
    """The share of the signal and of the background in each bin. The end bins hold all beyond."""

    edges: Floats
    signal: Floats
    background: Floats


@dataclass(frozen=True)
class Scores:
    """Weighted rows, each with log(P(signal) / P(background)) and its truth."""

    log_odds: Floats
    is_signal: Mask
    weights: Floats
    events: Integers

    def __getitem__(self, rows: Mask | NDArray[np.intp]) -> "Scores":
        return Scores(
            self.log_odds[rows], self.is_signal[rows], self.weights[rows], self.events[rows]
        )

    @cached_property
    def roc(self) -> merit.Roc:
        return merit.roc_between(self.log_odds, self.is_signal, ~self.is_signal, self.weights)

    def rates(self, passed: Mask) -> tuple[Rate, Rate]:
        """The fractions of the signal and of the background that passed."""
        signal, background = self.is_signal, ~self.is_signal
        return (
            Rate.among(passed[signal], self.weights[signal], self.events[signal]),
            Rate.among(passed[background], self.weights[background], self.events[background]),
        )

    def rates_in_bins(self, passed: Mask, bins: Integers, count: int) -> tuple[Rate, Rate]:
        """`rates` in each bin. A row of bin -1 is left out."""
        signal, background = (
            Rate.in_bins(passed[rows], self.weights[rows], self.events[rows], bins[rows], count)
            for rows in (self.is_signal & (bins >= 0), ~self.is_signal & (bins >= 0))
        )
        return signal, background

    def at_background(self, share: float) -> tuple[float, Rate, float]:
        """The cut that passes ``share`` of the background, and the signal that it keeps.

        The last is how far that moves when the cut is off by the background's own error.
        """
        cut = merit.at_background(self.roc, share).cut
        signal, background = self._rates_from(cut)
        moved = np.clip(share + background.error * np.array([-1, 1]), 0, 1)
        low, high = (merit.at_background(self.roc, each).signal for each in moved)
        return cut, signal, abs(high - low) / 2

    def at_signal(self, share: float) -> tuple[float, Rate, float]:
        """As `at_background`, with the two exchanged."""
        cut = merit.at_signal(self.roc, share).cut
        signal, background = self._rates_from(cut)
        moved = np.clip(share + signal.error * np.array([-1, 1]), 0, 1)
        low, high = (merit.at_signal(self.roc, each).background for each in moved)
        return cut, background, abs(high - low) / 2

    def _rates_from(self, cut: float) -> tuple[Rate, Rate]:
        return self.rates(np.where(np.isnan(cut), np.nan, self.log_odds >= cut))

    def separation(self) -> tuple[float, float]:
        signal, background = self[self.is_signal], self[~self.is_signal]
        return merit.separation_of(
            signal.log_odds, background.log_odds, signal.weights, background.weights
        )

    def curve(self) -> Curve:
        """The points that shape the ROC curve where either error is small."""
        cut, signal, background = self.roc
        rows = np.union1d(
            np.searchsorted(np.maximum.accumulate(background), _CURVE_STEPS, side="right") - 1,
            np.searchsorted(np.maximum.accumulate(signal), 1 - _CURVE_STEPS),
        )
        rows = np.unique(rows.clip(0, len(cut) - 1))
        area = merit.area_under(self.roc) if len(cut) > 1 else np.nan
        return Curve(cut[rows], signal[rows], background[rows], area)

    def distribution(self) -> Distribution:
        bins = bin_of(self.log_odds, _HISTOGRAM_EDGES)
        signal, background = (
            np.bincount(bins[rows], self.weights[rows], len(_HISTOGRAM_EDGES) - 1)
            for rows in (self.is_signal, ~self.is_signal)
        )
        fractions = (merit.fraction(each, each.sum()) for each in (signal, background))
        return Distribution(_HISTOGRAM_EDGES, *fractions)

    def calibration(self) -> Calibration:
        bins = bin_of(merit.pair_score(self.log_odds), _PROBABILITY_EDGES)
        return self._calibration(bins, len(_PROBABILITY_EDGES) - 1)

    def tail_calibration(self) -> Calibration:
        """In even bins of the log-odds, which tell one in a hundred from one in ten thousand."""
        inside = self[np.abs(self.log_odds) < _TAIL_EDGES[-1]]
        return inside._calibration(bin_of(inside.log_odds, _TAIL_EDGES), len(_TAIL_EDGES) - 1)

    def _calibration(self, bins: Integers, count: int) -> Calibration:
        sums = (
            np.bincount(bins, self.weights * each, count)
            for each in (merit.pair_score(self.log_odds), 1)
        )
        observed = Rate.in_bins(self.is_signal, self.weights, self.events, bins, count)
        return Calibration(merit.fraction(*sums), observed)


def bin_of(values: Floats, edges: Floats) -> Integers:
    """Each value's bin, with those beyond the edges in the first and the last."""
    return np.searchsorted(edges[1:-1], values, side="right").astype(np.int64)
