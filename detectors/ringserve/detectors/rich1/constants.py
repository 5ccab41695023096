"""How a real RICH1 differs from the nominal `Detector` that a model was trained for."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import UsageError
from ringserve.detectors.rich1.geometry import Detector, Optics
from ringserve.jit.kernels import kernel
from ringserve.jit.vectors import inner_kernel

Numbers = NDArray[np.float64]
MOST_TAIL_POWER = 64


class Constants(NamedTuple):
    """The state of the detector in one event. All but the last are conditions too."""

    refractive_index: float
    shift_x: float
    shift_y: float
    centre_error: float
    light: float
    """The yield, as a share of the nominal detector's at this index."""
    resolution: float


@dataclass(frozen=True)
class Corrections:
    """The ``calibration`` section of a manifest's settings. By default it changes nothing."""

    self_calibration: bool = False
    """Whether each event fits its own constants."""
    flag_mismatch: bool = False
    """Whether an event whose light does not match its tracks gets status 4."""
    tail_power: int = 0
    """Above 0, the odds of an unlikely species fall as this power of its deficit in ln L."""
    refractive_index: float | None = None
    shift_x: float = 0.0
    shift_y: float = 0.0
    centre_error: float = 0.0
    light: float = 1.0
    resolution: float | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.tail_power <= MOST_TAIL_POWER:
            raise UsageError(f"tail_power must lie in 0-{MOST_TAIL_POWER}, not {self.tail_power}")

    def constants(self, detector: Detector) -> Constants:
        """Those that an event starts from, if its request states none."""
        index = self.refractive_index or detector.refractive_index
        resolution = self.resolution or detector.resolution
        values = index, self.shift_x, self.shift_y, self.centre_error, self.light, resolution
        return Constants(*map(float, values))

    def starting_from(self, constants: Constants) -> "Corrections":
        """The same settings, with other constants."""
        values: dict[str, Any] = {name: float(each) for name, each in constants._asdict().items()}
        return replace(self, **values)


def limits(detector: Detector) -> tuple[Constants, Constants]:
    """The lowest and the highest constants that still describe ``detector``."""
    excess, radius, sigma = detector.refractive_index - 1, detector.max_radius, detector.resolution
    return (
        Constants(1 + excess / 2, -radius, -radius, 0.0, 0.05, sigma / 3),
        Constants(1 + excess * 1.5, radius, radius, radius / 10, 5.0, sigma * 3),
    )


def detector_with(detector: Detector, constants: Constants) -> Detector:
    """What ``detector`` becomes under ``constants``."""
    return Detector(*optics_with(detector.optics, Constants(*map(float, constants)), 0.0))


@inner_kernel
def constants_in(row: Numbers) -> Constants:
    """Read a row of an array."""
    return Constants(row[0], row[1], row[2], row[3], row[4], row[5])


@inner_kernel
def put_constants(row: Numbers, constants: Constants) -> None:
    """Write a row of an array."""
    for column, value in enumerate(constants):
        row[column] = value


@kernel
def optics_with(nominal: Optics, constants: Constants, blur: float) -> Optics:
    """Return the detector under ``constants``, with ``blur`` added to its resolution.

    The mirrors stay, so the largest radius follows tan θ = √(n² - 1) and the yield sin² θ.
    """
    index = constants.refractive_index
    tan2 = (index**2 - 1) / (nominal.refractive_index**2 - 1)
    sin2 = tan2 * (nominal.refractive_index / index) ** 2
    return Optics(
        index,
        nominal.max_radius * math.sqrt(tan2),
        nominal.max_yield * sin2 * constants.light,
        math.sqrt(constants.resolution**2 + blur**2),
        nominal.half_width,
        nominal.half_height,
        nominal.min_momentum,
        nominal.max_momentum,
    )
