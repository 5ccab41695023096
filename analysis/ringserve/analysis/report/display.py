"""One event with a model's answer. The model's family draws the two panels."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from ringserve.analysis.report.style import literal
from ringserve.batch import Arrays
from ringserve.runtime import Pipeline
from ringserve.runtime.registry import tool

Points = NDArray[np.float64]

GREY = "#8c8c8c"
_TURN = np.linspace(0, 2 * np.pi, 91)
CIRCLE = np.column_stack([np.cos(_TURN), np.sin(_TURN)])


def display(
    pipeline: Pipeline, event: Arrays, outputs: Arrays, title: str, track: int | None = None
) -> Figure:
    """Draw an event, and mark the mistakes if it has its truth. Call it inside ``styled``.

    A RICH gets a close-up of ``track``, or of the fastest one that the model is sure of.
    """
    figure = Figure(figsize=(11, 6.1))
    left, right = figure.subplots(1, 2)
    left.set(title=literal(title), aspect="equal", xlabel="x [mm]", ylabel="y [mm]")
    draw = tool(pipeline.bundle.manifest.pipeline, "display").draw
    handles = draw(left, right, pipeline, event, outputs, track)
    figure.legend(
        handles=handles, loc="outside lower center", ncols=len(handles), columnspacing=1.2
    )
    return figure


def legend_key(label: str, colour: str, marker: str, hollow: bool = False) -> Line2D:
    face = "none" if hollow else colour
    return Line2D([], [], color=colour, marker=marker, mfc=face, linestyle="", label=label)
