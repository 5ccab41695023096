"""How well the hits around a hit support it as part of a track.

Each neighbour counts by its belief, the chance so far that it is signal, and through kernels that
fall smoothly to zero. So no rounding of a time can make a feature jump. A view is the layers whose
wires lean the same way. A block of hits is described at once, with one in each lane.
"""

import numpy as np

from ringserve.batch import Floats, Ints
from ringserve.detectors.meg2.arcs import (
    ARC_FEATURES,
    BLOCKS,
    DIRECTIONS,
    PAIR,
    bump,
    list_pair,
    weigh_arcs,
)
from ringserve.detectors.meg2.features import HIT_FEATURES, PHI, Candidates
from ringserve.detectors.meg2.geometry import Chamber, stereo_sign
from ringserve.jit.kernels import kernel
from ringserve.jit.vectors import (
    WIDTH,
    Vec16,
    absolute,
    aligned,
    at_least,
    blocks_of,
    full,
    if_below,
    inner_kernel,
    load,
    log,
    sqrt,
    step_kernel,
    store,
)

NEIGHBOUR_FEATURES = (
    "log_odds", "total_belief", "previous_wire", "same_wire", "next_wire", "same_layer",
    "outer_behind", "outer_ahead", "inner_behind", "inner_ahead", "crossing_outer",
    "crossing_inner", "same_view_dz", "stereo_dz", "stereo_phi", "stereo_slant", *ARC_FEATURES,
)  # fmt: skip
LOG_ODDS = len(HIT_FEATURES)
TOTAL_BELIEF, FIRST_COUNT, SAME_VIEW_DZ, STEREO_DZ, STEREO_PHI, STEREO_SLANT, FIRST_ARC = (
    LOG_ODDS + offset for offset in (1, 2, 12, 13, 14, 15, 16)
)
SAME_WIRE, SAME_LAYER, OTHER_LAYER, CROSSING, COUNTS = 1, 3, 4, 8, 10
"""Places among the counts of neighbours."""
LAYER, K, Z, TIME, RADIUS, LEAN, INDEX, FIRST, LAST, ROUGH_Z, STEREO_Z, SLANT, OWN = range(13)
"""The `OWN` rows of a block. A hit's neighbours in a view are those from `FIRST` up to `LAST`."""

WIRE_REACH, LAYER_REACH = 8, 4
Z_REACH, STEREO_REACH = 420.0, 320.0
FLIGHT_NS = 4.0
"""The usual time from a chamber hit to the cluster."""
TURN_RADIUS, TURN_RADIUS_PER_Z = 120.0, 0.05
"""The field weakens along z, and a positron's turns widen."""


@kernel
def slot(chamber: Chamber, layer: int, k: int) -> int:
    """A wire's place in the order of `Candidates`. A k past either end stays in its view."""
    return (layer & 1) * chamber.wires_per_layer + min(max(k, 0), chamber.wires_per_layer)


@kernel
def slot_starts(chamber: Chamber, layer: Ints, k: Ints, count: int) -> Ints:
    """For each `slot`, how many of the first ``count`` hits come before it."""
    starts = np.zeros(2 * chamber.wires_per_layer + 1, np.int64)
    for i in range(count):
        starts[slot(chamber, layer[i], k[i]) + 1] += 1
    total = 0
    for place in range(len(starts)):
        total += starts[place]
        starts[place] = total
    return starts


@inner_kernel
def add(counts: Floats, place: int, values: Vec16) -> None:
    store(counts, place, load(counts, place) + values)


@inner_kernel
def in_reach(own: Floats, j: int, values: Vec16) -> Vec16:
    return if_below(load(own, FIRST), j + 1, if_below(j, load(own, LAST), values))


