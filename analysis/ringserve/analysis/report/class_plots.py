"""The plots that show all the classes at once, with a panel or a figure for each model."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm

from ringserve.analysis import merit
from ringserve.analysis.evaluation.figures import Evaluation
from ringserve.analysis.evaluation.identification import Measurement, Migration, Mismatch
from ringserve.analysis.merit import Floats
from ringserve.analysis.report import panels
from ringserve.analysis.report.axes import bins_axis, momentum_axis, name_ticks
from ringserve.analysis.report.page import Plot, file_name
from ringserve.analysis.report.style import literal, symbol

Bands = Callable[[Floats], Floats]
"""For some momenta, the angle or radius that each species should have: [momenta, classes]."""

_MOST_FEATURES = 15
_MEASURED_LABELS = {"cherenkov_angle": "Cherenkov angle [rad]", "radius": "Ring radius [mm]"}
_GREYS = LinearSegmentedColormap.from_list("greys", ["#d5d9de", "#4b5158"])


def mismatches(models: Sequence[str], flagged: Mapping[int, dict[str, Mismatch]]) -> Plot:
    """``flagged`` is keyed by the places of those ``models`` that gave some track status 4."""
    variables = next(iter(flagged.values()))
    figure, grid = panels.grid(len(variables), panels.WIDTH / 2, 3.8)
    for axes, (name, first) in zip(grid, variables.items(), strict=True):
        x = bins_axis(axes, name, first.lowest, first.highest)
        for series, each in flagged.items():
            colour, shape = panels.colour(series), panels.marker(series)
            axes.plot(x, 100 * each[name].share, color=colour, marker=shape, linewidth=0.7)
        axes.set_ylabel("Tracks with status 4 [%]")
    panels.add_legend(figure, models)
    caption = "The tracks of events whose light does not match them. A model with none is left out."
    return Plot("mismatched_light", "Mismatched light", caption, figure)


def measurements(
    measured: Mapping[str, Measurement], bands: Mapping[str, Bands], classes: Sequence[str]
) -> Plot:
    figure, grid = panels.grid(len(measured), 8.0, 5.0)
    for axes, (model, each) in zip(grid, measured.items(), strict=True):
        counts = np.ma.masked_less_equal(each.counts.T, 0)
        filled = counts.compressed() if counts.count() else np.ones(1)
        scale = LogNorm(np.quantile(filled, 0.05), 1.01 * filled.max(), clip=True)
        axes.pcolormesh(
            each.momentum_edges, each.edges, counts, cmap=_GREYS, norm=scale, rasterized=True
        )
        momentum_axis(axes, each.momentum_edges)
        axes.set(
            ylim=each.edges[[0, -1]], ylabel=_MEASURED_LABELS[each.output], title=literal(model)
        )
        if model in bands:
            momenta = np.geomspace(each.momentum_edges[0], each.momentum_edges[-1], 800)
            for series, band in enumerate(bands[model](momenta).T):
                axes.plot(momenta, band, color=panels.colour(series), linewidth=1)
    caption = "Darker cells hold more tracks, on a log scale. "
    if bands.keys() & measured.keys():
        panels.add_legend(figure, map(symbol, classes))
        caption += (
            "The lines are what each species should give with the bundle's constants and any "
            "stated conditions. Bands that lie off them mean that the detector has drifted."
        )
    else:
        caption += "The expected lines need a bundle in process, whose family can work them out."
    return Plot("bands", "Cherenkov bands", caption, figure)


def migration(model: str, number: int, found: Migration, classes: Sequence[str]) -> Plot:
    """Figures 7 and 8 of arXiv:2512.14598."""
    present = [index for index in range(len(classes)) if found.called.total[index, 0].any()]
    figure, (right, *wrong) = panels.grid(1 + len(present), panels.WIDTH / 2, 3.5)
    rates = {index: found.called[index, index] for index in present}
    panels.draw_scan(right, "Efficiency", found.edges, rates)
    right.set_title(f"{literal(model)}: called rightly")
    for axes, true in zip(wrong, present, strict=True):
        others = {
            index: found.called[true, index] for index in range(len(classes)) if index != true
        }
        seen = {index: rate for index, rate in others.items() if (rate.value > 0).any()}
        panels.draw_scan(axes, "Mis-identification", found.edges, seen or others)
        axes.set_title(f"True {literal(symbol(classes[true]))}, called another")
    panels.add_legend(figure, map(symbol, classes))
    caption = (
        f"{model}, with each track called its most probable species. A colour is the species that "
        f"the track is called. Species that tie share the track equally. {panels.LIMITS}"
    )
    return Plot(file_name("species", str(number)), "The most probable species", caption, figure)


def confusion(evaluation: Evaluation) -> Plot:
    side = 1.8 + 0.46 * len(evaluation.classes)
    figure, grid = panels.grid(len(evaluation.models), side, side)
    for axes, (model, result) in zip(grid, evaluation.models.items(), strict=True):
        _draw_confusion(axes, result.classification.confusion, evaluation.classes)
        axes.set(xlabel="Most probable", ylabel="True", title=literal(model))
    caption = (
        f"Percent of each true class, over all the judged {evaluation.per}. Classes that tie "
        "share equally."
    )
    return Plot("confusion", "Confusion", caption, figure)


def _draw_confusion(axes: Axes, matrix: Floats, classes: Sequence[str]) -> None:
    fractions = merit.fraction(matrix, matrix.sum(axis=1, keepdims=True))
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (true, won), share in np.ndenumerate(fractions):
        text = "-" if np.isnan(share) else f"{100 * share:.1f}"
        ink = "white" if share > 0.55 else "black"
        axes.text(won, true, text, color=ink, ha="center", va="center", size=10)
    names = [literal(symbol(name)) for name in classes]
    name_ticks(axes, range(len(names)), names)
    axes.set_yticks(range(len(names)), names)
    axes.tick_params(which="both", length=0)


def importance(trees: Mapping[str, dict[str, float]]) -> Plot:
    figure, grid = panels.grid(len(trees), 6.0, 4.4)
    for axes, (model, gains) in zip(grid, trees.items(), strict=True):
        names = sorted(gains, key=gains.__getitem__)[-_MOST_FEATURES:]
        axes.barh(range(len(names)), [gains[name] for name in names], color=panels.colour(0))
        axes.set_yticks(range(len(names)), map(literal, names))
        axes.tick_params(axis="y", which="both", length=0)
        axes.set(xlabel="Share of the trees' total gain", title=literal(model))
    caption = "The inputs that the trees gained most from in training."
    return Plot("importance", "Feature importance", caption, figure)
