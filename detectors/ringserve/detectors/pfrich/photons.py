"""Trace hits back to a track: the Cherenkov angle of each way that a photon could have come.

A hit has up to three such paths: direct, off the outer cone and off the inner cone. Photons are
taken to start on the track at the aerogel's mid-plane.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Ints
from ringserve.detectors.pfrich.geometry import (
    LIGHT_SPEED,
    Doubles,
    Optics,
    Vector,
    cherenkov_angle,
)
from ringserve.detectors.pfrich.mirrors import (
    HIT_X,
    HIT_Y,
    IMAGE_DEPTH,
    IMAGE_X,
    IMAGE_Y,
    MIRROR_ROWS,
    ROW,
    RUN,
    in_fours,
    mirror_images,
)
from ringserve.jit.kernels import kernel
from ringserve.jit.vectors import inner_kernel, step_kernel

# The columns of a table of photon paths.
HIT, ANGLE, COS, SHARPNESS, EMISSION_TIME, SOLID_ANGLE, PATH_COLUMNS = range(7)
# Further rows of a run's working memory. Route r of hit i has the place r RUN + i in the first
# three. The others list the routes that exist, and what becomes of each.
_ROUTE_X, _ROUTE_Y, _ROUTE_DEPTH, _X, _Y, _DEPTH, _COS, _SHARPNESS, _FLIGHT, _SPREAD, _ROWS = range(
    MIRROR_ROWS, MIRROR_ROWS + 11 * ROW, ROW
)

ANGLE_MARGIN = 0.035
"""Paths up to this far beyond the saturation angle are kept, in rad."""


class Track(NamedTuple):
    """A track at the aerogel's mid-plane, with depth as the third coordinate."""

    centre: Vector
    axis: Vector
    momentum: float
    light_time: float
    """When light from the collision would get there."""


@kernel
def track_at_aerogel(optics: Optics, row: NDArray[np.float32]) -> Track:
    """Read one row of `tracks`."""
    x, y = np.float64(row[0]) + optics.shift_x, np.float64(row[1]) + optics.shift_y
    px, py, pz = np.float64(row[2]), np.float64(row[3]), np.float64(row[4])
    momentum = math.sqrt(px * px + py * py + pz * pz)
    distance = math.sqrt(x * x + y * y + (optics.aerogel_distance + optics.thickness / 2) ** 2)
    axis = (px / momentum, py / momentum, -pz / momentum)
    return Track((x, y, -optics.thickness / 2), axis, momentum, distance / LIGHT_SPEED)


@inner_kernel
def aim(optics: Optics, source: Vector, target: Vector) -> tuple[Vector, float, float]:
    """Return the direction in the aerogel that refracts to `target`, and both path lengths.

    Seen from the gas, the source lies k times as deep as it is, where by Snell's law
    k = tan(inside) / tan(gas) = 1 / sqrt(n² + (n² - 1) tan²(gas)).
    """
    dx, dy = target[0] - source[0], target[1] - source[1]
    across_squared, n = dx * dx + dy * dy, optics.mean_index
    tan_squared = across_squared / (target[2] - source[2] / n) ** 2
    depth = target[2] - source[2] / math.sqrt(n * n + (n * n - 1) * tan_squared)
    apparent = math.sqrt(across_squared + depth * depth)
    ux, uy = dx / (n * apparent), dy / (n * apparent)
    forward = math.sqrt(1 - ux * ux - uy * uy)
    return (ux, uy, forward), -source[2] / forward, apparent * target[2] / depth


@inner_kernel
def sharpness(optics: Optics, track: Track, cos: float, distance: float) -> float:
    """1 / sigma, for the errors from emission depth, index, pixels and tracking in quadrature."""
    sin_squared, nearness = max(1 - cos * cos, 1e-3), 1 / distance
    depth = (optics.thickness / track.axis[2]) ** 2 / 12 * sin_squared
    index = (optics.index_spread / optics.mean_index * cos) ** 2 / sin_squared
    lever = 1 + track.light_time * LIGHT_SPEED * nearness
    pointing = optics.theta_scattering**2 + optics.phi_scattering**2 * (1 - track.axis[2] ** 2)
    tracking = pointing * (lever / track.momentum) ** 2 / 2
    return 1 / math.sqrt((depth + optics.pixel**2 / 12) * nearness**2 + index + tracking)


