"""Lay a stack of YOLO11 networks out for the CPU kernel.

Each ring has one run of memory: some zeros, which stand in for padding, then its image and the
layers' outputs as [pixels, channels], with the channels rounded up to whole `Vec16`.
Splitting and concatenating cost nothing, since a layer reads through a table of addresses.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Floats
from ringserve.detectors.rich1.yolo.contents import Stack
from ringserve.jit.vectors import WIDTH
from ringserve.networks.yolo_layers import IMAGE, Channels, Layer

STEP = np.dtype(
    [
        ("heads", np.int64),  # 0 for anything but attention
        ("silu", np.int64),
        ("pixels", np.int64),
        ("blocks", np.int64),  # of output channels
        ("runs", np.int64),  # of neighbouring input numbers that one output pixel reads
        ("table", np.int64),  # where the runs' lengths start, followed by each pixel's addresses
        ("weights", np.int64),  # the first row: for each block, a bias and then `depth` weights
        ("depth", np.int64),
        ("output", np.int64),
        ("residual", np.int64),  # 0 for none
        ("residual_blocks", np.int64),
    ]
)
PADDING = 0
"""The address of the zeros."""

# Starting a loop over so few numbers costs more than looking each one up.
_SHORT_RUN = 8


class Program(NamedTuple):
    """All that the kernel needs. Addresses count numbers from the start of a ring's memory."""

    steps: NDArray[np.void]
    tables: NDArray[np.uint32]
    weights: Floats
    """[bins, rows, WIDTH]"""
    image: int
    ring_size: int


def build_program(layers: Sequence[Layer], stacks: Sequence[Stack], image_size: int) -> Program:
    """Compile ``layers`` with the weights in ``stacks``."""
    image = WIDTH * _blocks(max(layer.fan_in for layer in layers if layer.kernel > 1))
    strides = {IMAGE: 1} | {i: WIDTH * _blocks(layer.width) for i, layer in enumerate(layers)}
    pixels = {IMAGE: image_size**2}
    pixels |= {i: len(layer.window(image_size).sources) for i, layer in enumerate(layers)}
    starts, end = _allocate(layers, {i: pixels[i] * strides[i] for i in pixels}, image)

    def address(channels: Channels, pixel: NDArray[np.int64]) -> NDArray[np.int64]:
        place = starts[channels.layer] + pixel * strides[channels.layer] + channels.start
        return np.where(pixel < pixels[channels.layer], place, PADDING)

    steps = np.zeros(len(layers), STEP)
    tables: list[NDArray[np.int64]] = []
    row = 0
    for index, (layer, stack) in enumerate(zip(layers, stacks, strict=True)):
        sources, depth = layer.window(image_size).sources, stack.weight.shape[1]
        if layer.kind == "linear":
            sources = np.arange(pixels[index - 1])[None]
            depth *= sources.size
        addresses = np.stack([address(each, sources) for each in layer.inputs], axis=-1)
        lengths = np.tile([each.width for each in layer.inputs], sources.shape[1])
        if layer.kind != "attention" and lengths.max() <= _SHORT_RUN:
            addresses = _one_by_one(addresses.reshape(len(sources), -1), lengths)
            lengths = np.ones(depth, np.int64)
        residual = layer.residual
        steps[index] = (
            layer.heads if layer.kind == "attention" else 0,
            layer.silu,
            len(sources),
            _blocks(layer.width),
            len(lengths),
            sum(map(len, tables)),
            row,
            depth,
            starts[index],
            starts[residual.layer] + residual.start if residual else 0,
            strides[residual.layer] // WIDTH if residual else 0,
        )
        tables += [lengths, addresses.reshape(-1)]
        row += _blocks(layer.width) * (depth + 1)

    bins = len(stacks[0].bias)
    weights = _aligned_zeros(bins * row * WIDTH).reshape(bins, row, WIDTH)
    for step, stack in zip(steps, stacks, strict=True):
        first, shape = step["weights"], (bins, step["blocks"], step["depth"] + 1, WIDTH)
        _pack(stack, weights[:, first : first + shape[1] * shape[2]].reshape(shape))
    # A residual that starts in mid-block reads into one more. With an odd number of blocks, the
    # same place in different rings falls into different sets of the cache.
    ring_size = WIDTH * (_blocks(end) + 1 | 1)
    return Program(steps, np.concatenate(tables).astype(np.uint32), weights, image, ring_size)


def _allocate(
    layers: Sequence[Layer], sizes: dict[int, int], first: int
) -> tuple[dict[int, int], int]:
    """Where each output starts, and the end of all. Memory is reused after its last reader."""
    last_read = {
        each.layer: index
        for index, layer in enumerate(layers)
        for each in (*layer.inputs, layer.residual)
        if each
    }
    starts = {IMAGE: first}
    for index in range(len(layers)):
        place = first
        for start, other in sorted((at, i) for i, at in starts.items() if last_read[i] >= index):
            if place + sizes[index] > start:
                place = start + sizes[other]
        starts[index] = place
    return starts, max(starts[index] + sizes[index] for index in starts)


def _one_by_one(addresses: NDArray[np.int64], lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """The address of every number in the runs."""
    within = np.concatenate([np.arange(length) for length in lengths])
    return np.asarray(addresses.repeat(lengths, axis=1) + within)


def _aligned_zeros(count: int) -> Floats:
    """Starting on a cache line. From NumPy, which unlike numba asks for huge pages."""
    memory = np.zeros(count + WIDTH, np.float32)
    return memory[-memory.ctypes.data // memory.itemsize % WIDTH :][:count]


def _blocks(channels: int) -> int:
    return -(-channels // WIDTH)


def _pack(stack: Stack, packed: Floats) -> None:
    """Fill ``packed`` [bins, blocks, 1 + depth, WIDTH]. A linear layer averages its pixels here."""
    repeats = (packed.shape[2] - 1) // stack.weight.shape[1]
    weight = stack.weight if repeats == 1 else np.tile(stack.weight / repeats, (1, repeats, 1))
    for block in range(packed.shape[1]):
        lanes = slice(block * WIDTH, (block + 1) * WIDTH)
        used = stack.bias[..., lanes].shape[-1]
        packed[:, block, :1, :used] = stack.bias[..., lanes]
        packed[:, block, 1:, :used] = weight[..., lanes]
