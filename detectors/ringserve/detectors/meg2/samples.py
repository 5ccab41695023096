"""Pick samples out of the flat, labelled arrays of a simulation or a file."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ringserve.batch import Arrays, Floats, Ints, UsageError, offsets
from ringserve.detectors.meg2.signature import PER_HIT, SEGMENTS

_SAMPLES_A_PART = 256


@dataclass(frozen=True)
class Ragged:
    """Rows shared out among items, which can be drawn in any order."""

    rows: NDArray[Any]
    starts: Ints

    def __len__(self) -> int:
        return len(self.starts) - 1

    def take(self, items: Ints) -> tuple[NDArray[Any], Ints]:
        """The rows of ``items``, and how many each has."""
        rows, counts = rows_of(self.starts, items)
        return self.rows.take(rows, axis=0), counts


def rows_of(starts: Ints, items: Ints) -> tuple[Ints, Ints]:
    """The numbers of the rows of ``items``, and how many each has."""
    counts = starts[items + 1] - starts[items]
    shifts = np.repeat(starts[items] - offsets(counts)[:-1], counts)
    return shifts + np.arange(len(shifts)), counts


def take(samples: Arrays, chosen: Ints) -> Arrays:
    """The samples with these numbers, in that order."""
    rows, hit_counts = rows_of(offsets(samples["hit_counts"]), chosen)
    tiles = Ragged(samples["cluster"], offsets(samples["cluster_counts"]))
    cluster, cluster_counts = tiles.take(chosen)
    taken = {name: samples[name].take(rows, axis=0) for name in PER_HIT if name in samples}
    return taken | {"hit_counts": hit_counts, "cluster": cluster, "cluster_counts": cluster_counts}


def weights_of(samples: Arrays) -> Floats:
    """How much each hit counts in training and in setting thresholds."""
    given = samples.get("weight")
    return np.ones(len(samples["hits"]), np.float32) if given is None else given.astype(np.float32)


def check_labels(samples: Arrays) -> None:
    """Raise UsageError unless each label is pileup or a segment, and there is some of both."""
    label = samples["label"]
    if (wrong := np.flatnonzero((label < 0) | (label > SEGMENTS))).size:
        raise UsageError(
            f"label row {wrong[0]} is {label[wrong[0]]}; "
            f"give 0 for pileup, or a turn segment from 1 to {SEGMENTS}"
        )
    weights = weights_of(samples)
    if not (weights[label == 0].sum() > 0 and weights[label > 0].sum() > 0):
        raise UsageError(
            f"the {len(samples['hit_counts'])} samples need both pileup hits (label 0) and signal "
            f"hits (1 to {SEGMENTS}), each with a positive sum of weights"
        )


def quantiles(values: NDArray[Any], weights: Floats, fractions: ArrayLike) -> NDArray[np.float64]:
    """For each fraction, the highest value that has so much of the weight at or above it.

    Unlike NumPy's, it takes negative weights.
    """
    falling = np.argsort(values)[::-1]
    above = np.cumsum(weights[falling], dtype=np.float64)
    places = np.searchsorted(np.maximum.accumulate(above), np.multiply(fractions, above[-1]))
    return np.asarray(values[falling[places]], np.float64)


def parts_of(numbers: Ints) -> list[Ints]:
    """``numbers`` in runs short enough that their samples' features take little memory."""
    return np.array_split(numbers, len(numbers) // _SAMPLES_A_PART + 1)


def in_parts(samples: Arrays) -> Iterator[Arrays]:
    return (take(samples, part) for part in parts_of(np.arange(len(samples["hit_counts"]))))
