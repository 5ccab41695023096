"""A RICH1 event, with the ring of each track's most probable species."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from ringserve.analysis.report.display import CIRCLE, Points
from ringserve.analysis.report.rings import draw_rings
from ringserve.batch import Arrays
from ringserve.detectors.rich1.calibration import Calibrator
from ringserve.detectors.rich1.constants import detector_with
from ringserve.runtime import Pipeline


def draw(
    left: Axes, right: Axes, pipeline: Pipeline, event: Arrays, outputs: Arrays, track: int | None
) -> list[Line2D]:
    calibrator = Calibrator(pipeline.bundle)
    constants = calibrator.constants
    detector = detector_with(calibrator.detector, constants)
    shift = np.array([constants.shift_x, constants.shift_y])

    def ring(row: NDArray[Any], species: int) -> Points:
        return np.asarray(row[:2] + shift + (detector.rings(row[2])[0][species] or np.nan) * CIRCLE)

    corners = np.array([(1, 1), (1, -1), (-1, -1), (-1, 1), (1, 1)])
    outline = corners * (detector.half_width, detector.half_height)
    return draw_rings(left, right, pipeline, event, outputs, track, ring, outline)


def expected_bands(
    pipeline: Pipeline, momenta: NDArray[np.float64], conditions: Mapping[str, float]
) -> NDArray[np.float64]:
    """[momenta, species]: the radius that each should have, or NaN below threshold."""
    calibrator = Calibrator(pipeline.bundle)
    constants = calibrator.constants._replace(**conditions)
    radii = detector_with(calibrator.detector, constants).rings(momenta)[0]
    return np.where(radii > 0, radii, np.nan)
