"""Pick samples out of the flat, labelled arrays of a simulation or a file."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Arrays, Ints, offsets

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
        counts = self.starts[items + 1] - self.starts[items]
        shifts = np.repeat(self.starts[items] - offsets(counts)[:-1], counts)
        return self.rows.take(shifts + np.arange(len(shifts)), axis=0), counts


def take(samples: Arrays, chosen: Ints) -> Arrays:
    """The samples with these numbers, in that order."""
    starts = offsets(samples["hit_counts"])
    hits, hit_counts = Ragged(samples["hits"], starts).take(chosen)
    tiles = Ragged(samples["cluster"], offsets(samples["cluster_counts"]))
    cluster, cluster_counts = tiles.take(chosen)
    return {
        "hits": hits,
        "hit_counts": hit_counts,
        "cluster": cluster,
        "cluster_counts": cluster_counts,
        "label": Ragged(samples["label"], starts).take(chosen)[0],
    }


def parts_of(numbers: Ints) -> list[Ints]:
    """``numbers`` in runs short enough that their samples' features take little memory."""
    return np.array_split(numbers, len(numbers) // _SAMPLES_A_PART + 1)


def in_parts(samples: Arrays) -> Iterator[Arrays]:
    return (take(samples, part) for part in parts_of(np.arange(len(samples["hit_counts"]))))
