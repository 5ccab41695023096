"""What a ``rich1_yolo`` bundle holds."""

from dataclasses import dataclass
from typing import NamedTuple

from ringserve.batch import BundleError, Floats
from ringserve.detectors.rich1.geometry import SPECIES
from ringserve.detectors.rich1.yolo.bins import Bin
from ringserve.detectors.rich1.yolo.recipe import Recipe
from ringserve.networks.yolo_layers import SIZES, Layer, Size, yolo_layers
from ringserve.runtime.onnx_nodes import read_weights

FUSED_FILE = "fused.onnx"
TILE = 8
"""The fused graph takes rings in tiles of this many, which share a bin."""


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
    """The weights inside the fused graph's file, so that the CPU needs no second one."""
    weights = read_weights(graph)

    def view(name: str, rows: int, width: int) -> Floats:
        if name not in weights or weights[name].shape != (bins, rows, width):
            raise BundleError(f"{FUSED_FILE} lacks {name} for {bins} bins of size {size}")
        return weights[name]

    return [
        Stack(
            view(f"weights.{index}", layer.depth(image_size), layer.width),
            view(f"biases.{index}", 1, layer.width),
        )
        for index, layer in enumerate(fused_layers(size))
    ]
