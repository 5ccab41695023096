"""The text and tables that the terminal and the HTML report both show."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ringserve.analysis.evaluation.figures import Evaluation
from ringserve.analysis.evaluation.pairs import Pair
from ringserve.analysis.evaluation.rates import Rate
from ringserve.batch import Status

_CUT_ERROR = "The cut is set on this sample, and the second error is what its uncertainty adds."


class TextTable(NamedTuple):
    """The first ``labels`` columns are words, and the rest numbers."""

    title: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1
    note: str = ""


def percent(fraction: float) -> str:
    """A round target, such as 0.1%."""
    return f"{100 * fraction:.7g}%"


def momentum_range(low: float, high: float) -> str:
    return "-".join(f"{float(f'{edge:.3g}'):g}" for edge in (low, high))


def bin_name(lowest: float, highest: float) -> str:
    """Whole numbers, such as runs, keep all their digits."""
    whole = lowest % 1 == highest % 1 == 0
    low, high = (f"{edge:.0f}" if whole else f"{edge:.4g}" for edge in (lowest, highest))
    return low if lowest == highest else f"{low} to {high}"


def summary(evaluation: Evaluation) -> str:
    text = f"{evaluation.events:,} events, {evaluation.rows:,} {evaluation.per}"
    tests = ["labelled"]
    if evaluation.select:
        tests.append(f"selected by {evaluation.select}")
    if chosen := evaluation.criteria.momentum:
        tests.append(f"at {momentum_range(*chosen)} GeV")
    if evaluation.judged < evaluation.rows or len(tests) > 1:
        text += f", {evaluation.judged:,} of them {' and '.join(tests)}"
    if evaluation.weight:
        text += f"; weighted by {evaluation.weight}, they count as {evaluation.effective:,.0f}"
    return text


def remarks(evaluation: Evaluation) -> Iterator[str]:
    """What a reader must know before believing the figures."""
    if unread := evaluation.unread:
        yield f"These figures leave out {len(unread):,} of the files. The first: {unread[0]}"
    if evaluation.conditions:
        yield "Conditions: " + ", ".join(f"{n} = {v:g}" for n, v in evaluation.conditions.items())
    for model, result in evaluation.models.items():
        flagged = result.identification.flagged if result.identification else {}
        if count := flagged.get(Status.MISMATCHED_LIGHT.name.lower()):
            yield (
                f"{model} gave status 4 to {count:,} of the judged {evaluation.per} "
                f"({count / evaluation.judged:.1%}): their event's light does not match its "
                "tracks. They stay in every figure with a DLL of 0, so they fail DLL > 0 whatever "
                "they are."
            )


def leading(evaluation: Evaluation) -> list[TextTable]:
    """The tables that come before the plots."""
    every = [_fixed_cut, _tuned_cut, _filtering]
    return [table for make in every if (table := make(evaluation)).rows]


def further(evaluation: Evaluation) -> list[TextTable]:
    found = [_classes(evaluation), _overall(evaluation)]
    found += [_trend(evaluation, name) for name in evaluation.criteria.against]
    return [table for table in found if table.rows]


def bundles(evaluation: Evaluation) -> TextTable:
    rows = [
        [name, result.model.device, result.model.precision, result.model.checksum]
        for name, result in evaluation.models.items()
    ]
    return TextTable("Bundles", ["model", "device", "precision", "checksum"], rows, labels=4)


def _number(value: float, form: str) -> str:
    return format(value, form) if math.isfinite(value) else "-"


def _rate(rate: Rate, further_error: float | None = None) -> str:
    if math.isnan(rate.value):
        return "-"
    errors = [rate.error] if further_error is None else [rate.error, further_error]
    return " +- ".join(f"{100 * each:.2f}" for each in (rate.value, *errors)) + "%"


def _each_pair(evaluation: Evaluation) -> list[tuple[list[str], Pair]]:
    """Every model's figures for one pair and then for the next, with the cells that name them."""
    models = {m: r.identification.pairs for m, r in evaluation.models.items() if r.identification}
    names = next(iter(models.values()), {})
    return [([name, model], pairs[name]) for name in names for model, pairs in models.items()]


