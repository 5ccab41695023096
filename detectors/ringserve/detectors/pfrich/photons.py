"""Trace hits back to a track: the Cherenkov angle of each way that a photon could have come.

A hit has up to three such paths: direct, off the outer cone and off the inner cone. Photons are
taken to start on the track at the aerogel's mid-plane.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringserve.detectors.pfrich.geometry import (
    LIGHT_SPEED,
    Cone,
    Optics,
    Table,
    Vector,
    cherenkov_angle,
)
from ringserve.jit.kernels import kernel
from ringserve.jit.vectors import inner_kernel

# The columns of a table of photon paths.
HIT, ANGLE, SIGMA, EMISSION_TIME, SOLID_ANGLE = range(5)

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
def mirror_image(cone: Cone, source: Vector, hit: Vector) -> Vector:
    """Unfold one reflection: return the hit's image in the mirror, or NaN if there is none.

    A cone's tangent plane depends only on the azimuth. With u along that plane and g across it,
    the ray is specular where u_source g_hit + u_hit g_source = 0, which Newton's method solves.
    """
    source_wall, hit_wall = cone.radius + cone.slope * source[2], cone.radius + cone.slope * hit[2]
    source_radius = math.sqrt(source[0] ** 2 + source[1] ** 2)
    hit_radius = math.sqrt(hit[0] ** 2 + hit[1] ** 2)
    # Start between the two azimuths, nearer to the point that is nearer to the mirror.
    source_pull = abs(hit_radius - hit_wall) / source_radius
    hit_pull = abs(source_radius - source_wall) / hit_radius
    cos = source[0] * source_pull + hit[0] * hit_pull
    sin = source[1] * source_pull + hit[1] * hit_pull
    for _ in range(8):
        scale = 1 / math.sqrt(cos * cos + sin * sin)
        cos, sin = cos * scale, sin * scale
        source_r, source_u = source[0] * cos + source[1] * sin, source[1] * cos - source[0] * sin
        hit_r, hit_u = hit[0] * cos + hit[1] * sin, hit[1] * cos - hit[0] * sin
        source_g, hit_g = source_r - source_wall, hit_r - hit_wall
        slope = 2 * source_u * hit_u - source_r * hit_g - hit_r * source_g
        turn = -(source_u * hit_g + hit_u * source_g) / slope
        if abs(turn) < 1e-5:
            if source_g * (source_radius - source_wall) <= 0:
                break  # This part of the inner cone faces away from the source.
            twice = 2 * hit_g / (1 + cone.slope**2)
            return hit[0] - twice * cos, hit[1] - twice * sin, hit[2] + twice * cone.slope
        turn = min(max(turn, -0.5), 0.5)
        cos, sin = cos - turn * sin, sin + turn * cos
    return math.nan, math.nan, math.nan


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
def angle_resolution(optics: Optics, track: Track, cos: float, distance: float) -> float:
    """Add in quadrature the errors from emission depth, index, pixels and tracking."""
    sin_squared = max(1 - cos * cos, 1e-3)
    depth = (optics.thickness / track.axis[2]) ** 2 / 12 * sin_squared
    index = (optics.index_spread / optics.mean_index * cos) ** 2 / sin_squared
    lever = 1 + track.light_time * LIGHT_SPEED / distance
    pointing = optics.theta_scattering**2 + optics.phi_scattering**2 * (1 - track.axis[2] ** 2)
    tracking = pointing * (lever / track.momentum) ** 2 / 2
    return math.sqrt((depth + optics.pixel**2 / 12) / distance**2 + index + tracking)


@kernel
def photon_paths(optics: Optics, track: Track, hits: Table, paths: Table) -> int:
    """Fill `paths`, which has three rows a hit, and return how many there are.

    `SOLID_ANGLE` is what 1 mm² of sensor covers as seen in the aerogel, times any reflectivity.
    """
    widest = cherenkov_angle(optics.mean_index, 1.0) + ANGLE_MARGIN
    lowest_cos = math.cos(widest)
    sin_gas = min(optics.mean_index * math.sin(min(math.acos(track.axis[2]) + widest, 1.5)), 0.99)
    reach = (optics.gap + optics.thickness / 2) * sin_gas / math.sqrt(1 - sin_gas**2)
    radius = math.sqrt(track.centre[0] ** 2 + track.centre[1] ** 2)
    outer, inner = optics.outer, optics.inner
    in_reach = (
        True,
        radius + reach > outer.radius + min(outer.slope, 0.0) * optics.gap,
        radius - reach < inner.radius + max(inner.slope, 0.0) * optics.gap,
    )
    count = 0
    for hit in range(len(hits)):
        for route in range(3):
            if not in_reach[route]:
                continue
            target, survival = (hits[hit, 0], hits[hit, 1], optics.gap), 1.0
            if route > 0:
                target = mirror_image(outer if route == 1 else inner, track.centre, target)
                survival = optics.reflectivity
            (ux, uy, forward), inside, in_gas = aim(optics, track.centre, target)
            cos = ux * track.axis[0] + uy * track.axis[1] + forward * track.axis[2]
            if not (cos > lowest_cos and target[2] > 0):
                continue
            distance, cos_gas = inside + in_gas, target[2] / in_gas
            paths[count, HIT] = hit
            paths[count, ANGLE] = math.acos(min(cos, 1.0))
            paths[count, SIGMA] = angle_resolution(optics, track, cos, distance)
            flight = (optics.mean_index * inside + in_gas) / LIGHT_SPEED
            paths[count, EMISSION_TIME] = hits[hit, 2] - flight
            spread = (cos_gas / (distance * optics.mean_index)) ** 2 / forward
            paths[count, SOLID_ANGLE] = survival * spread
            count += 1
    return count
