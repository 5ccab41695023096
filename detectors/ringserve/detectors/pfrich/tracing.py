"""Follow photons from the aerogel to the sensor plane."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ringserve.detectors.pfrich.geometry import (
    LIGHT_SPEED,
    MASSES,
    SPECIES,
    Cone,
    Detector,
    Optics,
    Vector,
    cherenkov_angle,
    inverse_beta,
    saturation,
)
from ringserve.jit.kernels import kernel
from ringserve.jit.vectors import inner_kernel

MAX_REFLECTIONS = 8
ACCEPTANCE_RAYS = 12
_AZIMUTHS = np.linspace(0, 2 * np.pi, 48, endpoint=False)
_SPOKES = np.column_stack([np.cos(_AZIMUTHS), np.sin(_AZIMUTHS)])


class Arrival(NamedTuple):
    """Where a photon meets the sensor plane and after how long; NaN for one that is lost."""

    x: float
    y: float
    time: float
    reflections: int


@inner_kernel
def tilted(axis: Vector, u: float, v: float, cos: float) -> Vector:
    """Turn the unit vector (u, v, cos) by the shortest rotation from the depth axis to `axis`."""
    ax, ay, depth = axis
    along = cos - (ax * u + ay * v) / (1 + depth)
    return u + ax * along, v + ay * along, depth * cos - ax * u - ay * v


@kernel
def on_cone(axis: Vector, angle: float, azimuth: float) -> Vector:
    """Return the unit vector at `angle` to `axis`, which must have a positive depth component."""
    u, v = math.sin(angle) * math.cos(azimuth), math.sin(angle) * math.sin(azimuth)
    return tilted(axis, u, v, math.cos(angle))


@inner_kernel
def spoke(axis: Vector, sin: float, cos: float, ray: int, rays: int) -> Vector:
    """As `on_cone`, for one of a number of evenly spaced `rays` that divides 48."""
    row = ray * (len(_SPOKES) // rays)
    return tilted(axis, sin * _SPOKES[row, 0], sin * _SPOKES[row, 1], cos)


@inner_kernel
def distance_to(cone: Cone, outwards: bool, point: Vector, direction: Vector) -> float:
    """Solve x² + y² = (radius + slope depth)² along a ray; infinite if it never crosses."""
    radius, growth = cone.radius + cone.slope * point[2], cone.slope * direction[2]
    a = direction[0] ** 2 + direction[1] ** 2 - growth**2
    b = point[0] * direction[0] + point[1] * direction[1] - radius * growth
    discriminant = b * b - a * (point[0] ** 2 + point[1] ** 2 - radius**2)
    if discriminant <= 0:
        return math.inf
    distance = ((1.0 if outwards else -1.0) * math.sqrt(discriminant) - b) / a
    return distance if distance > 1e-6 else math.inf


@inner_kernel
def reflect(cone: Cone, point: Vector, direction: Vector) -> Vector:
    """d' = d - 2 (d.N) N / N², with N = (cos(phi), sin(phi), -slope)."""
    radius = math.sqrt(point[0] ** 2 + point[1] ** 2)
    cos, sin = point[0] / radius, point[1] / radius
    dx, dy, depth = direction
    twice = 2 * (dx * cos + dy * sin - depth * cone.slope) / (1 + cone.slope**2)
    return dx - twice * cos, dy - twice * sin, depth + twice * cone.slope


@inner_kernel
def advance(point: Vector, direction: Vector, distance: float) -> Vector:
    """Move along a ray."""
    return (
        point[0] + distance * direction[0],
        point[1] + distance * direction[1],
        point[2] + distance * direction[2],
    )


@kernel
def trace(optics: Optics, point: Vector, direction: Vector, index: float) -> Arrival:
    """Refract a photon at the aerogel's back face (Snell), then bounce it between the cones."""
    lost = Arrival(math.nan, math.nan, math.nan, 0)
    sin_squared = index**2 * (direction[0] ** 2 + direction[1] ** 2)
    if direction[2] <= 0 or sin_squared >= 1:
        return lost
    inside = -point[2] / direction[2]
    point = advance(point, direction, inside)
    if not optics.inner.radius**2 < point[0] ** 2 + point[1] ** 2 < optics.outer.radius**2:
        return lost
    direction = (index * direction[0], index * direction[1], math.sqrt(1 - sin_squared))
    optical_path = index * inside
    for reflections in range(MAX_REFLECTIONS + 1):
        to_sensors = (optics.gap - point[2]) / direction[2]
        to_outer = distance_to(optics.outer, True, point, direction)
        to_inner = distance_to(optics.inner, False, point, direction)
        step = min(to_sensors, to_outer, to_inner)
        point = advance(point, direction, step)
        optical_path += step
        if to_sensors <= min(to_outer, to_inner):
            return Arrival(point[0], point[1], optical_path / LIGHT_SPEED, reflections)
        direction = reflect(optics.outer if to_outer < to_inner else optics.inner, point, direction)
        if not direction[2] > 0:
            break
    return lost


@kernel
def acceptance(optics: Optics, centre: Vector, axis: Vector) -> float:
    """Return the share of the widest ring that is detected, with dead areas averaged out.

    One smooth figure serves every species: counting rays on single tiles would tell apart, by
    chance, two hypotheses whose rings almost coincide.
    """
    sin, cos, surviving = math.sqrt(saturation(optics.mean_index)), 1 / optics.mean_index, 0.0
    for ray in range(ACCEPTANCE_RAYS):
        direction = spoke(axis, sin, cos, ray, ACCEPTANCE_RAYS)
        arrival = trace(optics, centre, direction, optics.mean_index)
        if not math.isnan(arrival.x):
            surviving += optics.reflectivity**arrival.reflections
    return surviving / ACCEPTANCE_RAYS * (optics.tile_width / optics.tile_pitch) ** 2


def expected_ring(
    detector: Detector, track: ArrayLike, species: str, points: int = 360
) -> NDArray[np.float64]:
    """Trace the ring that a track would leave on the sensor plane.

    Parameters
    ----------
    detector
    track
        x and y at the aerogel's mid-plane, then px, py and pz.
    species
        One of "e", "pi", "K" and "p".
    points
        How many rays to follow.

    Returns
    -------
    ndarray of shape (points, 2)
        x and y in order of azimuth; NaN where the light is lost or there is none.
    """
    x, y, px, py, pz = (float(value) for value in np.asarray(track)[:5])
    optics, momentum = detector.optics, math.hypot(px, py, pz)
    centre = (x + optics.shift_x, y + optics.shift_y, -optics.thickness / 2)
    ring = np.full((points, 2), np.nan)
    if not (pz < 0 and math.isfinite(momentum)):
        return ring
    angle = cherenkov_angle(
        optics.mean_index, inverse_beta(momentum, MASSES[SPECIES.index(species)])
    )
    if angle > 0:
        axis = (px / momentum, py / momentum, -pz / momentum)
        for row, azimuth in enumerate(np.linspace(0, 2 * np.pi, points)):
            direction = on_cone(axis, angle, azimuth)
            ring[row] = trace(optics, centre, direction, optics.mean_index)[:2]
    return ring
