"""The kinds of panel that the plots are made of. ``series`` is a model's place in the overlay."""

from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from ringserve.analysis.evaluation.rates import Rate
from ringserve.analysis.evaluation.scores import Calibration, Distribution
from ringserve.analysis.evaluation.trends import Trend
from ringserve.analysis.merit import Floats
from ringserve.analysis.report.axes import (
    bins_axis,
    drawn_at,
    logit_axis,
    momentum_axis,
    share_axis,
)
from ringserve.analysis.report.style import COLOURS, MARKERS, literal

WIDTH = 11.0
LIMITS = "An open triangle on the frame is 0 or 100%, and its line reaches the one-sigma limit."
CURVE_LIMITS = "Where a curve runs along the frame, it is at 0 or 100%."
_ACROSS = 3
_TAIL = 1e-5
_BEYOND = 1e-9


def colour(series: int) -> str:
    return COLOURS[series % len(COLOURS)]


def marker(series: int) -> str:
    return MARKERS[series % len(MARKERS)]


def grid(count: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    """``count`` panels of at most that size, in rows."""
    across = 2 if count == 4 else min(count, _ACROSS)
    down = -(-count // across)
    figure = Figure(figsize=(min(WIDTH, width * across), height * down))
    return figure, [figure.add_subplot(down, across, place + 1) for place in range(count)]


def add_legend(figure: Figure, series: Iterable[str]) -> None:
    names = [literal(name) for name in series]
    handles = [Line2D([], [], color=colour(n), marker=marker(n)) for n in range(len(names))]
    figure.legend(handles, names, loc="outside upper center", ncols=min(len(names), 5))


def _aside(series: int, overlaid: int) -> float:
    """How far from its bin's centre a marker goes, in bin widths, so that none hides another."""
    return 0.3 * (series - (overlaid - 1) / 2) / max(overlaid, 3)


def bin_points(edges: Floats, series: int, overlaid: int) -> Floats:
    return np.asarray(edges[:-1] * (edges[1:] / edges[:-1]) ** (0.5 + _aside(series, overlaid)))


def draw_rate(axes: Axes, x: Floats, rate: Rate, series: int, joined: bool = True) -> None:
    """Points with their errors. A logit axis has no 0 and no 1, so those stand at its ends."""
    y, (bottom, top) = rate.value, axes.get_ylim()
    if axes.get_yscale() == "logit":
        for beyond, end, shape in ((y <= 0, bottom, "v"), (y >= 1, top, "^")):
            if beyond.any():
                axes.vlines(
                    x[beyond], drawn_at(rate)[beyond].clip(bottom, top), end, colour(series), lw=0.6
                )
                ends = x[beyond], np.full(beyond.sum(), end)
                axes.plot(
                    *ends, shape, color=colour(series), mfc="white", ms=5.5, clip_on=False, zorder=4
                )
        y = np.where((y <= 0) | (y >= 1), np.nan, drawn_at(rate))
    axes.errorbar(
        x,
        y,
        np.maximum([y - rate.low.clip(bottom), rate.high.clip(max=top) - y], 0),
        color=colour(series),
        marker=marker(series),
        markersize=4.5,
        linewidth=0.7 if joined else 0,
        elinewidth=1.2,
    )


def draw_curve(axes: Axes, x: Floats, y: Floats, point: tuple[Floats, Floats], series: int) -> None:
    """A ROC curve with one working point. What lies at 0 or 1 is held just inside the frame."""

    def inside(fractions: Floats, limits: tuple[float, float]) -> Floats:
        return np.clip(fractions, 1.08 * limits[0], 1 - 1.08 * (1 - limits[1]))

    across, up = axes.get_xlim(), axes.get_ylim()
    axes.plot(x.clip(_BEYOND, 1 - _BEYOND), inside(y, (_BEYOND, up[1])), color=colour(series))
    at = inside(point[0], across), inside(point[1], up)
    axes.plot(*at, color=colour(series), marker=marker(series), markersize=8)


def finest(rate: Rate) -> float:
    """The smallest share that is worth an axis's room, given the rows behind ``rate``."""
    return 0.5 / max(float(rate.total), 100.0)


def draw_scan(axes: Axes, label: str, edges: Floats, rates: dict[int, Rate]) -> None:
    """Each series' rate against momentum."""
    momentum_axis(axes, edges)
    share_axis(axes, label, rates.values())
    for place, (series, rate) in enumerate(rates.items()):
        draw_rate(axes, bin_points(edges, place, len(rates)), rate, series)


def trend_figure(series: Sequence[dict[str, Trend]], labels: tuple[str, str], title: str) -> Figure:
    """A row for each variable, with the signal that passes and then the background."""
    figure = Figure(figsize=(WIDTH, 0.5 + 3.4 * len(series[0])))
    rows = figure.subplots(len(series[0]), 2, squeeze=False)
    for row, (name, first) in zip(rows, series[0].items(), strict=True):
        kept = [trends[name].signal for trends in series]
        leaked = [trends[name].background for trends in series]
        for axes, label, rates in zip(row, labels, (kept, leaked), strict=True):
            x = bins_axis(axes, name, first.lowest, first.highest)
            share_axis(axes, label, rates)
            for place, rate in enumerate(rates):
                draw_rate(axes, x + _aside(place, len(rates)), rate, place)
            axes.set_title(title)
    return figure


def draw_calibration(axes: Axes, calibrations: Sequence[Calibration], signal: str) -> None:
    axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), title="Calibration")
    _draw_observed(axes, calibrations, signal)


def draw_tail_calibration(axes: Axes, calibrations: Sequence[Calibration], signal: str) -> None:
    for side in "xy":
        logit_axis(axes, side, _TAIL, 1 - _TAIL)
    axes.set_title("Calibration in the tails")
    _draw_observed(axes, calibrations, signal)


def _draw_observed(axes: Axes, calibrations: Sequence[Calibration], signal: str) -> None:
    axes.plot(axes.get_xlim(), axes.get_xlim(), ":", color="grey", linewidth=1)
    for series, each in enumerate(calibrations):
        draw_rate(axes, each.predicted, each.observed, series, joined=False)
    axes.set(xlabel=f"Predicted probability of {signal}", ylabel=f"Observed share of {signal}")


def draw_distributions(
    axes: Axes, distributions: Sequence[Distribution], label: str, names: tuple[str, str]
) -> None:
    """Each series' signal as a solid line, and its background as a dashed one."""
    for series, each in enumerate(distributions):
        for fractions, line in ((each.signal, "-"), (each.background, "--")):
            axes.stairs(np.nan_to_num(fractions), each.edges, color=colour(series), ls=line, lw=1.3)
    fractions = np.concatenate([[*each.signal, *each.background, 0.1] for each in distributions])
    edges, least = distributions[0].edges, max(fractions[fractions > 0].min() / 2, 1e-7)
    axes.set(xlim=(edges[0] - 1, edges[-1] + 1), ylim=(least, 12), yscale="log")
    axes.set(xlabel=label, ylabel="Share in each bin", title="Distributions")
    axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%" if share <= 1 else "")
    axes.yaxis.set_minor_locator(NullLocator())
    keys = [Line2D([], [], color="black", ls=line, lw=1.3) for line in ("-", "--")]
    axes.legend(keys, [f"true {name}" for name in names], loc="upper center", ncols=2)
