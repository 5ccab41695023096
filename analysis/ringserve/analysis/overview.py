"""An event of any model that brings no display of its own, drawn from its signature alone."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from ringserve.analysis.report.style import literal
from ringserve.batch import Arrays, Input, Signature


def overview(signature: Signature, event: Arrays, outputs: Arrays, title: str) -> Figure:
    """A panel for each input's first two columns, and one for the answers. Use ``styled``."""
    figure = Figure(figsize=(5.5 * (len(signature.inputs) + 1), 5.5))
    *panels, last = figure.subplots(1, len(signature.inputs) + 1)
    figure.suptitle(literal(title))
    first = signature.outputs[0]
    answers = outputs[first.name].reshape(len(event[first.per]), max(len(first.columns), 1))
    truth = signature.truth
    for axes, spec in zip(panels, signature.inputs, strict=True):
        if truth and truth.per == spec.name and truth.name in event:
            _rows(axes, spec, event[spec.name], event[truth.name], truth.name)
        else:
            _rows(axes, spec, event[spec.name], None, "")
    for values, name in zip(answers.T, first.columns or (first.name,), strict=True):
        last.plot(values, "o", label=literal(name))
    last.set(xlabel=literal(f"row of {first.per}"), ylabel=literal(first.name))
    last.legend()
    return figure


def _rows(
    axes: Axes, spec: Input, rows: NDArray[Any], colours: NDArray[Any] | None, meaning: str
) -> None:
    labels = [f"{n} [{u}]" if u else n for n, u in zip(spec.columns, spec.units, strict=True)]
    if len(labels) == 1:
        labels, rows = ["row", *labels], np.column_stack([np.arange(len(rows)), rows])
    points = axes.scatter(rows[:, 0], rows[:, 1], s=14, c=colours)
    axes.set(title=literal(spec.name), xlabel=literal(labels[0]), ylabel=literal(labels[1]))
    if colours is not None and len(rows):
        axes.figure.colorbar(points, ax=axes, label=literal(meaning))
