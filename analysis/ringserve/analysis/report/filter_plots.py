"""The plots of a hit filter, with the models overlaid."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from ringserve.analysis.evaluation.filtering import Filtering
from ringserve.analysis.report import panels
from ringserve.analysis.report.axes import logit_axis
from ringserve.analysis.report.page import Plot
from ringserve.analysis.report.style import literal


def filter_plots(filters: dict[str, Filtering], background: str) -> Iterator[Plot]:
    """``background`` names the class that the mask is meant to drop."""
    section, name, results = f"Rejecting {background}", literal(background), filters.values()
    curves, (roc, spread) = panels.grid(2, panels.WIDTH / 2, 4.4)
    _draw_roc(roc, list(results), name)
    distributions = [each.distribution for each in results]
    panels.draw_distributions(
        spread, distributions, f"log(P(signal) / P({name}))", ("signal", name)
    )
    panels.add_legend(curves, filters)
    caption = (
        f"The marker on each curve is the mask that the bundle gives. {panels.CURVE_LIMITS} "
        "The first and last bins of a distribution hold everything beyond them."
    )
    yield Plot("rejection", section, caption, curves)

    calibration, (middle, tails) = panels.grid(2, panels.WIDTH / 2, 4.4)
    panels.draw_calibration(middle, [each.calibration for each in results], "signal")
    panels.draw_tail_calibration(tails, [each.tail_calibration for each in results], "signal")
    panels.add_legend(calibration, filters)
    caption = f"The probabilities assume the share of signal that the model learnt. {panels.LIMITS}"
    yield Plot("calibration", section, caption, calibration)

    if (trends := [each.against for each in results])[0]:
        labels = "Signal kept", f"{name.capitalize()} kept"
        figure = panels.trend_figure(trends, labels, "The bundle's own mask")
        panels.add_legend(figure, filters)
        yield Plot("trends", section, f"The cut is not set on this sample. {panels.LIMITS}", figure)


def _draw_roc(axes: Axes, results: list[Filtering], background: str) -> None:
    first = results[0]
    right, top = 1 - panels.finest(first.mask_efficiency), 1 - panels.finest(first.mask_rejection)
    masks = np.array([(each.mask_efficiency.value, each.mask_rejection.value) for each in results])
    left, bottom = np.fmin(np.fmin.reduce(masks) / 1.2, 0.7).clip(0.01)
    logit_axis(axes, "x", left, right)
    logit_axis(axes, "y", bottom, top)
    for series, (each, mask) in enumerate(zip(results, masks, strict=True)):
        panels.draw_curve(axes, each.roc.signal, 1 - each.roc.background, tuple(mask), series)
    axes.set(xlabel="Signal kept", ylabel=f"{background.capitalize()} rejected", title="ROC")
