"""A pfRICH event, with the ring of each track's most probable species; and each species' angle."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from ringserve.analysis.report.display import CIRCLE, Points
from ringserve.analysis.report.rings import draw_rings
from ringserve.batch import Arrays
from ringserve.detectors.pfrich.geometry import MASSES, SPECIES, Detector, Doubles
from ringserve.detectors.pfrich.tracing import expected_ring
from ringserve.runtime import Pipeline


def draw(
    left: Axes, right: Axes, pipeline: Pipeline, event: Arrays, outputs: Arrays, track: int | None
) -> list[Line2D]:
    detector = pipeline.bundle.detector(Detector)

    def ring(row: NDArray[Any], species: int) -> Points:
        return expected_ring(detector, row, SPECIES[species])

    outline = detector.outer_back_radius * CIRCLE
    return draw_rings(left, right, pipeline, event, outputs, track, ring, outline)


def expected_bands(
    pipeline: Pipeline, momenta: Doubles, conditions: Mapping[str, float]
) -> Doubles:
    """Return each species' Cherenkov angle in rad, [momenta, species]; NaN below threshold."""
    index = conditions.get("refractive_index", pipeline.bundle.detector(Detector).refractive_index)
    cos = np.hypot(momenta[:, None], MASSES) / (index * momenta[:, None])
    return np.arccos(np.where(cos < 1, cos, np.nan))
