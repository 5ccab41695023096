"""Run every bin's network in one call, in which choosing a network only moves a pointer."""

import math

import numpy as np

from ringserve.batch import Floats, Ints
from ringserve.detectors.rich1.yolo.convolution import Offsets, Step, convolve
from ringserve.detectors.rich1.yolo.program import PADDING, Program
from ringserve.jit.kernels import kernel
from ringserve.jit.processor import blocks_in_registers
from ringserve.jit.vectors import WIDTH, blocks_of, load, store

# Rings of one bin that go through a layer together, and so share its weights in the cache.
_GROUP = 16
# A layer with this many pixels has more activations than weights, so it takes one ring at a time.
_MANY_PIXELS = 64


@kernel
def classify(program: Program, images: Floats, bins: Ints, probabilities: Floats) -> None:
    """Fill each image's row of ``probabilities``. It is quickest with ``bins`` sorted."""
    size, species = program.ring_size, probabilities.shape[1]
    lanes = blocks_of(min(len(bins), _GROUP) * size // WIDTH)
    memory, pixels = lanes.reshape(-1), images.reshape(len(images), -1)
    first = 0
    while first < len(bins):
        rings = 1
        while rings < min(_GROUP, len(bins) - first) and bins[first + rings] == bins[first]:
            rings += 1
        for ring in range(rings):
            for place in range(program.image):
                memory[np.uint64(ring * size + place)] = 0
            for place in range(pixels.shape[1]):
                memory[np.uint64(ring * size + program.image + place)] = pixels[first + ring, place]
        weights, ahead = program.weights[bins[first]], 0
        for step in program.steps:
            table = program.tables[step.table :]
            together = 1 if step.heads or step.pixels >= _MANY_PIXELS else rings
            for ring in range(0, rings, together):
                own, rows = memory[ring * size :], lanes[ring * size // WIDTH :]
                if step.heads:
                    _attend(step, table, weights[step.weights :], own)
                # With the number of blocks a constant, each call compiles to its own tight loops.
                elif step.blocks % blocks_in_registers():
                    ahead = convolve(step, table, weights, own, rows, together, size, ahead, 1)
                else:
                    blocks = blocks_in_registers()
                    ahead = convolve(step, table, weights, own, rows, together, size, ahead, blocks)
            for ring in range(rings if step.residual else 0):
                _add_residual(step, memory[ring * size :])
        for ring in range(rings):
            logits = ring * size + program.steps[-1].output
            _softmax(memory[logits : logits + species], probabilities[first + ring])
        first += rings


@kernel
def _add_residual(step: Step, memory: Floats) -> None:
    pixels, blocks, stride = step.pixels, step.blocks, step.residual_blocks
    output = memory[step.output :][: pixels * blocks * WIDTH].reshape(-1, WIDTH)
    residual = memory[step.residual :][: pixels * stride * WIDTH].reshape(-1, WIDTH)
    for pixel in range(pixels):
        for block in range(blocks):
            row = pixel * blocks + block
            store(output, row, load(output, row) + load(residual, pixel * stride + block))


@kernel
def _attend(step: Step, table: Offsets, weights: Floats, memory: Floats) -> None:
    """softmax(q·k / √depth) v for each head, plus the depthwise convolution of v."""
    width = step.blocks * WIDTH
    depth = width // step.heads // 2
    # The middle tap of a pixel's window is that pixel.
    qkv = table[step.runs + step.runs // 2]
    scores = np.empty(step.pixels, np.float32)
    lanes = memory.reshape(-1, WIDTH)
    for pixel in range(step.pixels):
        for head in range(step.heads):
            query = qkv + pixel * 2 * width + head * 4 * depth
            for other in range(step.pixels):
                key = qkv + other * 2 * width + head * 4 * depth + depth
                product = np.float32(0)
                for channel in range(depth):
                    product += memory[np.uint64(query + channel)] * memory[np.uint64(key + channel)]
                scores[other] = product / math.sqrt(depth)
            _softmax(scores, scores)
            for part in range(2 * depth // WIDTH):
                block = head * 2 * depth // WIDTH + part
                values = (head * 4 + 2) * depth // WIDTH + part
                total = load(weights, block * (step.runs + 1))
                for other in range(step.pixels):
                    total += (
                        load(lanes, (qkv + other * 2 * width) // WIDTH + values) * scores[other]
                    )
                for tap in range(step.runs):
                    at = table[(pixel + 1) * step.runs + tap]
                    if at != PADDING:
                        weight = load(weights, block * (step.runs + 1) + 1 + tap)
                        total += weight * load(lanes, at // WIDTH + values)
                store(lanes, step.output // WIDTH + pixel * step.blocks + block, total)


@kernel
def _softmax(logits: Floats, probabilities: Floats) -> None:
    largest, total = logits[0], np.float32(0)
    for logit in logits:
        largest = max(largest, logit)
    for index in range(len(logits)):
        probabilities[index] = math.exp(logits[index] - largest)
        total += probabilities[index]
    for index in range(len(logits)):
        probabilities[index] /= total
