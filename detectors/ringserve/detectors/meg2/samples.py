"""Pick samples out of the flat, labelled arrays of a simulation or a file."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Arrays, Floats, Ints, offsets
from ringserve.detectors.meg2.signature import PER_HIT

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


def parts_of(numbers: Ints) -> list[Ints]:
    """``numbers`` in runs short enough that their samples' features take little memory."""
    return np.array_split(numbers, len(numbers) // _SAMPLES_A_PART + 1)


def in_parts(samples: Arrays) -> Iterator[Arrays]:
    return (take(samples, part) for part in parts_of(np.arange(len(samples["hit_counts"]))))
