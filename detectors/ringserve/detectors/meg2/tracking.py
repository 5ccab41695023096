"""Step Michel positrons through the graded field, noting the cells and tiles that they cross."""

import math

import numpy as np

from ringserve.batch import Floats, Ints
from ringserve.detectors.meg2.geometry import Chamber, stereo_sign
from ringserve.detectors.meg2.signature import SEGMENTS
from ringserve.jit.kernels import kernel

Vector = tuple[float, float, float]

WIRE, Z, TIME, DISTANCE, SEGMENT = range(5)
"""The columns of a crossing."""

END_POINT = 0.05283
LIGHT_SPEED = 299.792458
FIELD_Z = np.array([0.0, 100, 200, 300, 400, 500, 600, 800, 1000, 1100, 1400])
FIELD_TESLA = np.array([1.27, 1.23, 1.12, 1.01, 0.92, 0.85, 0.81, 0.74, 0.63, 0.54, 0.49])
VERTEX_SIGMA = 11.0
TARGET_SLOPE = math.tan(math.radians(15))
SCATTER_PATH, SCATTER_ANGLE = 25.0, 1.1e-3 * 0.0528
HALF_CELL = 3.6
MAX_RADIUS, MAX_Z, END_PLATE_RADIUS = 360.0, 1200.0, 290.0

TILE_RADIUS, TILE_INNER, TILE_OUTER = 320.0, 300.0, 340.0
TILE_COLUMNS, TILE_FIRST_PHI, TILE_PITCH_PHI = 16, math.radians(-3), math.radians(10.33)
TILE_ROWS, TILE_FIRST_Z, TILE_PITCH_Z = 16, 273.0, 55.0
TILE_REACH = 60 / math.sqrt(2)

FINE_STEP, COARSE_STEP, MAX_PATH = 1.0, 8.0, 30_000.0
MAX_CROSSINGS, MAX_TILE_HITS = 1024, 64


@kernel
def michel_momentum(rng: np.random.Generator, lowest: float) -> float:
    """A draw above ``lowest`` from x² (3 - 2x), with x the fraction of the end point."""
    while True:
        momentum = lowest + (END_POINT - lowest) * rng.random()
        x = momentum / END_POINT
        if rng.random() < x * x * (3 - 2 * x):
            return momentum


@kernel
def field(x: float, y: float, z: float) -> Vector:
    """B in tesla: Bz from the table, and Br = -(r / 2) dBz/dz."""
    i = 0
    while i < len(FIELD_Z) - 2 and abs(z) > FIELD_Z[i + 1]:
        i += 1
    slope = (FIELD_TESLA[i + 1] - FIELD_TESLA[i]) / (FIELD_Z[i + 1] - FIELD_Z[i])
    radial = -0.5 * slope if z > 0 else 0.5 * slope
    return radial * x, radial * y, FIELD_TESLA[i] + slope * (abs(z) - FIELD_Z[i])


@kernel
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@kernel
def plus(a: Vector, scale: float, b: Vector) -> Vector:
    return a[0] + scale * b[0], a[1] + scale * b[1], a[2] + scale * b[2]


@kernel
def turned(heading: Vector, axis: Vector, angle: float) -> Vector:
    """Boris's rotation, du = angle (u x axis), which keeps the length of ``heading``."""
    half = 0.5 * angle
    norm = 1 + half * half * (axis[0] * axis[0] + axis[1] * axis[1] + axis[2] * axis[2])
    return plus(heading, angle / norm, cross(plus(heading, half, cross(heading, axis)), axis))


@kernel
def cell_at(chamber: Chamber, x: float, y: float, z: float) -> int:
    """The live wire whose cell holds this point, or -1."""
    s = chamber.twist_per_mm * z
    waist = math.sqrt((x * x + y * y) / (1 + s * s))
    layer, gap = -1, HALF_CELL
    for candidate in range(len(chamber.radii)):
        if abs(waist - chamber.radii[candidate]) < gap:
            layer, gap = candidate, abs(waist - chamber.radii[candidate])
    if layer < 0 or abs(z) > chamber.half_length:
        return -1
    turn = stereo_sign(layer) * s
    phi = math.atan2(y - turn * x, x + turn * y)
    k = math.floor((chamber.first_phi - phi) / chamber.pitch + 0.5) % chamber.wires_per_layer
    return layer * chamber.wires_per_layer + k if k < chamber.live_wires else -1


@kernel
def wire_distance(chamber: Chamber, wire: int, point: Vector, heading: Vector) -> float:
    """The closest that the fine step about ``point`` comes to ``wire``, across the beam."""
    layer, k = divmod(wire, chamber.wires_per_layer)
    phi = chamber.first_phi - chamber.pitch * k
    x0, y0 = chamber.radii[layer] * math.cos(phi), chamber.radii[layer] * math.sin(phi)
    lean = stereo_sign(layer) * chamber.twist_per_mm
    dx, dy = point[0] - x0 + lean * y0 * point[2], point[1] - y0 - lean * x0 * point[2]
    vx, vy = heading[0] + lean * y0 * heading[2], heading[1] - lean * x0 * heading[2]
    along = -(dx * vx + dy * vy) / (vx * vx + vy * vy)
    along = min(max(along, -0.5 * FINE_STEP), 0.5 * FINE_STEP)
    return math.hypot(dx + along * vx, dy + along * vy)


