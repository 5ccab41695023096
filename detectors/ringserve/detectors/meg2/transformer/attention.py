"""The Transformer as one kernel, a sample at a time and with a hit or a tile in each lane.

Rows are kept as [blocks, channels, WIDTH]. With one more channel in front that is also a packed
matrix, so the same product makes the layers, the scores and the mix of the values.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ringserve.batch import Floats, Ints
from ringserve.jit.kernels import kernel
from ringserve.jit.matrices import LINEAR, RELU, TOGETHER, multiply
from ringserve.jit.vectors import (
    WIDTH,
    aligned,
    at_least,
    exp2,
    full,
    load,
    sqrt,
    step_kernel,
    store,
)

QUERY, KEY, VALUE, OUT = range(4)
EPSILON = 1e-5
# A key this many powers of two below the best adds nothing, and denormal numbers are slow.
_FAINTEST = -64.0


class Weights(NamedTuple):
    """Packed matrices, into which each layer norm's scale and shift have been folded."""

    tile_entry: Floats
    hit_entry: Floats
    hit_exit: Floats
    attentions: Floats
    """In the order of use, [attention, 4, ...]. A head is one block, and scores are powers of 2."""
    feed_entries: Floats
    feed_exits: Floats
    head: Floats
    encoder_layers: int


class Spare(NamedTuple):
    """Working memory, for as many rows as there are hits or tiles."""

    keys: Floats
    values: Floats
    scores: Floats
    mixed: Floats
    hidden: Floats
    change: Floats


@kernel
def new_rows(blocks: int, channels: int) -> Floats:
    return aligned(blocks * channels).reshape(blocks, channels, WIDTH)


