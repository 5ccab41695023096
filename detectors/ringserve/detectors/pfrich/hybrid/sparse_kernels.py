"""A CNN evaluated only where an image's activations differ from the empty image's.

A convolution is linear, so its output is the empty image's plus the convolved *changes* of its
input. Hits change few sites, and at those sites the ReLU leaves many channels as they were.

Output channels go in *groups* of one vector. A group's weights stay in the first-level cache while
all sites pass, and what a site adds to its nine neighbours stays in registers.

Most blocks of the first stage see only one or two hits. What each such *pattern* adds to the second
stage is tabulated as a further input channel, which stands for all the channels that it changes.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Floats, Ints
from ringserve.jit.kernels import kernel
from ringserve.jit.vectors import WIDTH, Vec16, at_least, blocks_of, full, inner_kernel, load, store

TAPS = 9
CORNERS = (0, 2, 6, 8)
PATTERN_BASE = 17
"""A pattern has a digit for each hit: 1 + its place among the 16 pixels that reach the block."""
PATTERNS = PATTERN_BASE**2
Indices = NDArray[np.int32]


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
    for site in range(len(counts)):
        for corner in range(len(CORNERS)):
            target = targets[site, CORNERS[corner]] - 1
            if target >= 0:
                slot, digit = target >> 2, 1 + 4 * corner + (target & 3)
                for _ in range(1 if counts[site] == 1 else 2 if counts[site] == 2 else 3):
                    patterns[slot] = min(patterns[slot] * PATTERN_BASE + digit, PATTERNS)


@kernel
def list_changes(
    changes: Floats, patterns: Ints, first_pattern: int
) -> tuple[Indices, Indices, Floats]:
    """Keep what is not zero: where each site's entries start, their weights' rows and values."""
    starts = np.zeros(len(changes) + 1, np.int32)
    rows, values = np.empty(changes.size, np.int32), np.empty(changes.size, np.float32)
    count = np.uint32(0)
    for site in range(len(changes)):
        if 0 < patterns[site] < PATTERNS:
            rows[count], values[count] = (first_pattern + patterns[site]) * TAPS, 1
            count = np.uint32(count + 1)
        else:
            for channel in range(changes.shape[1]):
                value = changes[site, channel]
                rows[count], values[count] = channel * TAPS, value
                count = np.uint32(count + np.uint32(value != 0))
        starts[site + 1] = count
    return starts, rows, values


@kernel
def touch_blocks(stage: Stage, sites: Ints) -> tuple[Ints, Indices]:
    """Return the blocks around `sites`, and the row of the sums for each site's nine neighbours.

    Row 0 takes what falls outside the image.
    """
    shift, side = stage.pool - 1, stage.size // stage.pool
    blocks, targets = np.empty(TAPS * len(sites), np.int64), np.zeros((len(sites), TAPS), np.int32)
    slots, count = np.zeros(side * side, np.int32), 0
    for site in range(len(sites)):
        centre_y, centre_x = divmod(sites[site], stage.size)
        for tap in range(TAPS):
            y, x = centre_y + tap // 3 - 1, centre_x + tap % 3 - 1
            if min(y, x) >= 0 and max(y, x) < side << shift:
                block = (y >> shift) * side + (x >> shift)
                # Without a branch, as nothing predicts whether a block is new.
                is_new = slots[block] == 0
                blocks[count] = block
                count += is_new
                slots[block] += is_new * count
                place = ((y & shift) << shift) + (x & shift)
                targets[site, tap] = 1 + (slots[block] - 1 << 2 * shift) + place
    return blocks[:count], targets


@inner_kernel
def add_to(sums: Floats, row: int, value: Vec16) -> None:
    store(sums, row, load(sums, row) + value)


@inner_kernel
def convolve(
    weights: Floats, changes: tuple[Indices, Indices, Floats], targets: Indices, sums: Floats
) -> None:
    """Add one group's share of each site's changes to the nine sites around it.

    That takes two passes, as nine vectors do not fit in the registers of AVX2.
    """
    starts, rows, values = changes
    for site in range(len(targets)):
        first, last = np.uint32(starts[site]), np.uint32(starts[site + 1])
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


@kernel
def run_stage(
    stage: Stage, entries: tuple[Indices, Indices, Floats], blocks: Ints, targets: Indices
) -> Floats:
    """From the changes of a stage's input to those of its output, one row a block."""
    groups, area = len(stage.weights), stage.pool**2
    sums, outputs = blocks_of(1 + len(blocks) * area), blocks_of(len(blocks) * groups)
    for group in range(groups):
        empty = stage.empty[group]
        store(sums, 0, 0.0)
        for slot, block in enumerate(blocks):
            first = stage.kinds[block] * (area + 1)
            for place in range(area):
                store(sums, 1 + slot * area + place, load(empty, first + place))
        convolve(stage.weights[group], entries, targets, sums)
        for slot, block in enumerate(blocks):
            highest = full(0.0)
            for place in range(area):
                highest = at_least(load(sums, 1 + slot * area + place), highest)
            before = load(empty, stage.kinds[block] * (area + 1) + area)
            store(outputs, slot * groups + group, highest - before)
    return outputs.reshape(len(blocks), groups * WIDTH)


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
    stages: tuple[Stage, ...],
    head: Head,
    images: tuple[Ints, Ints, Floats],
    most_pixels: int,
    table: Floats,
) -> int:
    """Fill the last columns of `table`, and return how many images were too busy and left out."""
    starts, pixels, values = images
    first_column, busy = table.shape[1] - len(head.empty), 0
    for image in range(len(table)):
        first, last = starts[image], starts[image + 1]
        if last - first > most_pixels:
            busy += 1
            continue
        sites, changes = pixels[first:last], values[first:last].reshape(last - first, 1)
        targets = np.empty((0, TAPS), np.int32)
        for stage in stages:
            patterns = np.zeros(len(sites), np.int64)
            if stage.first_pattern:
                find_patterns(values[first:last], targets, patterns)
            entries = list_changes(changes, patterns, stage.first_pattern)
            sites, targets = touch_blocks(stage, sites)
            changes = run_stage(stage, entries, sites, targets)
        project(head, changes, table[image, first_column:])
    return busy