@kernel
def note_tiles(before: Vector, after: Vector, time: float, tiles: Floats, count: int) -> int:
    """Add each tile whose plane, |z| - z_tile = R (phi - phi_tile), lies between two points."""
    phi_before, phi_after = math.atan2(before[1], before[0]), math.atan2(after[1], after[0])
    for column in range(TILE_COLUMNS):
        phi = TILE_FIRST_PHI - TILE_PITCH_PHI * column
        if abs(TILE_RADIUS * (phi_after - phi)) > TILE_REACH:
            continue
        first_z = TILE_FIRST_Z + 0.5 * TILE_PITCH_Z * (column % 2)
        was = (abs(before[2]) - first_z - TILE_RADIUS * (phi_before - phi)) / TILE_PITCH_Z
        now = (abs(after[2]) - first_z - TILE_RADIUS * (phi_after - phi)) / TILE_PITCH_Z
        row = math.floor(max(was, now))
        if row > min(was, now) and 0 <= row < TILE_ROWS and count < len(tiles):
            tiles[count, 0] = TILE_RADIUS * math.cos(phi)
            tiles[count, 1] = TILE_RADIUS * math.sin(phi)
            tiles[count, 2] = math.copysign(first_z + TILE_PITCH_Z * row, after[2])
            tiles[count, 3] = time
            count += 1
    return count


@kernel
def step_length(chamber: Chamber, radius: float, z: float) -> float:
    """Fine among the wires and the tiles; elsewhere, no further than the nearest of them."""
    stretch = math.sqrt(1 + (chamber.twist_per_mm * z) ** 2)
    inner, outer = chamber.radii[-1] - HALF_CELL, chamber.radii[0] + HALF_CELL
    clear = max(inner * stretch - radius, min(radius - outer * stretch, TILE_INNER - radius))
    return min(max(0.9 * clear, FINE_STEP), COARSE_STEP)


@kernel
def follow(
    rng: np.random.Generator, chamber: Chamber, momentum: float, crossings: Floats, tiles: Floats
) -> tuple[int, int]:
    """Fill ``crossings`` and ``tiles`` for one positron from the target; return their counts."""
    x = VERTEX_SIGMA * rng.standard_normal()
    point = (x, VERTEX_SIGMA * rng.standard_normal(), x / TARGET_SLOPE)
    cosine, phi = 2 * rng.random() - 1, 2 * math.pi * rng.random()
    sine = math.sqrt(1 - cosine * cosine)
    heading = (sine * math.cos(phi), sine * math.sin(phi), cosine)
    bend = 1e-6 * LIGHT_SPEED / momentum
    path, next_scatter, radius = 0.0, SCATTER_PATH, math.hypot(point[0], point[1])
    crossed, struck, segment, wire = np.int64(0), np.int64(0), 0, -1
    outward = new_segment = True
    while path < MAX_PATH and crossed < len(crossings):
        step, before = step_length(chamber, radius, point[2]), point
        point = plus(point, 0.5 * step, heading)
        heading = turned(heading, field(point[0], point[1], point[2]), bend * step)
        point = plus(point, 0.5 * step, heading)
        path += step
        if path >= next_scatter:
            kick = (rng.standard_normal(), rng.standard_normal(), rng.standard_normal())
            heading = turned(heading, kick, SCATTER_ANGLE / momentum)
            next_scatter += SCATTER_PATH

        x, y, z = point
        last_radius, radius = radius, math.sqrt(x * x + y * y)
        if radius > MAX_RADIUS or abs(z) > MAX_Z or (struck > 0 and radius < TILE_INNER):
            break
        if abs(z) > chamber.half_length and radius < END_PLATE_RADIUS:
            break
        if (radius > last_radius) != outward:
            outward, new_segment = not outward, True
        if TILE_INNER <= radius <= TILE_OUTER:
            struck = np.int64(note_tiles(before, point, path / LIGHT_SPEED, tiles, int(struck)))

        last_wire, wire = wire, cell_at(chamber, x, y, z)
        if wire < 0:
            continue
        if new_segment:
            segment, new_segment = min(segment + 1, SEGMENTS), False
        distance = wire_distance(chamber, wire, point, heading)
        crossed += wire != last_wire
        crossing = crossings[crossed - 1]
        if wire != last_wire or distance < crossing[DISTANCE]:
            crossing[WIRE], crossing[Z], crossing[TIME] = wire, z, path / LIGHT_SPEED
            crossing[DISTANCE], crossing[SEGMENT] = distance, segment
    return int(crossed), int(struck)


@kernel
def follow_many(
    rng: np.random.Generator,
    chamber: Chamber,
    lowest_momentum: float,
    needed: tuple[int, int],
    crossings: Floats,
    tiles: Floats,
    counts: Ints,
) -> int:
    """Fill a row of ``counts`` for each track with the ``needed`` crossings and tile hits.

    Returns the number of tracks, which falls short if the buffers fill or none is accepted.
    """
    tracks = crossed = struck = misses = 0
    while tracks < len(counts) and misses < 10_000:
        own_crossings = crossings[crossed : crossed + MAX_CROSSINGS]
        own_tiles = tiles[struck : struck + MAX_TILE_HITS]
        if len(own_crossings) < MAX_CROSSINGS or len(own_tiles) < MAX_TILE_HITS:
            break
        momentum = michel_momentum(rng, lowest_momentum)
        found = follow(rng, chamber, momentum, own_crossings, own_tiles)
        misses += 1
        if found[0] >= needed[0] and found[1] >= needed[1]:
            counts[tracks, 0], counts[tracks, 1] = found
            tracks, crossed, struck, misses = tracks + 1, crossed + found[0], struck + found[1], 0
    return tracks
