"""Unfold a photon's reflection off a cone, for a run of hits at once.

Each step for one hit waits on a root and a division. With the run's numbers side by side, a fixed
distance apart in one flat array, the compiler takes several hits at a time instead.
"""

import math

from ringserve.detectors.pfrich.geometry import Cone, Doubles, Vector
from ringserve.jit.vectors import inner_kernel, step_kernel

RUN = 32
"""The most hits in a run."""
ROW = 3 * RUN + 8
"""The length of a row of working memory, which has room for each hit's three paths."""
HIT_X, HIT_Y, _COS, _SIN, IMAGE_X, IMAGE_Y, IMAGE_DEPTH, MIRROR_ROWS = range(0, 8 * ROW, ROW)
"""Where each row begins."""
_STEPS = 8
_SETTLED = 1e-5


@inner_kernel
def in_fours(count: int) -> int:
    """Round up, so that a loop has no tail. What it makes of the spare places is never read."""
    return (count + 3) & -4


@step_kernel
def mirror_images(cone: Cone, source: Vector, depth: float, hits: int, work: Doubles) -> None:
    """Find the image in the mirror of each hit at `depth`. One that has none gets a NaN depth.

    A cone's tangent plane depends only on the azimuth. With u along that plane and g across it,
    the ray is specular where u_source g_hit + u_hit g_source = 0, which Newton's method solves.
    """
    source_wall, hit_wall = cone.radius + cone.slope * source[2], cone.radius + cone.slope * depth
    source_radius = math.sqrt(source[0] ** 2 + source[1] ** 2)
    # Start between the two azimuths, nearer to the point that is nearer to the mirror.
    for i in range(in_fours(hits)):
        x, y = work[HIT_X + i], work[HIT_Y + i]
        hit_radius = math.sqrt(x * x + y * y)
        source_pull = abs(hit_radius - hit_wall) / source_radius
        hit_pull = abs(source_radius - source_wall) / hit_radius
        work[_COS + i] = source[0] * source_pull + x * hit_pull
        work[_SIN + i] = source[1] * source_pull + y * hit_pull
    for _ in range(_STEPS):
        unsettled = 0
        for i in range(in_fours(hits)):
            x, y, cos, sin = work[HIT_X + i], work[HIT_Y + i], work[_COS + i], work[_SIN + i]
            scale = 1 / math.sqrt(cos * cos + sin * sin)
            cos, sin = cos * scale, sin * scale
            source_r = source[0] * cos + source[1] * sin
            source_u = source[1] * cos - source[0] * sin
            hit_r, hit_u = x * cos + y * sin, y * cos - x * sin
            source_g, hit_g = source_r - source_wall, hit_r - hit_wall
            slope = 2 * source_u * hit_u - source_r * hit_g - hit_r * source_g
            turn = -(source_u * hit_g + hit_u * source_g) / slope
            settled = abs(turn) < _SETTLED
            # The far side of the inner cone faces away from the source.
            found = settled & (source_g * (source_radius - source_wall) > 0)
            twice = 2 * hit_g / (1 + cone.slope**2)
            work[IMAGE_X + i], work[IMAGE_Y + i] = x - twice * cos, y - twice * sin
            work[IMAGE_DEPTH + i] = depth + twice * cone.slope if found else math.nan
            turn = 0.0 if settled else min(max(turn, -0.5), 0.5)
            work[_COS + i], work[_SIN + i] = cos - turn * sin, sin + turn * cos
            unsettled += (i < hits) & (not settled)
        if not unsettled:
            break