def _span(pair: Pair) -> str:
    return momentum_range(*pair.scan.edges[[0, -1]]) if pair.scan else "-"


def _fixed_cut(evaluation: Evaluation) -> TextTable:
    return TextTable(
        f"At the fixed cut DLL > {evaluation.criteria.dll_cut:g}",
        ["keep/reject", "model", "GeV", "efficiency", "mis-identification"],
        [
            [*names, _span(pair), _rate(pair.efficiency_at_cut), _rate(pair.misid_at_cut)]
            for names, pair in _each_pair(evaluation)
        ],
        labels=2,
    )


def _tuned_cut(evaluation: Evaluation) -> TextTable:
    rows = [
        [
            *names,
            _span(pair),
            _rate(pair.efficiency, pair.efficiency_cut_error),
            _number(pair.cut, ".2f"),
            _number(pair.roc.area, ".4f"),
            _number(pair.separation_power, ".2f")
            + (f" +- {pair.separation_error:.2f}" if math.isfinite(pair.separation_error) else ""),
        ]
        for names, pair in _each_pair(evaluation)
    ]
    return TextTable(
        f"Efficiency at {percent(evaluation.criteria.misid)} mis-identification",
        ["keep/reject", "model", "GeV", "efficiency", "DLL cut", "ROC area", "separation"],
        rows,
        labels=2,
        note=_CUT_ERROR,
    )


def _filtering(evaluation: Evaluation) -> TextTable:
    filters = {name: each.filtering for name, each in evaluation.models.items() if each.filtering}
    target = next((percent(each.efficiency) for each in filters.values()), "")
    return TextTable(
        f"{evaluation.classes[0].capitalize()} rejection at {target} signal efficiency, "
        "and what the bundle's own mask does",
        ["model", "rejection", "ROC area", "mask efficiency", "mask rejection"],
        [
            [
                name,
                _rate(each.rejection, each.rejection_cut_error),
                _number(each.roc.area, ".4f"),
                _rate(each.mask_efficiency),
                _rate(each.mask_rejection),
            ]
            for name, each in filters.items()
        ],
        note=f"{_CUT_ERROR} The mask's cut is fixed.",
    )


def _trend(evaluation: Evaluation, variable: str) -> TextTable:
    owners = [(names, pair.against) for names, pair in _each_pair(evaluation)]
    header = ["keep/reject", "model", variable, "efficiency", "mis-identification"]
    if masks := [([m], r.filtering.against) for m, r in evaluation.models.items() if r.filtering]:
        owners, header = masks, ["model", variable, "signal kept", f"{evaluation.classes[0]} kept"]
    rows = [
        [*names, bin_name(*span), _rate(trend.signal[index]), _rate(trend.background[index])]
        for names, trends in owners
        if (trend := trends.get(variable))
        for index, span in enumerate(zip(trend.lowest, trend.highest, strict=True))
    ]
    return TextTable(f"At the fixed cut, against {variable}", header, rows, labels=len(header) - 3)


def _classes(evaluation: Evaluation) -> TextTable:
    rows = []
    for index, name in enumerate(evaluation.classes):
        for model, result in evaluation.models.items():
            found = result.classification
            figures = [each[index] for each in (found.precision, found.recall, found.f1)]
            true = f"{found.confusion[index].sum():,.0f}"
            rows.append([name, model, true, *(_number(each, ".1%") for each in figures)])
    header = ["class", "model", "true", "precision", "recall", "F1"]
    return TextTable("Taking the most probable class", header, rows, labels=2)


def _overall(evaluation: Evaluation) -> TextTable:
    rows, flagged = [], {}
    for model, result in evaluation.models.items():
        flagged = result.identification.flagged if result.identification else {}
        accuracy = _number(result.classification.accuracy, ".1%")
        counts = [f"{count:,}" for count in flagged.values()]
        rows.append([model, str(result.model.version), accuracy, *counts])
    header = ["model", "version", "accuracy", *(name.replace("_", " ") for name in flagged)]
    return TextTable(
        f"Accuracy, and flagged {evaluation.per}" if flagged else "Accuracy", header, rows
    )
