"""The plots for one pair of species, with the models overlaid."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ringserve.analysis.evaluation.criteria import Criteria
from ringserve.analysis.evaluation.pairs import USUAL_EFFICIENCY, Pair, Scan
from ringserve.analysis.report import panels
from ringserve.analysis.report.axes import logit_axis, momentum_axis, plain_ticks
from ringserve.analysis.report.page import Plot, file_name
from ringserve.analysis.report.style import literal, symbol
from ringserve.analysis.report.tables import momentum_range, percent

_TOP_POWER = 100


@dataclass(frozen=True)
class PairPlots:
    """``pairs`` has each model's figures for the same two species."""

    pairs: dict[str, Pair]
    criteria: Criteria

    def __iter__(self) -> Iterator[Plot]:
        if self._scans:
            yield self._against_momentum()
        yield self._whole_range()
        yield self._dll()
        if self._first.against:
            yield self._trends()

    @property
    def _first(self) -> Pair:
        return next(iter(self.pairs.values()))

    @property
    def _scans(self) -> list[Scan]:
        return [pair.scan for pair in self.pairs.values() if pair.scan]

    @property
    def _symbols(self) -> tuple[str, str]:
        return literal(symbol(self._first.keep)), literal(symbol(self._first.reject))

    @property
    def _labels(self) -> tuple[str, str]:
        return "{} efficiency".format(*self._symbols), "{1} mis-identification".format(
            *self._symbols
        )

    @property
    def _dll_name(self) -> str:
        return "DLL({} - {})".format(*self._symbols)

    @property
    def _fixed_cut(self) -> str:
        return f"{self._dll_name} > {self.criteria.dll_cut:g}"

    def _plot(self, kind: str, caption: str, figure: Figure) -> Plot:
        keep, reject = self._first.keep, self._first.reject
        panels.add_legend(figure, self.pairs)
        section = f"Keeping {symbol(keep)}, rejecting {symbol(reject)}"
        return Plot(file_name(keep, reject, kind), section, caption, figure)

    def _against_momentum(self) -> Plot:
        figure, grid = panels.grid(4, panels.WIDTH / 2, 3.4)
        (kept, leaked), scans = self._labels, self._scans
        at_misid = f"At {percent(self.criteria.misid)} mis-identification in each bin"
        efficiency = percent(self.criteria.efficiency or USUAL_EFFICIENCY)
        contents = [
            (self._fixed_cut, kept, [scan.efficiency_at_cut for scan in scans]),
            (at_misid, kept, [scan.efficiency_at_misid for scan in scans]),
            (self._fixed_cut, leaked, [scan.misid_at_cut for scan in scans]),
            (
                f"At {efficiency} efficiency in each bin",
                leaked,
                [s.misid_at_efficiency for s in scans],
            ),
        ]
        for axes, (title, label, rates) in zip(grid, contents, strict=True):
            panels.draw_scan(axes, label, scans[0].edges, dict(enumerate(rates)))
            axes.set_title(title)
        caption = (
            "Left: one cut at all momenta. Right: the cut is set in each bin, on this sample. "
            f"Bars are one-sigma intervals, without the uncertainty of that cut. {panels.LIMITS}"
        )
        return self._plot("momentum", caption, figure)

    def _whole_range(self) -> Plot:
        figure, (roc, *others) = panels.grid(2 if self._scans else 1, panels.WIDTH / 2, 4.2)
        self._draw_roc(roc)
        caption = f"The marker on each curve is the fixed cut. {panels.CURVE_LIMITS}"
        for axes in others:
            self._draw_separation(axes)
            caption += (
                " Separation power is the distance between the two species' mean probabilities "
                "over their combined spread. It has no bound as mistakes vanish: an open triangle "
                f"is above {_TOP_POWER}. The dotted line is at 3."
            )
        return self._plot("roc", caption, figure)

    def _draw_roc(self, axes: Axes) -> None:
        first = self._first
        left, gap = panels.finest(first.misid_at_cut), panels.finest(first.efficiency_at_cut)
        curves = [pair.roc for pair in self.pairs.values()]
        lowest = min(
            np.nan_to_num(c.signal[c.background <= 2 * left].max(initial=0)) for c in curves
        )
        leakiest = np.fmax.reduce([p.misid_at_cut.value for p in self.pairs.values()], initial=0)
        logit_axis(axes, "x", left, np.clip((1 + leakiest) / 2, 0.9, 0.999))
        logit_axis(axes, "y", np.clip(1 - 2 * (1 - lowest), 0.05, 0.9), 1 - gap)
        for series, pair in enumerate(self.pairs.values()):
            fixed = pair.misid_at_cut.value, pair.efficiency_at_cut.value
            panels.draw_curve(axes, pair.roc.background, pair.roc.signal, fixed, series)
        span = f", {momentum_range(*first.scan.edges[[0, -1]])} GeV" if first.scan else ""
        axes.set(ylabel=self._labels[0], xlabel=self._labels[1], title=f"ROC{span}")

    def _draw_separation(self, axes: Axes) -> None:
        scans = self._scans
        momentum_axis(axes, scans[0].edges)
        axes.set(yscale="log", ylim=(0.1, 1.4 * _TOP_POWER), ylabel="Separation power")
        axes.set_title("Separation")
        plain_ticks(axes.yaxis)
        axes.axhline(3, color="grey", linestyle=":", linewidth=1)
        for series, scan in enumerate(scans):
            x, colour = panels.bin_points(scan.edges, series, len(scans)), panels.colour(series)
            above = scan.separation_power > _TOP_POWER
            power = np.where(above, np.nan, scan.separation_power)
            shape = panels.marker(series)
            axes.errorbar(x, power, scan.separation_error, color=colour, marker=shape, ms=4.5, lw=1)
            axes.plot(x[above], [_TOP_POWER] * above.sum(), "^", color=colour, fillstyle="none")

    def _dll(self) -> Plot:
        figure, (spread, middle, tails) = panels.grid(3, panels.WIDTH / 3, 4.0)
        pairs, keep = self.pairs.values(), self._symbols[0]
        distributions = [pair.distribution for pair in pairs]
        panels.draw_distributions(spread, distributions, self._dll_name, self._symbols)
        panels.draw_calibration(middle, [pair.calibration for pair in pairs], keep)
        panels.draw_tail_calibration(tails, [pair.tail_calibration for pair in pairs], keep)
        caption = (
            "The first and last bins of a distribution hold everything beyond them, and flagged "
            "tracks lie at 0. For calibration, each momentum bin is weighted to equal priors, as "
            "the models assume. Points flatter than the dotted line mean too much confidence. "
            f"{panels.LIMITS}"
        )
        return self._plot("dll", caption, figure)

    def _trends(self) -> Plot:
        trends = [pair.against for pair in self.pairs.values()]
        figure = panels.trend_figure(trends, self._labels, self._fixed_cut)
        caption = f"One fixed cut throughout, so that a drift shows. {panels.LIMITS}"
        return self._plot("trends", caption, figure)
