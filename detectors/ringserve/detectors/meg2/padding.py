"""Samples of unequal length as the rectangular arrays that a network takes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Arrays, Ints, offsets
from ringserve.detectors.meg2.selection import Selection
from ringserve.detectors.meg2.selector import Selector


class Padder:
    """Cuts padded groups of samples out of a `Selection`."""

    def __init__(self, selection: Selection, tile_counts: Ints) -> None:
        self.selection = selection
        self.hit_starts: list[int] = offsets(selection.counts).tolist()
        self.tile_starts: list[int] = offsets(tile_counts).tolist()

    def feeds(self, samples: list[int]) -> Arrays:
        """The network's inputs, in order. Padding is zeros, and so has a weight of zero."""
        chosen = self.selection
        return {
            "hits": self.pad(chosen.features, samples),
            "hit_weights": self.pad(chosen.weights, samples),
            "tiles": _pad(chosen.tiles, self.tile_starts, samples),
            "tile_weights": _pad(np.ones(len(chosen.tiles), np.float32), self.tile_starts, samples),
        }

    def pad(self, values: NDArray[Any], samples: list[int]) -> NDArray[Any]:
        """Pad any array that has a row for each selected hit."""
        return _pad(values, self.hit_starts, samples)

    def unpad(self, padded: NDArray[Any], samples: list[int], values: NDArray[Any]) -> None:
        """Copy the real rows of ``padded`` to their places in ``values``."""
        for place, sample in enumerate(samples):
            first, last = self.hit_starts[sample : sample + 2]
            values[first:last] = padded[place, : last - first]


def zero_feeds(selector: Selector, samples: int, hits: int, tiles: int) -> Arrays:
    """The network's inputs at one shape, with nothing but padding."""
    shapes = {
        "hits": (samples, hits, len(selector.hit_features)),
        "hit_weights": (samples, hits),
        "tiles": (samples, tiles, len(selector.tile_features)),
        "tile_weights": (samples, tiles),
    }
    return {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}


def _pad(rows: NDArray[Any], starts: list[int], samples: list[int]) -> NDArray[Any]:
    parts = [rows[starts[sample] : starts[sample + 1]] for sample in samples]
    if len(parts) == 1:
        return parts[0][None]
    padded = np.zeros((len(parts), max(map(len, parts)), *rows.shape[1:]), rows.dtype)
    for place, part in enumerate(parts):
        padded[place, : len(part)] = part
    return padded
