"""The pfRICH's constants, its sensor plane and the Cherenkov relations.

Particles fly towards negative z. Kernels measure that direction as *depth*, which is zero at the
aerogel's back face and `gap` at the sensors.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import UsageError, setting
from ringserve.jit.kernels import kernel

SPECIES = ("e", "pi", "K", "p")
PDG_CODES = (11, 211, 321, 2212)
MASSES = (0.000510999, 0.139570, 0.493677, 0.938272)
LIGHT_SPEED = 299.792458

_MAY_BE_ZERO = (
    "index_spread",
    "beam_shift",
    "start_time_resolution",
    "stray_hits",
    "theta_scattering",
    "phi_scattering",
)
_ANY_SIGN = ("shift_x", "shift_y", "start_time")
# With no background at all, one hit off the ring would rule a species out.
_FEWEST_STRAY_HITS = 0.01

Doubles = NDArray[np.float64]
Vector = tuple[float, float, float]


class Cone(NamedTuple):
    """A mirror whose radius is `radius + slope * depth`."""

    radius: float
    slope: float


class Optics(NamedTuple):
    """A `Detector` in the form that kernels take. Conditions replace the first five fields."""

    mean_index: float
    max_yield: float
    shift_x: float
    shift_y: float
    start_time: float
    index_spread: float
    aerogel_distance: float
    thickness: float
    gap: float
    reflectivity: float
    tile_rows: tuple[int, ...]
    tile_pitch: float
    tile_width: float
    beam_shift: float
    pixel: float
    time_resolution: float
    stray_density: float
    theta_scattering: float
    phi_scattering: float
    max_hit_radius: float
    time_gate: float
    min_momentum: float
    max_momentum: float
    outer: Cone
    inner: Cone


@dataclass(frozen=True)
class Detector:
    """The constants of a proximity-focusing RICH; by default the pfRICH's, version 1.1.0."""

    refractive_index: float = setting(1.0405, "Mean refractive index of the aerogel")
    index_spread: float = setting(0.0009, "Spread of the index from photon to photon")
    max_yield: float = setting(17.5, "Photons at the speed of light, before any loss")
    shift_x: float = setting(0.0, "Added to a track's x to bring it onto its light, in mm")
    shift_y: float = setting(0.0, "Added to a track's y to bring it onto its light, in mm")
    start_time: float = setting(0.0, "Time of the collision on the hits' clock, in ns")
    aerogel_distance: float = setting(1243.0, "From the origin to the aerogel's front face, in mm")
    aerogel_thickness: float = setting(25.0, "Thickness of the aerogel, in mm")
    gap: float = setting(412.0, "From the aerogel's back face to the sensors, in mm")
    outer_front_radius: float = setting(623.0, "Outer mirror's radius at the aerogel, in mm")
    outer_back_radius: float = setting(570.0, "Outer mirror's radius at the sensors, in mm")
    inner_front_radius: float = setting(66.0, "Inner mirror's radius at the aerogel, in mm")
    inner_back_radius: float = setting(120.0, "Inner mirror's radius at the sensors, in mm")
    reflectivity: float = setting(0.9, "Chance that a photon survives a reflection")
    tile_rows: tuple[int, ...] = setting(
        (5, 7, 9, 9, 8, 9, 9, 7, 5), "Sensor tiles in each row; the middle row has no centre tile"
    )
    tile_pitch: float = setting(123.0, "Distance between the centres of tiles, in mm")
    tile_width: float = setting(104.0, "Active width of a tile, in mm")
    beam_shift: float = setting(40.0, "How far the middle row's tiles at x > 0 move out, in mm")
    pixel: float = setting(3.25, "Width of a sensor pixel, in mm")
    hit_time_resolution: float = setting(0.05, "Time resolution of one hit, in ns")
    start_time_resolution: float = setting(0.02, "Time error common to an event, in ns")
    stray_hits: float = setting(2.5, "Stray hits a track over the sensor disc, before dead areas")
    stray_window: float = setting(1.0, "Time over which stray hits arrive, in ns")
    theta_scattering: float = setting(0.00132, "Polar error of a 1 GeV track, in rad")
    phi_scattering: float = setting(0.013, "Azimuthal error of a 1 GeV track, in rad")
    max_hit_radius: float = setting(650.0, "Hits farther from the beam are dropped, in mm")
    time_gate: float = setting(25.0, "Hits farther in time from the collision are dropped, in ns")
    min_momentum: float = setting(0.8, "Lowest momentum that is identified, in GeV")
    max_momentum: float = setting(13.0, "Highest momentum that is identified, in GeV")

    def __post_init__(self) -> None:
        object.__setattr__(self, "tile_rows", tuple(self.tile_rows))
        for name, value in vars(self).items():
            may_be_zero = name in _MAY_BE_ZERO
            if name in _ANY_SIGN:
                if not math.isfinite(value):
                    raise UsageError(f"{name} must be finite, not {value}")
            elif name != "tile_rows" and not (0 < value < math.inf or (may_be_zero and value == 0)):
                lowest = "0 or more" if may_be_zero else "positive"
                raise UsageError(f"{name} must be finite and {lowest}, not {value}")
        for small, large in (
            ("min_momentum", "max_momentum"),
            ("inner_front_radius", "outer_front_radius"),
            ("inner_back_radius", "outer_back_radius"),
        ):
            if getattr(self, small) >= getattr(self, large):
                raise UsageError(f"{small} must be below {large}")
        if self.refractive_index <= 1:
            raise UsageError(f"refractive_index must be above 1, not {self.refractive_index}")
        if self.reflectivity > 1 or self.tile_width > self.tile_pitch:
            raise UsageError("reflectivity must be at most 1, and tile_width at most tile_pitch")
        even_rows = [row for row, tiles in enumerate(self.tile_rows) if tiles % 2 == 0]
        if even_rows != [(len(self.tile_rows) - 1) / 2]:
            raise UsageError(
                "tile_rows needs a middle row with an even number of tiles, between rows with "
                f"odd numbers, not {self.tile_rows}"
            )

    @property
    def is_offset(self) -> bool:
        """Whether it has a shift or a start time, which a bundle of format 1 cannot express."""
        return any(getattr(self, name) for name in _ANY_SIGN)

    @property
    def optics(self) -> Optics:
        """The constants for kernels. Build them once, not for every request."""
        disc = math.pi * self.outer_back_radius**2
        return Optics(
            mean_index=float(self.refractive_index),
            max_yield=float(self.max_yield),
            shift_x=float(self.shift_x),
            shift_y=float(self.shift_y),
            start_time=float(self.start_time),
            index_spread=float(self.index_spread),
            aerogel_distance=float(self.aerogel_distance),
            thickness=float(self.aerogel_thickness),
            gap=float(self.gap),
            outer=self._cone(self.outer_front_radius, self.outer_back_radius),
            inner=self._cone(self.inner_front_radius, self.inner_back_radius),
            reflectivity=float(self.reflectivity),
            tile_rows=self.tile_rows,
            tile_pitch=float(self.tile_pitch),
            tile_width=float(self.tile_width),
            beam_shift=float(self.beam_shift),
            pixel=float(self.pixel),
            time_resolution=math.hypot(self.hit_time_resolution, self.start_time_resolution),
            stray_density=max(self.stray_hits, _FEWEST_STRAY_HITS) / (disc * self.stray_window),
            theta_scattering=float(self.theta_scattering),
            phi_scattering=float(self.phi_scattering),
            max_hit_radius=float(self.max_hit_radius),
            time_gate=float(self.time_gate),
            min_momentum=float(self.min_momentum),
            max_momentum=float(self.max_momentum),
        )

    def _cone(self, front: float, back: float) -> Cone:
        return Cone(float(front), (back - front) / self.gap)


