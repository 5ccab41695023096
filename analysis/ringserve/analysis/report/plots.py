"""Every plot of an evaluation, in the order of the page."""

from collections.abc import Iterator, Mapping
from functools import partial

from ringserve.analysis.evaluation.figures import Evaluation
from ringserve.analysis.models import ModelHandle
from ringserve.analysis.report import class_plots
from ringserve.analysis.report.filter_plots import filter_plots
from ringserve.analysis.report.page import Plot
from ringserve.analysis.report.pair_plots import PairPlots
from ringserve.runtime.registry import family, tool


def plots(evaluation: Evaluation, models: Mapping[str, ModelHandle]) -> Iterator[Plot]:
    """Call it inside `ringserve.analysis.report.style.styled`."""
    results, classes = evaluation.models, evaluation.classes
    identifiers = {n: each.identification for n, each in results.items() if each.identification}
    flagged = dict(enumerate(each.mismatched_against for each in identifiers.values()))
    if flagged := {series: trends for series, trends in flagged.items() if trends}:
        yield class_plots.mismatches(list(identifiers), flagged)
    if measured := {name: each.measured for name, each in identifiers.items() if each.measured}:
        yield class_plots.measurements(measured, _bands(models, evaluation.conditions), classes)
    for name in next((each.pairs for each in identifiers.values()), ()):
        pairs = {model: each.pairs[name] for model, each in identifiers.items()}
        yield from PairPlots(pairs, evaluation.criteria)
    for number, (name, each) in enumerate(identifiers.items(), 1):
        if each.migration:
            yield class_plots.migration(name, number, each.migration, classes)
    if filters := {name: each.filtering for name, each in results.items() if each.filtering}:
        yield from filter_plots(filters, classes[0])
    yield class_plots.confusion(evaluation)
    gains = {name: each.feature_importance for name, each in results.items()}
    if trees := {name: by_input for name, by_input in gains.items() if by_input}:
        yield class_plots.importance(trees)


def _bands(
    models: Mapping[str, ModelHandle], conditions: Mapping[str, float]
) -> dict[str, class_plots.Bands]:
    """A family's ``display`` module may have ``expected_bands(pipeline, momenta, conditions)``."""
    found: dict[str, class_plots.Bands] = {}
    for name, model in models.items():
        kind = model.pipeline.bundle.manifest.pipeline if model.pipeline else None
        display = tool(kind, "display") if kind and family(kind).display else None
        if expected := getattr(display, "expected_bands", None):
            found[name] = partial(expected, model.pipeline, conditions=conditions)
    return found
