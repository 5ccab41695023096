"""A CNN evaluated only where an image's activations differ from the empty image's.

A convolution is linear, so its output is the empty image's plus the convolved *changes* of its
input. Hits change few sites, and at those sites the ReLU leaves many channels as they were.

Output channels go in *groups* of one vector. A group's weights stay in the first-level cache while
all sites pass, and what a site adds to its nine neighbours stays in registers.

Most blocks of the first stage see only one or two hits. What each such *pattern* adds to the second
stage is tabulated as a further input channel, which stands for all the channels that it changes.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Floats, Ints
from ringserve.jit.kernels import kernel
from ringserve.jit.vectors import (
    WIDTH,
    Vec16,
    aligned,
    at_least,
    blocks_of,
    full,
    inner_kernel,
    load,
    step_kernel,
    store,
)

TAPS = 9
CORNERS = (0, 2, 6, 8)
PATTERN_BASE = 17
"""A pattern has a digit for each hit: 1 + its place among the 16 pixels that reach the block."""
PATTERNS = PATTERN_BASE**2
Indices = NDArray[np.int32]
Entries = tuple[Indices, Indices, Floats]
"""The changes that are not zero: where each site's start, their weights' rows and their values."""


class Stage(NamedTuple):
    """A 3 x 3 convolution, a ReLU, and a max-pool over blocks of `pool` x `pool` sites."""

    size: int
    pool: int
    weights: Floats
    """What an input channel adds to the sites around it: [group, in * TAPS, WIDTH]."""
    kinds: Indices
    """Which of the blocks in `empty` each block is like. Only those near the border differ."""
    empty: Floats
    """The empty image's convolution at each site of a block, then the block's output:
    [group, kind * (pool² + 1), WIDTH]."""
    first_pattern: int
    """The input channel of pattern 0, or 0 if `weights` has no patterns."""


class Head(NamedTuple):
    """Global average pooling, the dense projection and the layer norm."""

    weights: Floats
    """[channels, width], over the number of sites that are averaged."""
    empty: Floats
    """The empty image's projection."""
    scale: Floats
    shift: Floats
    epsilon: float


@inner_kernel
def find_patterns(counts: Floats, targets: Indices, patterns: Ints) -> None:
    """Give each block of a pooled first stage its pattern, or `PATTERNS` or more if it has none.

    The four corners of a pixel's 3 x 3 reach lie in the four blocks that it touches.
    """
    for slot in range(len(patterns)):
        patterns[slot] = 0
    for site in range(len(counts)):
        for corner in range(len(CORNERS)):
            target = targets[site, CORNERS[corner]] - 1
            if target >= 0:
                slot, digit = target >> 2, 1 + 4 * corner + (target & 3)
                for _ in range(1 if counts[site] == 1 else 2 if counts[site] == 2 else 3):
                    patterns[slot] = min(patterns[slot] * PATTERN_BASE + digit, PATTERNS)


@step_kernel
def list_changes(changes: Floats, patterns: Ints, first_pattern: int, entries: Entries) -> None:
    """Keep what is not zero, or a site's pattern in its place."""
    starts, rows, values = entries
    starts[0] = count = np.uint32(0)
    for site in range(len(changes)):
        if first_pattern and 0 < patterns[site] < PATTERNS:
            rows[count], values[count] = (first_pattern + patterns[site]) * TAPS, 1
            count = np.uint32(count + 1)
        else:
            for channel in range(changes.shape[1]):
                value = changes[site, channel]
                rows[count], values[count] = channel * TAPS, value
                count = np.uint32(count + np.uint32(value != 0))
        starts[site + 1] = count