@kernel
def inverse_beta(momentum: float, mass: float) -> float:
    """1 / beta = sqrt(1 + m² / p²)."""
    return math.sqrt(1 + (mass / momentum) ** 2)


@kernel
def cherenkov_angle(index: float, slowness: float) -> float:
    """cos(theta) = 1 / (n beta), where `slowness` is 1 / beta; zero below threshold."""
    return math.acos(min(slowness / index, 1.0))


@kernel
def saturation(index: float) -> float:
    """sin²(theta_max) = 1 - 1 / n², to which the yield of a fast particle is proportional."""
    return 1 - 1 / index**2


@kernel
def mean_yield(optics: Optics, sin: float) -> float:
    """N = N_max sin²(theta) / sin²(theta_max), before mirror and dead-area losses."""
    return optics.max_yield * sin**2 / saturation(optics.mean_index)


@kernel
def tile_centre(optics: Optics, x: float, y: float) -> tuple[float, float]:
    """Return the centre of the tile whose active area holds a point, or NaN if there is none."""
    middle = len(optics.tile_rows) // 2
    if not abs(y) < (middle + 0.5) * optics.tile_pitch:
        return math.nan, math.nan
    row = min(max(int(y / optics.tile_pitch + middle + 0.5), 0), 2 * middle)
    shift = optics.beam_shift if row == middle and x > 0 else 0.0
    first, last = (1 if row == middle else 0), optics.tile_rows[row] // 2
    steps = (abs(x) - shift) / optics.tile_pitch + 0.5
    if not first <= steps < last + 1:
        return math.nan, math.nan
    centre_x = math.copysign(int(steps) * optics.tile_pitch + shift, x)
    centre_y = (row - middle) * optics.tile_pitch
    if max(abs(x - centre_x), abs(y - centre_y)) > optics.tile_width / 2:
        return math.nan, math.nan
    return centre_x, centre_y
