"""The scales and ticks of the report's axes."""

from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FixedLocator, LogLocator, MaxNLocator, NullFormatter, NullLocator

from ringserve.analysis.evaluation.rates import Rate
from ringserve.analysis.evaluation.trends import OCCUPANCY
from ringserve.analysis.merit import Floats
from ringserve.analysis.report.style import literal
from ringserve.analysis.report.tables import bin_name, percent

_DECADES = 10.0 ** np.arange(-7, 0)
_FINEST = 1e-6
_MOST_LABELS = 12
_LONG_NAME = 12
_MOST_CHARACTERS = 32


def momentum_axis(axes: Axes, edges: Floats) -> None:
    axes.set(xscale="log", xlim=(edges[0], edges[-1]), xlabel="Momentum [GeV]")
    if (span := edges[-1] / edges[0]) > 3:
        steps = (1,) if span > 1000 else (1, 2, 5) if span > 15 else (1, 2, 3, 4, 6, 8)
        axes.xaxis.set_major_locator(LogLocator(subs=steps))
        plain_ticks(axes.xaxis)
    else:
        axes.set_xscale("linear")


def plain_ticks(axis: Axis) -> None:
    """Label a log axis 0.01 and not 10^-2, which also spares the slow typesetting of formulae."""
    axis.set_major_formatter(lambda value, _: f"{value:g}")
    axis.set_minor_formatter(NullFormatter())


def logit_axis(axes: Axes, side: str, low: float, high: float) -> None:
    """Make ``x`` or ``y`` an axis on which 99% and 99.9% are as far apart as 1% and 0.1%."""
    axes.set(**{f"{side}scale": "logit", f"{side}lim": (low, high)})
    decades = sum(np.diff(np.log10([[low, high], [1 - high, 1 - low]]))[:, 0])
    steps = (1, 2, 5) if decades < 2.5 and side == "y" else (1,)
    tail = np.outer(_DECADES, steps).ravel()
    if decades > (9 if side == "y" else 6):
        tail = tail[1::2]
    axis = getattr(axes, f"{side}axis")
    axis.set_major_locator(FixedLocator(np.unique([*tail, 0.5, *(1 - tail)]).tolist()))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(lambda share, _: percent(share))
    axis.grid(color="#e3e6ea", linestyle="-", linewidth=0.6)
    axes.set_axisbelow(True)


def share_axis(axes: Axes, label: str, rates: Iterable[Rate]) -> None:
    """A vertical `logit_axis` with room for every point of ``rates``, and for their limits."""
    marks = np.concatenate([[*np.ravel(drawn_at(rate)), np.nan] for rate in rates])
    marks = marks[np.isfinite(marks)]
    odds = marks / (1 - marks) if len(marks) else np.array([0.02, 50.0])
    low, high = odds.min() / 2.5, odds.max() * 2.5
    logit_axis(axes, "y", low / (1 + low), high / (1 + high))
    axes.set_ylabel(label)


def drawn_at(rate: Rate) -> Floats:
    """Each value, or its one-sigma limit where it is 0 or 1, which a logit axis cannot show."""
    limit = np.where(rate.value <= 0, rate.high - rate.value, 1 - (rate.value - rate.low))
    outside = (rate.value <= 0) | (rate.value >= 1)
    return np.asarray(np.where(outside, limit, rate.value).clip(_FINEST, 1 - _FINEST))


def bins_axis(axes: Axes, variable: str, lowest: Floats, highest: Floats) -> Floats:
    """Set bins side by side, whatever their widths, and return their places."""
    names = [bin_name(*span) for span in zip(lowest, highest, strict=True)]
    most = _MOST_LABELS // (2 if max(map(len, names)) > _LONG_NAME else 1)
    places = MaxNLocator(most, integer=True).tick_values(0, max(len(names) - 1, 1))
    shown = [int(place) for place in places if 0 <= place < len(names)]
    name_ticks(axes, shown, [names[place] for place in shown])
    axes.xaxis.set_minor_locator(NullLocator())
    label = "Occupancy: hits in the event" if variable == OCCUPANCY else variable
    axes.set(xlim=(-0.6, len(names) - 0.4), xlabel=literal(label))
    return np.arange(len(names), dtype=np.float64)


def name_ticks(axes: Axes, places: Sequence[int], names: Sequence[str]) -> None:
    """Label the x axis, at a slant if the names would run into each other."""
    crowded = len(names) * max(map(len, names), default=0) > _MOST_CHARACTERS
    axes.set_xticks(places, names, rotation=35 * crowded, ha="right" if crowded else "center")
