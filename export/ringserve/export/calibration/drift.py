"""How each event's own estimate of a constant moves through a sample."""

from dataclasses import dataclass

import numpy as np

from ringserve.analysis.evaluation.trends import Binning
from ringserve.analysis.merit import fraction
from ringserve.export.calibration import Constant, Numbers

# With fewer events, a bin's own spread says too little about the error of its mean.
_LEAST_EVENTS = 10
_SIGMAS = 5.0


@dataclass(frozen=True)
class Drift:
    """The mean of the events' estimates in each bin of ``variable``, with its standard error."""

    constant: Constant
    variable: str
    binning: Binning
    events: Numbers
    mean: Numbers
    error: Numbers

    @classmethod
    def of(cls, constant: Constant, variable: str, binning: Binning) -> "Drift | None":
        """None for a constant that single events cannot estimate."""
        if constant.per_event is None:
            return None
        known = np.isfinite(constant.per_event) & (binning.bins >= 0)
        if not known.any():
            return None
        values, bins, count = constant.per_event[known], binning.bins[known], len(binning.lowest)
        events = np.bincount(bins, minlength=count).astype(np.float64)
        mean = fraction(np.bincount(bins, values, count), events)
        squares = np.bincount(bins, np.square(values - mean[bins]), count)
        error = np.sqrt(fraction(squares, events * (events - 1)))
        return cls(constant, variable, binning, events, mean, error)

    def extremes(self) -> tuple[int, int] | None:
        """The lowest and the highest bin, if they lie further apart than chance would put them."""
        bins = np.flatnonzero(self.events >= _LEAST_EVENTS)
        if len(bins) < 2:
            return None
        # A bin whose few events happen to agree is no surer than the spread of all the bins allows.
        events, variance = self.events[bins], np.square(self.error[bins])
        usual = np.average(variance * events, weights=events) / events
        reach = _SIGMAS * np.sqrt(np.maximum(variance, usual) / 2)
        tops, bottoms = self.mean[bins] + reach, self.mean[bins] - reach
        low, high = int(bins[tops.argmin()]), int(bins[bottoms.argmax()])
        return (low, high) if tops.min() < bottoms.max() else None
