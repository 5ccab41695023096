"""The figures of particle identification: for each pair of species, and for all at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ringserve.analysis import merit
from ringserve.analysis.evaluation.criteria import Criteria
from ringserve.analysis.evaluation.pairs import Pair, judge_pair
from ringserve.analysis.evaluation.rates import Mask, Rate
from ringserve.analysis.evaluation.sample import Sample
from ringserve.analysis.evaluation.scores import Scores, bin_of
from ringserve.analysis.evaluation.task import MEASURED
from ringserve.analysis.evaluation.trends import Binning
from ringserve.analysis.merit import Floats
from ringserve.batch import Arrays, Status

_BINS = 12
_SAME_DLL = 1e-3
_IMAGE_BINS = 80
_MOMENTUM_SPAN = 100


@dataclass(frozen=True)
class Migration:
    """The share of each species that is called each: [true, most probable, momentum bin]."""

    edges: Floats
    called: Rate


@dataclass(frozen=True)
class Measurement:
    """The weight of the tracks in each bin of [momentum, ``output``], such as their angle."""

    output: str
    momentum_edges: Floats
    edges: Floats
    counts: Floats


@dataclass(frozen=True)
class Mismatch:
    """The share of tracks that have status 4, in bins from ``lowest`` to ``highest`` inclusive."""

    lowest: Floats
    highest: Floats
    share: Floats


@dataclass(frozen=True)
class Identification:
    """Flagged tracks stay in every figure, with their equal probabilities."""

    flagged: dict[str, int]
    pairs: dict[str, Pair]
    mismatched_against: dict[str, Mismatch]
    migration: Migration | None
    measured: Measurement | None


def judge_identifiers(
    sample: Sample,
    answers: Sequence[Arrays],
    classes: Sequence[str],
    criteria: Criteria,
) -> list[Identification]:
    """The figures of each model, all on the same tracks and in the same bins."""
    results = [
        Identification(
            _flagged(outputs),
            {},
            _mismatched(sample, outputs),
            _migration(sample, outputs, criteria),
            _measurement(sample, outputs),
        )
        for outputs in answers
    ]
    for keep, reject in criteria.pairs_among(classes):
        rows = np.flatnonzero((sample.truth == keep) | (sample.truth == reject))
        dlls = np.array(
            [merit.log_likelihood_ratio(o["probabilities"][rows], keep, reject) for o in answers]
        )
        edges = None
        if sample.momenta is not None:
            momenta = sample.momenta[rows]
            # Below both thresholds no model tells the two apart, and that would swamp every figure.
            edges = _edges(momenta, criteria, among=(np.abs(dlls) > _SAME_DLL).any(axis=0))
            inside = (momenta >= edges[0]) & (momenta <= edges[-1])
            rows, dlls = rows[inside], dlls[:, inside]
        both = sample[rows]
        is_signal = both.truth == keep
        if not criteria.pairs and (is_signal.all() or not is_signal.any()):
            continue
        names = classes[keep], classes[reject]
        for result, dll in zip(results, dlls, strict=True):
            scores = Scores(dll, is_signal, both.weights, both.events)
            result.pairs["/".join(names)] = judge_pair(names, scores, both, edges, criteria)
    return results


def _flagged(outputs: Arrays) -> dict[str, int]:
    if (status := outputs.get("status")) is None:
        return {}
    return {flag.name.lower(): int(np.sum(status == flag)) for flag in Status if flag}


def _mismatched(sample: Sample, outputs: Arrays) -> dict[str, Mismatch]:
    found = {}
    if "status" in outputs and (flagged := outputs["status"] == Status.MISMATCHED_LIGHT).any():
        for name, values in sample.variables.items():
            binning = Binning.of(name, values)
            rows, count = binning.bins >= 0, len(binning.lowest)
            bins, weights = binning.bins[rows], sample.weights[rows]
            sums = (np.bincount(bins, weights * each, count) for each in (flagged[rows], 1))
            found[name] = Mismatch(binning.lowest, binning.highest, merit.fraction(*sums))
    return found


def _edges(momenta: Floats, criteria: Criteria, among: Mask) -> Floats:
    """Unless the user chose a range, bins that span the rows ``among``."""
    if criteria.bins:
        return np.array(criteria.bins)
    usable = np.isfinite(momenta) & (momenta > 0)
    telling = usable & among
    spanned = momenta[usable if criteria.momentum or not telling.any() else telling]
    low, high = (spanned.min(), spanned.max()) if len(spanned) else (1.0, 1.0)
    edges = np.geomspace(low, max(high, 1.01 * low), _BINS + 1)
    return np.asarray(edges if high > 1.01 * low else edges[[0, -1]])


def _fast(momenta: Floats) -> Mask:
    """The top of the spectrum. A few very slow electrons would take up most of a log axis."""
    usable = np.isfinite(momenta) & (momenta > 0)
    top = np.quantile(momenta[usable], 0.999) if usable.any() else 0.0
    return np.asarray(usable & (momenta >= top / _MOMENTUM_SPAN))


def _migration(sample: Sample, outputs: Arrays, criteria: Criteria) -> Migration | None:
    if sample.momenta is None:
        return None
    edges = _edges(sample.momenta, criteria, among=_fast(sample.momenta))
    inside = (sample.momenta >= edges[0]) & (sample.momenta <= edges[-1])
    called = []
    for species in range(outputs["probabilities"].shape[1]):
        rows = inside & (sample.truth == species)
        bins, won = (
            bin_of(sample.momenta[rows], edges),
            merit.winners(outputs["probabilities"][rows]),
        )
        own = sample[rows]
        rates = [
            Rate.in_bins(each, own.weights, own.events, bins, len(edges) - 1) for each in won.T
        ]
        called.append(Rate.stack(rates))
    return Migration(edges, Rate.stack(called))


def _measurement(sample: Sample, outputs: Arrays) -> Measurement | None:
    name = next((name for name in MEASURED if name in outputs), None)
    if sample.momenta is None or name is None:
        return None
    rows = (outputs[name] > 0) & _fast(sample.momenta)
    if not rows.any():
        return None
    momenta, values = sample.momenta[rows], outputs[name][rows].astype(np.float64)
    low, high = np.quantile(values, (0.005, 0.995))
    margin = 0.05 * (high - low) + 0.01 * high
    edges = np.linspace(max(low - margin, 0), high + margin, _IMAGE_BINS + 1)
    momentum_edges = np.geomspace(momenta.min(), 1.01 * momenta.max(), _IMAGE_BINS + 1)
    counts, *_ = np.histogram2d(
        momenta, values, [momentum_edges, edges], weights=sample.weights[rows]
    )
    return Measurement(name, momentum_edges, edges, counts)