@inner_kernel
def routes_in_reach(optics: Optics, track: Track, widest: float) -> tuple[bool, bool, bool]:
    """Whether light within `widest` of the track can come directly, and off either cone."""
    sin_gas = min(optics.mean_index * math.sin(min(math.acos(track.axis[2]) + widest, 1.5)), 0.99)
    reach = (optics.gap + optics.thickness / 2) * sin_gas / math.sqrt(1 - sin_gas**2)
    radius = math.sqrt(track.centre[0] ** 2 + track.centre[1] ** 2)
    outer, inner = optics.outer, optics.inner
    return (
        True,
        radius + reach > outer.radius + min(outer.slope, 0.0) * optics.gap,
        radius - reach < inner.radius + max(inner.slope, 0.0) * optics.gap,
    )


@step_kernel
def list_routes(
    optics: Optics,
    source: Vector,
    in_reach: tuple[bool, ...],
    run: Doubles,
    work: Doubles,
    places: Ints,
) -> int:
    """List the points at which a run's photons may have aimed, by hit, and return how many."""
    # Spare places get real numbers too, as leftover bits may be denormal and slow.
    for i in range(in_fours(len(run))):
        work[HIT_X + i] = work[_ROUTE_X + i] = run[min(i, len(run) - 1), 0]
        work[HIT_Y + i] = work[_ROUTE_Y + i] = run[min(i, len(run) - 1), 1]
        work[_ROUTE_DEPTH + i] = optics.gap
    for route in range(1, 3):
        if in_reach[route]:
            cone = optics.outer if route == 1 else optics.inner
            mirror_images(cone, source, optics.gap, len(run), work)
            for i in range(in_fours(len(run))):
                work[_ROUTE_X + route * RUN + i] = work[IMAGE_X + i]
                work[_ROUTE_Y + route * RUN + i] = work[IMAGE_Y + i]
                work[_ROUTE_DEPTH + route * RUN + i] = work[IMAGE_DEPTH + i]
    count = np.uint64(0)
    for i in range(len(run)):
        for route in range(3):
            if in_reach[route]:
                place = places[count] = route * RUN + i
                work[_X:][count], work[_Y:][count] = work[_ROUTE_X + place], work[_ROUTE_Y + place]
                depth = work[_DEPTH:][count] = work[_ROUTE_DEPTH + place]
                count += np.uint64(depth > 0)
    routes = int(np.int64(count))
    for i in range(routes, in_fours(routes)):
        work[_X + i] = work[_Y + i] = work[_DEPTH + i] = optics.gap
    return routes


@step_kernel
def follow_routes(optics: Optics, track: Track, routes: int, work: Doubles) -> None:
    """Find each listed route's angle to the track, and all else that makes it a path."""
    for i in range(in_fours(routes)):
        target = work[_X + i], work[_Y + i], work[_DEPTH + i]
        (ux, uy, forward), inside, in_gas = aim(optics, track.centre, target)
        cos = work[_COS + i] = ux * track.axis[0] + uy * track.axis[1] + forward * track.axis[2]
        distance = inside + in_gas
        work[_SHARPNESS + i] = sharpness(optics, track, cos, distance)
        work[_FLIGHT + i] = (optics.mean_index * inside + in_gas) / LIGHT_SPEED
        work[_SPREAD + i] = target[2] ** 2 / (
            (in_gas * distance * optics.mean_index) ** 2 * forward
        )


@kernel
def photon_paths(optics: Optics, track: Track, hits: Doubles, paths: Doubles) -> int:
    """Fill `paths`, which has three rows a hit, and return how many there are.

    `SHARPNESS` is 1 over the angle's error. `SOLID_ANGLE` is what 1 mm² of sensor covers as seen
    in the aerogel, times any reflectivity.
    """
    widest = cherenkov_angle(optics.mean_index, 1.0) + ANGLE_MARGIN
    lowest_cos, in_reach = math.cos(widest), routes_in_reach(optics, track, widest)
    work, places, count = np.empty(_ROWS), np.empty(ROW, np.int64), 0
    for first in range(0, len(hits), RUN):
        routes = list_routes(
            optics, track.centre, in_reach, hits[first : first + RUN], work, places
        )
        follow_routes(optics, track, routes, work)
        for i in range(routes):
            if work[_COS + i] > lowest_cos:
                hit, survival = first + places[i] % RUN, optics.reflectivity
                paths[count, HIT] = hit
                cos = min(work[_COS + i], 1.0)
                paths[count, ANGLE], paths[count, COS] = math.acos(cos), cos
                paths[count, SHARPNESS] = work[_SHARPNESS + i]
                paths[count, EMISSION_TIME] = hits[hit, 2] - work[_FLIGHT + i]
                paths[count, SOLID_ANGLE] = work[_SPREAD + i] * (
                    survival if places[i] >= RUN else 1
                )
                count += 1
    return count
