"""What a track of known momentum does in RICH1: ring radii, photon yields and status."""

import math
from dataclasses import astuple, dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ringserve.batch import Floats, Ints, Status, UsageError, setting
from ringserve.jit.kernels import kernel
from ringserve.jit.vectors import step_kernel

SPECIES = ("e", "mu", "pi", "K", "p")
PDG_CODES = (11, 13, 211, 321, 2212)
MASSES = (0.000510999, 0.105658, 0.139570, 0.493677, 0.938272)
ELECTRON, MUON, PION, KAON, PROTON = range(5)

# Light is sought out to this many resolutions beyond the largest ring.
REACH_SIGMAS = 4.0


class Optics(NamedTuple):
    """A `Detector` in the form that kernels take."""

    refractive_index: float
    max_radius: float
    max_yield: float
    resolution: float
    half_width: float
    half_height: float
    min_momentum: float
    max_momentum: float


@dataclass(frozen=True)
class Detector:
    """The constants of a gas RICH with round rings on a flat sensor plane; RICH1's by default."""

    refractive_index: float = setting(1.0014, "Refractive index of the radiator")
    max_radius: float = setting(100.0, "Radius of a ring at the speed of light, in mm")
    max_yield: float = setting(60.0, "Mean number of hits on a ring at the speed of light")
    resolution: float = setting(1.5, "Radial spread of a ring's hits, in mm")
    half_width: float = setting(600.0, "The sensor plane spans plus and minus this in x, in mm")
    half_height: float = setting(600.0, "The sensor plane spans plus and minus this in y, in mm")
    min_momentum: float = setting(0.001, "Lowest momentum that is identified, in GeV")
    max_momentum: float = setting(100.0, "Highest momentum that is identified, in GeV")

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 < value < math.inf:
                raise UsageError(f"{name} must be positive and finite, not {value}")
        if self.refractive_index <= 1:
            raise UsageError(f"refractive_index must be above 1, not {self.refractive_index}")
        if self.min_momentum >= self.max_momentum:
            raise UsageError("min_momentum must be below max_momentum")
        # These bound the grid of cells, and keep a ring's profile within float32.
        if not self.max_radius / 1000 <= self.resolution <= self.max_radius:
            raise UsageError("resolution must lie between max_radius / 1000 and max_radius")
        if max(self.half_width, self.half_height) > 100 * self.max_radius:
            raise UsageError("half_width and half_height must be at most 100 x max_radius")

    @property
    def reach(self) -> float:
        """How far from a ring's centre its hits can lie, in mm."""
        return self.max_radius + REACH_SIGMAS * self.resolution

    @property
    def thresholds(self) -> NDArray[np.float64]:
        """The momentum above which each species gives light: m / sqrt(n² - 1)."""
        return np.array([mass / math.sqrt(self.refractive_index**2 - 1) for mass in MASSES])

    @property
    def optics(self) -> Optics:
        """The constants for kernels. Build them once, not for every request."""
        return Optics(*map(float, astuple(self)))

    def rings(self, momenta: ArrayLike) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the radius and mean yield of every species' ring.

        Parameters
        ----------
        momenta
            Positive momenta in GeV, of any shape.

        Returns
        -------
        radii, yields
            Each has one more axis than `momenta`, over `SPECIES`, and is 0 below threshold.
        """
        momenta = np.asarray(momenta, np.float64)
        radii, yields = _rings(self.optics, momenta.flatten())
        shape = (*momenta.shape, len(SPECIES))
        return radii.reshape(shape), yields.reshape(shape)


@kernel
def ring(optics: Optics, momentum: float, mass: float) -> tuple[float, float]:
    """Return a ring's radius and mean yield, both 0 below threshold.

    With cos θ = 1 / (n β), the radius grows as tan θ and the yield as sin² θ.
    """
    n2 = optics.refractive_index**2
    cos2 = (1.0 + (mass / momentum) ** 2) / n2
    if not cos2 < 1.0:
        return 0.0, 0.0
    sin2 = 1.0 - cos2
    radius = optics.max_radius * math.sqrt(sin2 / (cos2 * (n2 - 1.0)))
    return radius, optics.max_yield * sin2 * n2 / (n2 - 1.0)


@kernel
def reach_of(optics: Optics) -> float:
    """`Detector.reach`, for kernels."""
    return optics.max_radius + REACH_SIGMAS * optics.resolution


@kernel
def on_plane(optics: Optics, x: float, y: float) -> bool:
    """Whether a hit lies on the sensors. Models ignore those that do not."""
    return (abs(x) <= optics.half_width) & (abs(y) <= optics.half_height)


@step_kernel
def status_of(optics: Optics, x: float, y: float, momentum: float) -> int:
    """Return the `Status` of one track."""
    if not (abs(x) < math.inf and abs(y) < math.inf and 0 < momentum < math.inf):
        return Status.NON_PHYSICAL.value
    # In float32, as momenta are, so that one typed as the limit itself is inside.
    if not np.float32(optics.min_momentum) <= momentum <= np.float32(optics.max_momentum):
        return Status.OUT_OF_RANGE.value
    gap_x = max(abs(x) - optics.half_width, 0.0)
    gap_y = max(abs(y) - optics.half_height, 0.0)
    if gap_x**2 + gap_y**2 > reach_of(optics) ** 2:
        return Status.NO_LIGHT.value
    return Status.GOOD.value


@kernel
def track_status(optics: Optics, tracks: Floats) -> Ints:
    """Return the `Status` of each row of `tracks`."""
    status = np.empty(len(tracks), np.int64)
    for row in range(len(tracks)):
        status[row] = status_of(optics, tracks[row, 0], tracks[row, 1], tracks[row, 2])
    return status


@kernel
def _rings(
    optics: Optics, momenta: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    radii = np.empty((len(momenta), len(MASSES)))
    yields = np.empty_like(radii)
    for row, momentum in enumerate(momenta):
        for species, mass in enumerate(MASSES):
            radii[row, species], yields[row, species] = ring(optics, momentum, mass)
    return radii, yields
