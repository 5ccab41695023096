"""Weighted fractions with their errors."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringserve.analysis import merit
from ringserve.analysis.merit import Floats, Integers

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Rate:
    """A fraction, or one for each bin, with its one-sigma interval.

    ``total`` is the effective count behind it, which without weights is the number of rows.
    """

    value: Floats
    low: Floats
    high: Floats
    total: Floats

    @classmethod
    def in_bins(
        cls, passed: NDArray[Any], weights: Floats, events: Integers, bins: Integers, count: int
    ) -> "Rate":
        """``passed`` is each row's share in the numerator, and ``bins`` its bin below ``count``.

        The rows of one event fare alike, so the variance takes events as what is independent.
        """

        def sums(values: Floats, places: Integers = bins) -> Floats:
            return np.bincount(places, values, count).astype(np.float64)

        whole = sums(weights)
        value = merit.fraction(sums(weights * passed), whole)
        total = np.where(whole > 0, merit.fraction(whole**2, sums(weights**2)), 0)
        cells, cell = np.unique(events * count + bins, return_inverse=True)
        pulls = np.bincount(cell, weights * (passed - value[bins]), len(cells))
        variance = merit.fraction(sums(np.square(pulls), cells % count), whole**2)
        return cls(value, *merit.binomial_interval(value * total, total, variance), total)

    @classmethod
    def among(cls, passed: Mask, weights: Floats, events: Integers) -> "Rate":
        return cls.in_bins(passed, weights, events, np.zeros_like(events), 1)[0]

    @classmethod
    def stack(cls, rates: Sequence["Rate"]) -> "Rate":
        return cls(*(np.array(each) for each in zip(*map(astuple, rates), strict=True)))

    def __getitem__(self, index: Any) -> "Rate":
        return Rate(self.value[index], self.low[index], self.high[index], self.total[index])

    @property
    def error(self) -> Floats:
        return (self.high - self.low) / 2

    @property
    def complement(self) -> "Rate":
        return Rate(1 - self.value, 1 - self.high, 1 - self.low, self.total)