@kernel
def in_lanes(rows: Floats) -> Floats:
    """Deal [rows, channels] out to the lanes. Spare lanes repeat the last row."""
    x = new_rows(-(-len(rows) // WIDTH), rows.shape[1])
    for lane in range(len(x) * WIDTH):
        row, block = rows[min(lane, len(rows) - 1)], x[lane // WIDTH]
        for channel in range(len(row)):
            block[channel, lane % WIDTH] = row[channel]
    return x


@step_kernel
def normalise(x: Floats, normed: Floats) -> None:
    """A channel of zeros, and then (x - mean) / sqrt(variance + epsilon)."""
    width = x.shape[1]
    for block in range(len(x)):
        given, out = x[block], normed[block]
        mean = variance = full(0.0)
        for channel in range(width):
            mean += load(given, channel)
        mean = mean / width
        for channel in range(width):
            offset = load(given, channel) - mean
            variance += offset * offset
        gain = 1.0 / sqrt(variance / width + EPSILON)
        store(out, 0, 0.0)
        for channel in range(width):
            store(out, 1 + channel, (load(given, channel) - mean) * gain)


@step_kernel
def add_product(matrix: Floats, given: Floats, x: Floats, spare: Floats) -> None:
    multiply(matrix, given, spare, LINEAR)
    for channel in range(len(x)):
        store(x, channel, load(x, channel) + load(spare, channel))


@step_kernel
def mix(values: Floats, scores: Floats, out: Floats) -> None:
    """The mean of the values, each counted by 2^score."""
    best, total = load(scores, len(scores) - 1), full(0.0)
    for key in range(1, len(scores), 2):
        best = at_least(at_least(load(scores, key - 1), load(scores, key)), best)
    for key in range(len(scores)):
        share = exp2(at_least(load(scores, key) - best, _FAINTEST))
        store(scores, key, share)
        total += share
    multiply(values, scores, out, LINEAR)
    gain = 1.0 / total
    for channel in range(WIDTH):
        store(out, channel, load(out, channel) * gain)


@step_kernel
def attend(
    layer: Floats, x: Floats, normed: Floats, memory: Floats, bias: Floats, spare: Spare
) -> None:
    """Add to ``x`` what it finds in ``memory``, which has a ``bias`` for each real row."""
    keys, values, scores, mixed, _, change = spare
    count, query = len(bias), change[:WIDTH]
    whole = -(-count // TOGETHER) * TOGETHER
    normalise(x, normed)
    store(values[0], 0, 0.0)
    for key in range(whole):
        keys[key // WIDTH, 0, key % WIDTH] = bias[min(key, count - 1)]
    for head in range(layer.shape[1]):
        for block in range(len(memory)):
            multiply(layer[KEY][head:], memory[block][1:], keys[block][1:], LINEAR)
        # With the rows as the matrix and the weights in the lanes, the values come transposed.
        multiply(memory, layer[VALUE, head][1:], values[0][1 : 1 + whole], LINEAR)
        for block in range(len(x)):
            multiply(layer[QUERY][head:], normed[block][1:], query, LINEAR)
            multiply(keys, query, scores[:whole], LINEAR)
            mix(values, scores[:count], mixed[block][head * WIDTH : (head + 1) * WIDTH])
    for block in range(len(x)):
        add_product(layer[OUT], mixed[block], x[block], change)


@step_kernel
def feed(entry: Floats, exit_: Floats, x: Floats, normed: Floats, spare: Spare) -> None:
    normalise(x, normed)
    for block in range(len(x)):
        multiply(entry, normed[block][1:], spare.hidden, RELU)
        add_product(exit_, spare.hidden, x[block], spare.change)


@kernel
def transform_sample(
    weights: Weights, hits: Floats, hit_weights: Floats, tiles: Floats, logits: Floats
) -> None:
    """Fill the ``logits`` of one sample, which has a hit and a tile at least."""
    tile_entry, hit_entry, hit_exit, attentions, entries, exits, head, encoders = weights
    hit_lanes, tile_lanes = in_lanes(hits), in_lanes(tiles)
    width, most = len(hit_exit) * WIDTH, max(len(hit_lanes), len(tile_lanes))
    spare = Spare(
        new_rows(most, 1 + WIDTH), new_rows(1, 1 + most * WIDTH), new_rows(1, most * WIDTH)[0],
        new_rows(most, width), new_rows(1, len(hit_entry) * WIDTH)[0], new_rows(1, width)[0],
    )  # fmt: skip
    x, normed = new_rows(len(hit_lanes), width), new_rows(len(hit_lanes), 1 + width)
    t, memory = new_rows(len(tile_lanes), width), new_rows(len(tile_lanes), 1 + width)
    bias, no_bias = np.empty(len(hits), np.float32), np.empty(len(tiles), np.float32)
    for hit in range(len(hits)):
        bias[hit] = math.log2(max(hit_weights[hit], 1e-30))
    for tile in range(len(tiles)):
        no_bias[tile] = 0

    for block in range(len(t)):
        multiply(tile_entry, tile_lanes[block], t[block], LINEAR)
    for layer in range(encoders):
        attend(attentions[layer], t, memory, memory, no_bias, spare)
        feed(entries[layer], exits[layer], t, memory, spare)
    normalise(t, memory)

    for block in range(len(x)):
        multiply(hit_entry, hit_lanes[block], spare.hidden, RELU)
        multiply(hit_exit, spare.hidden, x[block], LINEAR)
    for layer in range(encoders, len(entries)):
        attend(attentions[2 * layer - encoders], x, normed, normed, bias, spare)
        attend(attentions[2 * layer - encoders + 1], x, normed, memory, no_bias, spare)
        feed(entries[layer], exits[layer], x, normed, spare)
    normalise(x, normed)

    for block in range(len(x)):
        multiply(head, normed[block][1:], spare.change[:WIDTH], LINEAR)
        for hit in range(block * WIDTH, min((block + 1) * WIDTH, len(hits))):
            for column in range(logits.shape[1]):
                logits[hit, column] = spare.change[column, hit % WIDTH]


@kernel
def transform(
    fields: tuple[Any, ...],
    hits: tuple[Floats, Floats, Ints],
    tiles: tuple[Floats, Ints],
    classes: int,
) -> Floats:
    """Return the logits of a batch, given the ``fields`` of `Weights`."""
    (features, weights, hit_counts), (cluster, tile_counts) = hits, tiles
    logits, hit, tile = np.empty((len(features), classes), np.float32), 0, 0
    for sample in range(len(hit_counts)):
        last, own_tiles = hit + hit_counts[sample], cluster[tile : tile + tile_counts[sample]]
        if last > hit:
            own = features[hit:last], weights[hit:last]
            transform_sample(Weights(*fields), *own, own_tiles, logits[hit:last])
        hit, tile = last, tile + len(own_tiles)
    return logits
