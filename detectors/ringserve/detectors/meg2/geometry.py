"""Where the drift chamber's stereo wires run.

A wire is straight. With s = tan(twist) z / half_length it lies at r = r0 sqrt(1 + s²) and
phi = first_phi - 2 pi k / wires_per_layer ± atan(s), with the minus sign on even layers.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ringserve.batch import Floats, InvalidArgumentError, UsageError, read_only, setting
from ringserve.jit.kernels import kernel


class Chamber(NamedTuple):
    """A `Detector` in the form that kernels take."""

    radii: NDArray[np.float64]
    wires_per_layer: int
    live_wires: int
    first_phi: float
    pitch: float
    """The angle between neighbouring wires."""
    twist_per_mm: float
    half_length: float
    drift_speed: float


@dataclass(frozen=True)
class Detector:
    """The constants of a stereo drift chamber; MEG II's by default."""

    layer_radii: tuple[float, ...] = setting(
        (230.3, 223.2, 215.7, 209.1, 201.8, 195.7, 189.5, 183.6, 177.5),
        "Radius of each layer at z = 0, outermost first, in mm",
    )
    wires_per_layer: int = setting(192, "Wires in a full turn; wire id = this x layer + k")
    live_wires: int = setting(128, "Wires of each layer that are read out, from k = 0")
    first_phi: float = setting(math.radians(29.3), "Azimuth of wire k = 0 at z = 0, in rad")
    twist: float = setting(math.radians(30), "Azimuth from a wire's middle to its end, in rad")
    half_length: float = setting(956.0, "The wires span plus and minus this in z, in mm")
    drift_speed: float = setting(0.027, "Drift speed, in mm/ns")

    def __post_init__(self) -> None:
        radii = (math.inf, *self.layer_radii, 0.0)
        if not self.layer_radii or not all(outer > inner for outer, inner in pairwise(radii)):
            raise UsageError("layer_radii must be positive, and fall from the outermost layer in")
        if not 0 < self.live_wires <= self.wires_per_layer:
            raise UsageError("live_wires must be from 1 to wires_per_layer")
        if not (abs(self.twist) < math.pi / 2 and abs(self.first_phi) <= 2 * math.pi):
            raise UsageError("twist and first_phi are angles in rad, twist below a right angle")
        if not (0 < self.half_length < math.inf and 0 < self.drift_speed < math.inf):
            raise UsageError("half_length and drift_speed must be positive and finite")

    @property
    def wires(self) -> int:
        return len(self.layer_radii) * self.wires_per_layer

    @property
    def chamber(self) -> Chamber:
        return Chamber(
            np.array(self.layer_radii, np.float64),
            int(self.wires_per_layer),
            int(self.live_wires),
            float(self.first_phi),
            2 * math.pi / self.wires_per_layer,
            math.tan(self.twist) / self.half_length,
            float(self.half_length),
            float(self.drift_speed),
        )

    def check_wires(self, hits: Floats) -> None:
        """Raise InvalidArgumentError unless every hit names a wire of this chamber."""
        ids = hits[:, 0]
        if (row := first_unknown_wire(read_only(hits), self.wires)) >= 0:
            fault = "out of range" if float(ids[row]).is_integer() else "not a whole number"
            raise InvalidArgumentError(
                f"hits row {row} has wire id {ids[row]!s}, which is {fault}; send an integer from "
                f"0 to {self.wires - 1} ({self.wires_per_layer} x layer + k) in the first column"
            )


@kernel
def first_unknown_wire(hits: Floats, wires: int) -> int:
    """The first row whose id is not a whole number below ``wires``, or -1."""
    for row in range(len(hits)):
        if not (0 <= hits[row, 0] < wires and hits[row, 0] == int(hits[row, 0])):
            return row
    return -1


@kernel
def stereo_sign(layer: int) -> float:
    """Which way the wires of ``layer`` turn as z grows."""
    return 2.0 * (layer & 1) - 1.0


def hit_positions(hits: ArrayLike, detector: Detector) -> NDArray[np.float64]:
    """The x and y, as an array [H, 2], of each hit's wire at the hit's z."""
    chamber = detector.chamber
    wire, z = np.atleast_2d(np.asarray(hits, np.float64)).T[:2]
    layer, k = np.divmod(wire.astype(np.int64), chamber.wires_per_layer)
    turn = np.where(layer % 2, 1, -1) * chamber.twist_per_mm * z
    middle = chamber.radii[layer] * np.exp(1j * (chamber.first_phi - chamber.pitch * k))
    point = middle * (1 + 1j * turn)
    return np.column_stack([point.real, point.imag])
