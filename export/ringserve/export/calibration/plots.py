"""The plots of a calibration."""

from collections.abc import Iterator, Sequence

from matplotlib import colormaps
from matplotlib.figure import Figure

from ringserve.analysis.report import panels
from ringserve.analysis.report.axes import bins_axis
from ringserve.analysis.report.display import GREY
from ringserve.analysis.report.page import Plot
from ringserve.analysis.report.style import literal
from ringserve.export.calibration import Calibration, Residuals, SensorMap
from ringserve.export.calibration.drift import Drift


def plots(calibration: Calibration, drifts: Sequence[Drift]) -> Iterator[Plot]:
    """Call it inside `ringserve.analysis.report.style.styled`."""
    if calibration.residuals:
        yield _residuals(calibration.residuals)
    if calibration.sensor_map is not None:
        yield _sensor_map(calibration.sensor_map)
    if drifts:
        yield _trend(drifts)


def _residuals(histograms: Sequence[Residuals]) -> Plot:
    figure, grid = panels.grid(len(histograms), panels.WIDTH / 2, 4.0)
    for axes, each in zip(grid, histograms, strict=True):
        axes.stairs(each.before, each.edges, color=GREY, fill=True, alpha=0.45, label="before")
        axes.stairs(each.after, each.edges, color=panels.colour(0), linewidth=1.6, label="after")
        axes.set(xlim=each.edges[[0, -1]], xlabel=literal(each.label), ylabel="Entries")
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    caption = "The same events, with the bundle's old constants and with the fitted ones."
    return Plot("residuals", "Residuals", caption, figure)


def _sensor_map(found: SensorMap) -> Plot:
    figure = Figure(figsize=(8.0, 6.0))
    axes = figure.add_subplot(aspect="equal", xlabel="x [mm]", ylabel="y [mm]")
    colours = colormaps["viridis"].with_extremes(bad="white")
    cells = axes.pcolormesh(
        found.x_edges, found.y_edges, found.efficiency.T, cmap=colours, vmin=0, rasterized=True
    )
    figure.colorbar(cells, label="Efficiency")
    caption = "The light seen in each cell over the light expected. A white cell is not measured."
    return Plot("sensor_map", "Sensor map", caption, figure)


def _trend(drifts: Sequence[Drift]) -> Plot:
    figure, grid = panels.grid(len(drifts), panels.WIDTH / 2, 3.4)
    for axes, drift in zip(grid, drifts, strict=True):
        constant, binning = drift.constant, drift.binning
        x = bins_axis(axes, drift.variable, binning.lowest, binning.highest)
        axes.errorbar(x, drift.mean, drift.error, color=panels.colour(0), marker="o", ms=4.5, ls="")
        axes.axhline(constant.value, color=panels.colour(1), linewidth=1.2, label="fitted")
        axes.axhline(constant.before, color=GREY, linestyle="--", linewidth=1.2, label="before")
        axes.margins(y=0.12)
        axes.ticklabel_format(axis="y", style="plain", useOffset=False)
        axes.set_ylabel(literal(constant.name + (f" [{constant.unit}]" if constant.unit else "")))
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    caption = "Each point is the mean of its events' own estimates, with the error of that mean."
    return Plot("trend", f"Trend by {drifts[0].variable}", caption, figure)