@step_kernel
def reach(chamber: Chamber, starts: Ints, own: Floats, crossing: np.bool_) -> tuple[int, int]:
    """Set each lane's neighbours in its own view or the other, and return the range of them all."""
    lowest, highest = starts[-1], 0
    for lane in range(WIDTH):
        layer, k = int(own[LAYER, lane]), int(own[K, lane])
        low, high = k - WIRE_REACH, k + WIRE_REACH + 1
        if crossing:
            s = own[LEAN, lane] * own[ROUGH_Z, lane]
            centre = k - 2 * s / (1 + 0.28 * s * s) / chamber.pitch
            wires = 2 * abs(chamber.twist_per_mm) * STEREO_REACH / chamber.pitch + 2
            layer, low, high = layer + 1, int(centre - wires), int(centre + wires)
        first, last = starts[slot(chamber, layer, low)], starts[slot(chamber, layer, high)]
        own[FIRST, lane], own[LAST, lane] = first, last
        lowest, highest = min(lowest, first), max(highest, last)
    return lowest, highest


@step_kernel
def same_view(
    chamber: Chamber,
    hits: Candidates,
    reached: Ints,
    own: Floats,
    counts: Floats,
    pairs: Floats,
) -> None:
    """Count the hits on nearby parallel wires, list them in ``pairs``, and take their mean z."""
    z = load(own, Z)
    turn = load(own, LEAN) * z
    stretch = sqrt(1.0 + turn * turn)
    sag = 0.5 / (TURN_RADIUS + TURN_RADIUS_PER_Z * absolute(z))
    own_drift = chamber.drift_speed * (load(own, TIME) + FLIGHT_NS)
    weight, z_sum = full(0.5), full(0.0)
    for place, j in enumerate(reached):
        dz, dk, layers = hits.z[j] - z, hits.k[j] - load(own, K), hits.layer[j] - load(own, LAYER)
        belief = in_reach(own, j, hits.belief[j] * bump(dz * (1 / Z_REACH)))
        belief = if_below(0.0, absolute(j - load(own, INDEX)), belief)
        belief = if_below(absolute(layers), LAYER_REACH + 1, belief)
        near = belief * bump(dk * (1 / (WIRE_REACH + 1)))
        weight, z_sum = weight + near, z_sum + near * dz
        level, outer, inner = (
            if_below(absolute(layers), 1, near),
            if_below(layers, 0, near),
            if_below(0, layers, near),
        )
        for step in range(-1, 2):
            add(counts, SAME_WIRE + step, if_below(absolute(dk - step), 1, level))
        add(counts, SAME_LAYER, if_below(1, absolute(dk), level))
        add(counts, OTHER_LAYER, if_below(dk, 1, outer))
        add(counts, OTHER_LAYER + 1, if_below(0, dk, outer))
        add(counts, OTHER_LAYER + 2, if_below(dk, 1, inner))
        add(counts, OTHER_LAYER + 3, if_below(0, dk, inner))

        angle, radius = -chamber.pitch * dk, chamber.radii[hits.layer[j]]
        rise = radius - chamber.radii[0] - load(own, RADIUS)
        x = stretch * (rise - 0.5 * radius * angle * angle)
        y = stretch * radius * angle * (1.0 - angle * angle * (1 / 6))
        drift = chamber.drift_speed * (hits.time[j] + FLIGHT_NS)
        belief = if_below(0.0, absolute(layers) + absolute(dk), belief)
        list_pair(pairs, place * PAIR, x, y, sag, (own_drift, full(drift)), belief)
    store(own, ROUGH_Z, z + z_sum / weight)


@step_kernel
def other_view(
    chamber: Chamber, hits: Candidates, reached: Ints, own: Floats, counts: Floats
) -> None:
    """Count the hits whose wires cross near `ROUGH_Z`, and find z there and its slant.

    Wires dphi apart at z = 0 cross at s = tan(dphi / 2), which gives z better than a hit does.
    """
    lean, rough_z = load(own, LEAN), load(own, ROUGH_Z)
    length, weight = 1.0 / lean, full(0.2)
    z_sum = slant = balance = full(0.0)
    for j in reached:
        half = 0.5 * chamber.pitch * (load(own, K) - hits.k[j])
        layers, square = hits.layer[j] - load(own, LAYER), half * half
        crossing = half * (1.0 + square * (1 / 3 + square * (2 / 15))) * length
        dz = crossing - rough_z
        belief = in_reach(own, j, hits.belief[j] * at_least(1.25 - 0.25 * absolute(layers), 0.0))
        belief *= bump(dz * (1 / STEREO_REACH)) * bump((hits.z[j] - crossing) * (1 / STEREO_REACH))
        dz = if_below(0, belief, dz)  # Parallel wires cross at infinity.
        add(counts, CROSSING, if_below(layers, 1, belief))
        add(counts, CROSSING + 1, if_below(0, layers, belief))
        weight, z_sum = weight + belief, z_sum + belief * dz
        slant, balance = slant + belief * dz * layers, balance + belief * layers
    store(own, STEREO_Z, rough_z + z_sum / weight)
    store(own, SLANT, lean * (slant - balance * z_sum / weight) / weight)


