"""Figures of merit for particle identification and hit filtering.

A selection is always one that a user could apply: `score >= cut`. Equal scores pass or fail
together, and nothing is interpolated between cuts. A figure with no rows behind it is NaN.
Weights may be negative, as sWeights are, and a weighted fraction may then leave 0 to 1.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

PDG_CODES = {"e": 11, "mu": 13, "pi": 211, "K": 321, "p": 2212, "d": 1000010020}
UNLABELLED = -1

_SMALLEST_PROBABILITY = float(np.finfo(np.float32).smallest_subnormal)


class Roc(NamedTuple):
    """The fractions that `score >= cut` keeps, from the tightest cut (none) to the loosest."""

    cut: Floats
    signal: Floats
    background: Floats


class WorkingPoint(NamedTuple):
    """One cut, and the fractions of signal and background at or above it."""

    cut: float
    signal: float
    background: float


def species_index(pdg: ArrayLike, species: Sequence[str]) -> Integers:
    """Give each signed PDG code its position in `species`; 0 and other codes get `UNLABELLED`."""
    codes = np.abs(np.asarray(pdg, dtype=np.int64))
    index = np.full(codes.shape, UNLABELLED, dtype=np.int64)
    for position, name in enumerate(species):
        index[codes == PDG_CODES[name]] = position
    return index


def true_classes(events: Mapping[str, NDArray[Any]], classes: Sequence[str]) -> Integers:
    """Return each row's true position in `classes`, from the events' `pdg` or `label`."""
    if "pdg" in events:
        return species_index(events["pdg"], classes)
    return events["label"].astype(np.int64)


def log_likelihood_ratio(probabilities: ArrayLike, signal: int, background: int) -> Floats:
    """Return log(P(signal) / P(background)) for two columns, finite even where one is zero."""
    pair = np.asarray(probabilities)[:, [signal, background]].astype(np.float64)
    logs = np.log(np.maximum(pair, _SMALLEST_PROBABILITY))
    return np.asarray(logs[:, 0] - logs[:, 1])


def pair_score(ratio: Floats) -> Floats:
    """Turn a log-likelihood ratio into P(signal) / (P(signal) + P(background))."""
    return np.asarray(0.5 * (1 + np.tanh(0.5 * ratio)))


def weights_or_ones(weights: ArrayLike | None, rows: int) -> Floats:
    """Return `weights` as float64, or 1 for each row where there are none."""
    return np.ones(rows) if weights is None else np.asarray(weights, dtype=np.float64)


def effective_count(weights: Floats) -> float:
    """Return (sum w)^2 / sum w^2: as many unweighted rows would give the same relative error."""
    total = weights.sum()
    return float(total**2 / np.square(weights).sum()) if total > 0 else 0.0


def roc(
    signal: ArrayLike,
    background: ArrayLike,
    signal_weights: ArrayLike | None = None,
    background_weights: ArrayLike | None = None,
) -> Roc:
    """Scan every distinct cut on the scores of the signal and background rows."""
    cut = np.append(np.inf, np.union1d(signal, background)[::-1])
    return Roc(cut, _kept(signal, signal_weights, cut), _kept(background, background_weights, cut))


def _kept(scores: ArrayLike, weights: ArrayLike | None, cut: Floats) -> Floats:
    scores = np.asarray(scores)
    order = np.argsort(scores)
    above = np.append(0, np.cumsum(weights_or_ones(weights, len(scores))[order[::-1]]))
    return fraction(above[len(scores) - np.searchsorted(scores[order], cut)], above[-1])


def roc_between(
    score: Floats,
    signal: NDArray[np.bool_],
    background: NDArray[np.bool_],
    weights: ArrayLike | None,
) -> Roc:
    """Return the `roc` of the rows that two masks choose."""
    weights = weights_or_ones(weights, len(score))
    return roc(score[signal], score[background], weights[signal], weights[background])


def area_under(curve: Roc) -> float:
    """Return the chance that a signal row scores above a background row, with ties as half."""
    return float(np.diff(curve.background) @ (curve.signal[1:] + curve.signal[:-1]) / 2)


def at_background(curve: Roc, background: float) -> WorkingPoint:
    """Loosen the cut for as long as it keeps at most the fraction `background` of that."""
    # Under negative weights a curve can turn back, so it is the first crossing that counts.
    reached = np.maximum.accumulate(curve.background)
    return _point(curve, int(np.searchsorted(reached, background, side="right")) - 1)


def at_signal(curve: Roc, signal: float) -> WorkingPoint:
    """Find the tightest cut that keeps at least the fraction `signal` of the signal."""
    return _point(curve, int(np.searchsorted(np.maximum.accumulate(curve.signal), signal)))


def _point(curve: Roc, index: int) -> WorkingPoint:
    if np.isnan(curve.signal[0]) or np.isnan(curve.background[0]):
        return WorkingPoint(np.nan, np.nan, np.nan)
    return WorkingPoint(*(float(column[index]) for column in curve))


def efficiency_at_misid(
    probabilities: ArrayLike,
    truth: ArrayLike,
    signal: int,
    background: int,
    misid: float = 0.01,
    weights: ArrayLike | None = None,
) -> float:
    """Return the fraction of one species kept by a cut on the likelihood ratio to another.

    Parameters
    ----------
    probabilities : array of shape (tracks, species)
    truth : array of shape (tracks,)
        Each track's true column, as from `species_index`.
    signal, background : int
        The columns of the species to keep and to reject.
    misid : float
        The largest fraction of `background` tracks that may pass.
    """
    ratio, truth = log_likelihood_ratio(probabilities, signal, background), np.asarray(truth)
    curve = roc_between(ratio, truth == signal, truth == background, weights)
    return at_background(curve, misid).signal


def rejection_at_efficiency(
    score: ArrayLike,
    is_signal: ArrayLike,
    efficiency: float = 0.98,
    weights: ArrayLike | None = None,
) -> float:
    """Return the fraction of background below the tightest cut that keeps `efficiency`."""
    score, is_signal = np.asarray(score), np.asarray(is_signal, dtype=bool)
    return 1 - at_signal(roc_between(score, is_signal, ~is_signal, weights), efficiency).background


def signal_score(probabilities: ArrayLike) -> Floats:
    """Return each hit's probability of being anything but pileup, which is column 0."""
    return np.asarray(np.asarray(probabilities)[:, 1:].sum(axis=1, dtype=np.float64))


