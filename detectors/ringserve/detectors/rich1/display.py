"""A RICH1 event, with the ring of each track's most probable species."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from ringserve.analysis.report.display import CIRCLE, Points
from ringserve.analysis.report.rings import draw_rings
from ringserve.batch import Arrays
from ringserve.detectors.rich1.geometry import Detector
from ringserve.runtime import Pipeline


def draw(
    left: Axes, right: Axes, pipeline: Pipeline, event: Arrays, outputs: Arrays, track: int | None
) -> list[Line2D]:
    detector = pipeline.bundle.detector(Detector)

    def ring(row: NDArray[Any], species: int) -> Points:
        return np.asarray(row[:2] + (detector.rings(row[2])[0][species] or np.nan) * CIRCLE)

    corners = np.array([(1, 1), (1, -1), (-1, -1), (-1, 1), (1, 1)])
    outline = corners * (detector.half_width, detector.half_height)
    return draw_rings(left, right, pipeline, event, outputs, track, ring, outline)
