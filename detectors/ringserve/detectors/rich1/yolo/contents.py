"""What a ``rich1_yolo`` bundle holds."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ringserve.batch import BundleError, Floats
from ringserve.detectors.rich1.geometry import SPECIES
from ringserve.detectors.rich1.yolo.bins import Bin
from ringserve.detectors.rich1.yolo.images import Recipe
from ringserve.networks.yolo_layers import SIZES, Layer, Size, yolo_layers

FUSED_FILE = "fused.onnx"
TILE = 8
"""The fused graph takes rings in tiles of this many, which share a bin."""

# The protobuf key of an ONNX tensor's ``raw_data``, which is the field after its name.
_RAW_DATA = b"\x4a"


@dataclass(frozen=True)
class Contents:
    """The manifest's settings."""

    image: Recipe
    bins: tuple[Bin, ...]
    ring_cost: float
    """Roughly how many microseconds one ring's network takes."""
    fused: Size | None = None
    """The size of the networks in `FUSED_FILE`. Without it, each bin has a graph of its own."""
    fixed_batches: tuple[int, ...] = ()
    """For each bin's own graph, the only number of images that it takes, or 0 for any."""


class Stack(NamedTuple):
    """One layer's weights for all bins."""

    weight: Floats
    """[bins, taps x fan_in, width]"""
    bias: Floats
    """[bins, 1, width]"""


def bin_file(index: int) -> str:
    return f"bin_{index:02}.onnx"


def fused_layers(size: Size) -> list[Layer]:
    """The layers of the fused graph, which has an output for each species in every bin."""
    return yolo_layers(SIZES[size], len(SPECIES))


def read_stacks(graph: bytes, size: Size, bins: int, image_size: int) -> list[Stack]:
    """Views of the weights inside the fused graph's file, so that the CPU needs no second one."""
    end = 0

    def view(name: str, rows: int, width: int) -> Floats:
        nonlocal end
        count = bins * rows * width
        header = name.encode() + _RAW_DATA + _varint(4 * count)
        if (start := graph.find(header, end)) < 0:
            raise BundleError(f"{FUSED_FILE} lacks {name} for {bins} bins of size {size}")
        end = start + len(header) + 4 * count
        return np.frombuffer(graph, "<f4", count, start + len(header)).reshape(bins, rows, width)

    return [
        Stack(
            view(f"weights.{index}", layer.depth(image_size), layer.width),
            view(f"biases.{index}", 1, layer.width),
        )
        for index, layer in enumerate(fused_layers(size))
    ]


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