def winners(probabilities: ArrayLike) -> Floats:
    """Mark each row's most probable class with 1; classes that tie share it equally."""
    probabilities = np.asarray(probabilities)
    best = probabilities == probabilities.max(axis=1, keepdims=True)
    return np.asarray(best / best.sum(axis=1, keepdims=True))


def confusion(
    probabilities: ArrayLike, truth: ArrayLike, weights: ArrayLike | None = None
) -> Floats:
    """Count labelled rows by true class (down) and winning class (across), sharing ties."""
    truth = np.asarray(truth)
    won = winners(probabilities) * weights_or_ones(weights, len(truth))[:, None]
    return np.array([won[truth == index].sum(axis=0) for index in range(won.shape[1])])


def accuracy(matrix: Floats) -> float:
    """Return the fraction of a confusion matrix on its diagonal."""
    return float(fraction(np.trace(matrix), matrix.sum()))


def balanced_accuracy(matrix: Floats) -> float:
    """Return the mean, over the classes that a confusion matrix holds, of the share called so."""
    recall = fraction(np.diag(matrix), matrix.sum(axis=1))
    return float(fraction(np.nansum(recall), np.isfinite(recall).sum()))


def precision_recall_f1(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the three figures for each class of a confusion matrix."""
    right, called, true = np.diag(matrix), matrix.sum(axis=0), matrix.sum(axis=1)
    return fraction(right, called), fraction(right, true), fraction(2 * right, called + true)


def separation_power(probabilities: ArrayLike, truth: ArrayLike, first: int, second: int) -> float:
    """Return |mean_1 - mean_2| / sqrt(var_1 + var_2) of a two-species classifier's score.

    This is equation 4.2 of arXiv:2512.14598, with the score P(first) / (P(first) + P(second)).
    The score is bounded, so the figure grows without limit as mistakes become rare: it is not
    the distance between two Gaussian peaks in Cherenkov angle.
    """
    ratio, truth = log_likelihood_ratio(probabilities, first, second), np.asarray(truth)
    return separation_of(ratio[truth == first], ratio[truth == second])[0]


def separation_of(
    first: Floats,
    second: Floats,
    first_weights: ArrayLike | None = None,
    second_weights: ArrayLike | None = None,
) -> tuple[float, float]:
    """Return the `separation_power` between two species' log-likelihood ratios, and its error.

    The error propagates each row's influence on its species' mean and variance.
    """
    species = []
    for ratio, given in ((first, first_weights), (second, second_weights)):
        weights = weights_or_ones(given, len(ratio))
        if effective_count(weights) <= 1:
            return np.nan, np.nan
        fractions, score = weights / weights.sum(), pair_score(ratio)
        offsets = score - (mean := fractions @ score)
        species.append((fractions, offsets, mean, fractions @ offsets**2))
    (*_, one, one_variance), (*_, other, other_variance) = species
    if not (variance := one_variance + other_variance) > 0:
        return np.nan, np.nan
    power, squared_error = (one - other) / np.sqrt(variance), 0.0
    for sign, (fractions, offsets, _, own) in zip((1, -1), species, strict=True):
        influence = sign * offsets / np.sqrt(variance) - power * (offsets**2 - own) / (2 * variance)
        squared_error += np.square(fractions * influence).sum()
    return float(abs(power)), float(np.sqrt(squared_error))


def fraction(part: ArrayLike, whole: ArrayLike) -> Floats:
    """Divide, with NaN where `whole` is not positive."""
    whole = np.asarray(whole, dtype=np.float64)
    return np.asarray(np.asarray(part) / np.where(whole > 0, whole, np.nan))


def binomial_interval(
    passed: ArrayLike, total: ArrayLike, least_variance: ArrayLike = 0.0
) -> tuple[Floats, Floats]:
    """Return Wilson's one-sigma interval, which keeps a width at 0% and 100%.

    Weighted rows give their effective counts. If the fraction is known to vary by more than those
    imply, as when rows fare alike or the weights subtract a background, that is `least_variance`.
    """
    passed, total = np.asarray(passed, dtype=np.float64), np.asarray(total, dtype=np.float64)
    centre = (passed + 0.5) / (total + 1)
    spread = np.maximum(fraction(passed * (total - passed), total), total**2 * least_variance)
    half_width = np.sqrt(spread + 0.25) / (total + 1)
    return centre - half_width, centre + half_width


def momentum(tracks: ArrayLike, columns: Sequence[str]) -> Floats:
    """Return each track's momentum from its `momentum` column, or from `px`, `py` and `pz`."""
    names = ("momentum",) if "momentum" in columns else ("px", "py", "pz")
    used = [index for index, name in enumerate(columns) if name in names]
    return np.asarray(np.linalg.norm(np.asarray(tracks, dtype=np.float64)[:, used], axis=1))