@step_kernel
def touch_blocks(
    stage: Stage, sites: Indices, slots: Indices, blocks: Indices, targets: Indices
) -> int:
    """List the `blocks` around `sites`, and the row of the sums for each site's nine neighbours.

    Row 0 takes what falls outside the image. `slots` is all zeros, before and after.
    """
    shift, size, count = stage.pool - 1, np.uint32(stage.size), 0
    side = stage.size >> shift
    for site in range(len(sites)):
        centre_y = np.int64(np.uint32(sites[site]) // size)
        centre_x = sites[site] - centre_y * stage.size
        for down in range(3):
            for across in range(3):
                y, x, target = centre_y + down - 1, centre_x + across - 1, 0
                if max(np.uint64(y), np.uint64(x)) < np.uint64(side << shift):
                    block = np.uint32((y >> shift) * side + (x >> shift))
                    # Without a branch, as nothing predicts whether a block is new.
                    slot, blocks[np.uint32(count)] = slots[block], block
                    count += slot == 0
                    slots[block] = slot = slot + (slot == 0) * count
                    target = 1 + (slot - 1 << 2 * shift) + ((y & shift) << shift) + (x & shift)
                targets[site, 3 * down + across] = target
    for slot in range(count):
        slots[np.uint32(blocks[slot])] = 0
    return count


@inner_kernel
def add_to(sums: Floats, row: int, value: Vec16) -> None:
    store(sums, row, load(sums, row) + value)


@inner_kernel
def convolve(weights: Floats, changes: Entries, targets: Indices, sums: Floats) -> None:
    """Add one group's share of each site's changes to the nine sites around it.

    That takes two passes, as nine vectors do not fit in the registers of AVX2.
    """
    starts, rows, values = changes
    for site in range(len(targets)):
        first, last = np.uint32(starts[site]), np.uint32(starts[site + 1])
        if first == last:
            continue
        nw = n = ne = w = here = e = sw = s = se = full(0.0)
        for entry in range(first, last):
            row, value = rows[entry], full(values[entry])
            nw += value * load(weights, row)
            n += value * load(weights, row + 1)
            ne += value * load(weights, row + 2)
            w += value * load(weights, row + 3)
            here += value * load(weights, row + 4)
        add_to(sums, targets[site, 0], nw)
        add_to(sums, targets[site, 1], n)
        add_to(sums, targets[site, 2], ne)
        add_to(sums, targets[site, 3], w)
        add_to(sums, targets[site, 4], here)
        for entry in range(first, last):
            row, value = rows[entry], full(values[entry])
            e += value * load(weights, row + 5)
            sw += value * load(weights, row + 6)
            s += value * load(weights, row + 7)
            se += value * load(weights, row + 8)
        add_to(sums, targets[site, 5], e)
        add_to(sums, targets[site, 6], sw)
        add_to(sums, targets[site, 7], s)
        add_to(sums, targets[site, 8], se)


@step_kernel
def run_stage(
    stage: Stage, entries: Entries, blocks: Indices, targets: Indices, sums: Floats, outputs: Floats
) -> None:
    """From the changes of a stage's input to those of its `outputs`, one row a block."""
    if stage.pool == 2:
        run_groups(stage, 4, entries, blocks, targets, sums, outputs)
    else:
        run_groups(stage, 1, entries, blocks, targets, sums, outputs)


@inner_kernel
def run_groups(
    stage: Stage,
    area: int,
    entries: Entries,
    blocks: Indices,
    targets: Indices,
    sums: Floats,
    outputs: Floats,
) -> None:
    """`run_stage` for blocks of a constant `area`, whose loops the compiler then unrolls."""
    groups = len(stage.weights)
    for group in range(groups):
        empty = stage.empty[group]
        store(sums, 0, 0.0)
        for slot, block in enumerate(blocks):
            first = stage.kinds[np.uint32(block)] * (area + 1)
            for place in range(area):
                store(sums, 1 + slot * area + place, load(empty, first + place))
        convolve(stage.weights[group], entries, targets, sums)
        for slot, block in enumerate(blocks):
            highest = full(0.0)
            for place in range(area):
                highest = at_least(load(sums, 1 + slot * area + place), highest)
            before = load(empty, stage.kinds[np.uint32(block)] * (area + 1) + area)
            store(outputs, slot * groups + group, highest - before)


@kernel
def project(head: Head, changes: Floats, embedding: Floats) -> None:
    """Average, project, then z = (v - mean) / sqrt(variance + epsilon) * scale + shift."""
    pooled, width = np.zeros(len(head.weights), np.float32), len(embedding)
    for site in range(len(changes)):
        for channel in range(len(pooled)):
            pooled[channel] += changes[site, channel]
    projected = head.empty.copy()
    for channel in range(len(pooled)):
        for column in range(width):
            projected[column] += pooled[channel] * head.weights[channel, column]
    mean, variance = 0.0, 0.0
    for column in range(width):
        mean += projected[column] / width
    for column in range(width):
        variance += (projected[column] - mean) ** 2 / width
    gain = 1 / math.sqrt(variance + head.epsilon)
    for column in range(width):
        embedding[column] = (projected[column] - mean) * gain * head.scale[column]
        embedding[column] += head.shift[column]


@kernel
def embed_sparse(
    stages: tuple[tuple[Any, ...], ...],
    head: tuple[Any, ...],
    images: tuple[Ints, Ints, Floats],
    most_pixels: int,
    table: Floats,
) -> int:
    """Fill the last columns of `table`, and return how many images were too busy and left out.

    It takes the fields of each `Stage` and of the `Head`, as numba is slow to read their names.
    """
    starts, pixels, values = images
    reached = 0
    for image in range(len(table)):
        reached = max(reached, min(starts[image + 1] - starts[image], most_pixels))
    most_sites, most_sums, most_changes, area = reached, 0, reached, 0
    for fields in stages:
        stage = Stage(*fields)
        reached = min(reached * (4 if stage.pool == 2 else TAPS), len(stage.kinds))
        most_sites, most_sums = max(most_sites, reached), max(most_sums, reached * stage.pool**2)
        most_changes = max(most_changes, reached * len(stage.weights) * WIDTH)
        area = max(area, len(stage.kinds))
    sums, outputs = blocks_of(1 + most_sums), aligned(-(-most_changes // WIDTH))
    entries = (
        np.empty(most_sites + 1, np.int32), np.empty(most_changes, np.int32),
        np.empty(most_changes, np.float32),
    )  # fmt: skip
    sites, blocks = np.empty(most_sites + 1, np.int32), np.empty(most_sites + 1, np.int32)
    targets, patterns = np.empty((most_sites, TAPS), np.int32), np.empty(most_sites, np.int64)
    slots, first_column, busy = np.zeros(area, np.int32), table.shape[1] - len(head[1]), 0

    for image in range(len(table)):
        first, lit = starts[image], starts[image + 1] - starts[image]
        if lit > most_pixels:
            busy += 1
            continue
        for site in range(lit):
            sites[site], outputs[site] = pixels[first + site], values[first + site]
        count, channels = lit, 1
        for fields in stages:
            stage = Stage(*fields)
            if stage.first_pattern:
                find_patterns(values[first : first + lit], targets, patterns[:count])
            changes = outputs[: count * channels].reshape(count, channels)
            list_changes(changes, patterns, stage.first_pattern, entries)
            touched = touch_blocks(stage, sites[:count], slots, blocks, targets)
            run_stage(stage, entries, blocks[:touched], targets[:count], sums, outputs)
            sites, blocks, count, channels = blocks, sites, touched, len(stage.weights) * WIDTH
        changes = outputs[: count * channels].reshape(count, channels)
        project(Head(*head), changes, table[image, first_column:])
    return busy
