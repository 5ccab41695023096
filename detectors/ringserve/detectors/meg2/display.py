"""The chamber's hits, across and along the beam, with those that the mask keeps."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from ringserve.analysis.report.display import CIRCLE, GREY, Points, legend_key
from ringserve.analysis.report.style import COLOURS
from ringserve.batch import Arrays
from ringserve.detectors.meg2.geometry import Detector, hit_positions
from ringserve.runtime import Pipeline


def draw(
    across: Axes, along: Axes, pipeline: Pipeline, event: Arrays, outputs: Arrays, track: int | None
) -> list[Line2D]:
    detector = pipeline.bundle.detector(Detector)
    hits, tiles, kept = event["hits"], event["cluster"], outputs["mask"] > 0
    x, y = hit_positions(hits, detector).T
    groups = [("dropped", ~kept, "#bfbfbf", ".", False), ("kept", kept, COLOURS[0], "o", False)]
    if "label" in event:
        groups.append(("true signal", event["label"] > 0, COLOURS[1], "o", True))
    for _, rows, colour, marker, hollow in groups:
        look = {"fillstyle": "none", "ms": 8, "mew": 0.7} if hollow else {"ms": 4}
        across.plot(x[rows], y[rows], marker, color=colour, **look)
        along.plot(hits[rows, 1], _azimuth(x, y)[rows], marker, color=colour, **look)
    across.plot(tiles[:, 0], tiles[:, 1], "s", color=COLOURS[2])
    along.plot(tiles[:, 2], _azimuth(tiles[:, 0], tiles[:, 1]), "s", color=COLOURS[2])
    for radius in (detector.layer_radii[0], detector.layer_radii[-1]):
        across.plot(*(radius * CIRCLE).T, color=GREY, linewidth=0.5, zorder=0)
    along.set(xlabel="z [mm]", ylabel="Azimuth [degrees]", box_aspect=1)
    along.set_title(f"{kept.sum():,} of {len(kept):,} chamber hits kept")
    handles = [
        legend_key(name, colour, marker, hollow) for name, _, colour, marker, hollow in groups
    ]
    return [*handles, legend_key("timing tile", COLOURS[2], "s")]


def _azimuth(x: NDArray[Any], y: NDArray[Any]) -> Points:
    """From -270 to 90 degrees, so that the cut falls where the chamber is not read out."""
    return np.asarray((np.degrees(np.arctan2(y, x)) + 270) % 360 - 270)