@step_kernel
def write_block(side: float, own: Floats, counts: Floats, columns: Floats, block: int) -> None:
    """Bring a block's sums into the networks' range."""
    z, lean, stereo_z = load(own, Z), load(own, LEAN), load(own, STEREO_Z)
    middle = 0.5 * lean * (stereo_z + z)
    turn = lean * (stereo_z - z) / (1.0 + middle * middle)
    for place in range(COUNTS):
        count = load(counts, place)
        store(columns[FIRST_COUNT + place], block, 3.0 * count / (3.0 + count))
    store(columns[SAME_VIEW_DZ], block, side / 100 * (load(own, ROUGH_Z) - z))
    store(columns[STEREO_DZ], block, side / 100 * (stereo_z - z))
    store(columns[STEREO_PHI], block, load(columns[PHI], block) + turn)
    store(columns[STEREO_SLANT], block, 10.0 * load(own, SLANT))
    for ratio in range(FIRST_ARC, len(columns) - 1):
        store(columns[ratio], block, 0.25 * log(at_least(load(columns[ratio], block), 1.0)))


@kernel
def describe_neighbours(
    chamber: Chamber, side: float, hits: Candidates, count: int, columns: Floats
) -> None:
    """Fill the `NEIGHBOUR_FEATURES`, but for the log odds, of the first ``count`` hits."""
    starts = slot_starts(chamber, hits.layer, hits.k, count)
    own, counts, pairs = blocks_of(OWN), blocks_of(COUNTS), aligned(count * PAIR)
    lists, directions = np.empty((BLOCKS, count), np.int64), DIRECTIONS.copy()
    # Many hits are too faint to count as anyone's neighbour. ``before[i]`` of the others precede i.
    believed, before, total = np.empty(count, np.int64), np.zeros(count + 1, np.int64), 0.0
    for i in range(count):
        believed[before[i]], before[i + 1] = i, before[i] + (hits.belief[i] > 0)
        total += hits.belief[i]
    for first in range(0, count, WIDTH):
        for lane in range(WIDTH):
            i = min(first + lane, count - 1)
            layer = hits.layer[i]
            own[LAYER, lane], own[K, lane], own[Z, lane] = layer, hits.k[i], hits.z[i]
            own[TIME, lane] = hits.time[i]
            # From the outermost layer, where float32 keeps more of a difference.
            own[RADIUS, lane] = chamber.radii[layer] - chamber.radii[0]
            own[LEAN, lane], own[INDEX, lane] = stereo_sign(layer) * chamber.twist_per_mm, i
        for place in range(COUNTS):
            store(counts, place, 0.0)
        low, high = reach(chamber, starts, own, np.bool_(False))
        same_view(chamber, hits, believed[before[low] : before[high]], own, counts, pairs)
        for i in range(first, min(first + WIDTH, count)):
            lane, stride = i - first, PAIR * WIDTH
            start = (before[int(own[FIRST, lane])] - before[low]) * stride + lane
            stop = (before[int(own[LAST, lane])] - before[low]) * stride
            arcs = weigh_arcs(pairs, range(start, stop, stride), lists, directions)
            for place in range(len(arcs)):
                columns[FIRST_ARC + place, i] = arcs[place]
            columns[TOTAL_BELIEF, i] = 2 * total / (total + 50) - 1
        low, high = reach(chamber, starts, own, np.bool_(True))
        other_view(chamber, hits, believed[before[low] : before[high]], own, counts)
        write_block(side, own, counts, columns, first // WIDTH)
