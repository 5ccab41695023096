"""A YOLO11 classifier as plain arrays, and the stacking of one for each bin."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ringserve.batch import Floats
from ringserve.detectors.rich1.yolo.bins import Bin
from ringserve.detectors.rich1.yolo.contents import Stack
from ringserve.export.gpu import TorchNetwork
from ringserve.networks.yolo_layers import SIZES, Layer, Size, yolo_layers

if TYPE_CHECKING:
    import torch

    from ringserve.networks.yolo import Yolo

# The logit of a species that a bin has no class for. Its probability is exactly 0.
_NEVER = -1e4
_RANDOM_GAIN = 3.0


@dataclass(frozen=True)
class Weights:
    """Each layer's weight [out, in, kernel, kernel] and bias, with the batch norms folded in."""

    size: Size
    arrays: list[tuple[Floats, Floats]]

    @classmethod
    def of(cls, network: Yolo) -> Weights:
        arrays = [(w.numpy(force=True), b.numpy(force=True)) for w, b in network.folded()]
        return cls(network.size, arrays)

    @classmethod
    def random(cls, size: Size, classes: int, seed: int, channels: int = 1) -> Weights:
        """Untrained weights, for timing. They are scaled so that the answer follows the image."""
        rng = np.random.default_rng(seed)
        arrays: list[tuple[Floats, Floats]] = []
        for layer in yolo_layers(SIZES[size], classes, channels):
            shape = (layer.width, layer.fan_in, layer.kernel, layer.kernel)
            bound = (_RANDOM_GAIN if arrays else 30.0) / np.sqrt(np.prod(shape[1:]))
            weight = (rng.random(shape, np.float32) - np.float32(0.5)) * np.float32(2 * bound)
            arrays.append((weight, rng.normal(0, 0.1, layer.width).astype(np.float32)))
        return cls(size, arrays)

    @property
    def channels(self) -> int:
        return int(self.arrays[0][0].shape[1])

    @property
    def classes(self) -> int:
        return len(self.arrays[-1][1])

    @property
    def layers(self) -> list[Layer]:
        return yolo_layers(SIZES[self.size], self.classes, self.channels)

    def torch_network(self) -> TorchNetwork:
        """For the torch engine, of a `grey` network."""
        from ringserve.networks.yolo import FoldedYolo

        network = FoldedYolo(self.size, self.classes)
        _fill(network, [array for pair in self.arrays for array in pair])
        return TorchNetwork(network, {"size": self.size, "classes": self.classes})

    def grey(self) -> Weights:
        """For one channel, where this network is given the same image in each."""
        (weight, bias), *rest = self.arrays
        return Weights(self.size, [(weight.sum(axis=1, keepdims=True), bias), *rest])

    def by_species(self, momentum_bin: Bin) -> Weights:
        """With a logit for each species: its class's, less the log of the species in that."""
        *rest, (weight, bias) = self.arrays
        shares = momentum_bin.shares()
        own, share = shares.argmax(axis=0), shares.max(axis=0)
        shift = np.log(share, where=share > 0, out=np.full_like(share, _NEVER))
        return Weights(self.size, [*rest, (weight[own], bias[own] + shift)])

    def by_class(self, momentum_bin: Bin) -> Weights:
        """Undo `by_species`."""
        *rest, (weight, bias) = self.arrays
        shares = momentum_bin.shares()
        first, share = shares.argmax(axis=1), shares.max(axis=1)
        return Weights(self.size, [*rest, (weight[first], bias[first] - np.log(share))])


def stack(networks: Sequence[Weights], image_size: int) -> list[Stack]:
    """Stack networks of one size and number of classes, layer by layer."""
    stacks = []
    for index, layer in enumerate(networks[0].layers):
        taps = layer.window(image_size).taps
        weights, biases = zip(*(network.arrays[index] for network in networks), strict=True)
        by_tap = [each.reshape(layer.width, layer.fan_in, -1)[..., taps].T for each in weights]
        weight = np.ascontiguousarray(by_tap).reshape(len(networks), -1, layer.width)
        stacks.append(Stack(weight, np.array(biases)[:, None]))
    return stacks


def stacked_network(size: Size, stacks: Sequence[Stack], image_size: int) -> TorchNetwork:
    """The fused graph's network, for the torch engine."""
    from ringserve.networks.yolo import StackedYolo

    bins, _, classes = stacks[-1].bias.shape
    network = StackedYolo(size, classes, bins, image_size)
    _fill(network, [each.weight for each in stacks] + [each.bias for each in stacks])
    return TorchNetwork(
        network, {"size": size, "classes": classes, "bins": bins, "image_size": image_size}
    )


def _fill(network: torch.nn.Module, arrays: Sequence[Floats]) -> None:
    for parameter, array in zip(network.parameters(), arrays, strict=True):
        parameter.data = parameter.new_tensor(array).reshape(parameter.shape)


def unstack(size: Size, stacks: Sequence[Stack], index: int, image_size: int) -> Weights:
    """The network of the bin at ``index``. The taps that never meet a pixel come back as zeros."""
    arrays = []
    layers = yolo_layers(SIZES[size], stacks[-1].bias.shape[-1])
    for layer, each in zip(layers, stacks, strict=True):
        weight = np.zeros((layer.width, layer.fan_in, layer.kernel**2), np.float32)
        by_tap = each.weight[index].reshape(-1, layer.fan_in, layer.width)
        weight[..., layer.window(image_size).taps] = by_tap.T
        arrays.append((weight.reshape(*weight.shape[:2], layer.kernel, -1), each.bias[index, 0]))
    return Weights(size, arrays)
