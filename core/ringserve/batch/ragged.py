"""A batch of events as flat arrays with counts, and how batches are cut and joined."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringserve.batch.signature import Signature

Floats = NDArray[np.float32]
Ints = NDArray[np.int64]
Arrays = dict[str, NDArray[Any]]


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """A view that cannot be written, leaving the caller's own array as it was."""
    if array.flags.writeable:
        array = array.view()
        array.setflags(write=False)
    return array


def offsets(counts: Ints) -> Ints:
    """Where each event's rows begin, followed by the total."""
    starts = np.zeros(len(counts) + 1, np.int64)
    np.add.accumulate(counts, out=starts[1:])
    return starts


@dataclass(slots=True)
class Batch:
    """Validated events.

    ``arrays`` and ``counts`` are both keyed by the input's name, and ``options`` holds one float32
    an event. All are aligned, C-ordered and read-only wherever they came from, because numba
    compiles a kernel again for each of those differences.
    """

    events: int
    arrays: dict[str, Floats]
    counts: dict[str, Ints]
    options: dict[str, Floats]
    conditions: NDArray[np.float64]
    """[events, the signature's conditions], with NaN for each that was not stated."""
    details: bool = False
    """Whether the signature's ``details`` are wanted."""
    group: Hashable = None
    """Only batches of the same group may be merged."""

    @property
    def nbytes(self) -> int:
        return sum([array.nbytes for array in self.arrays.values()]) + 16 * self.events

    def cut(self, edges: Sequence[int]) -> Iterator["Batch"]:
        """Views of the events between each two neighbouring ``edges``."""
        starts = {name: offsets(counts) for name, counts in self.counts.items()}
        for first, last in pairwise(edges):
            yield Batch(
                last - first,
                {n: rows[starts[n][first] : starts[n][last]] for n, rows in self.arrays.items()},
                {name: counts[first:last] for name, counts in self.counts.items()},
                {name: values[first:last] for name, values in self.options.items()},
                self.conditions[first:last],
                self.details,
                self.group,
            )


def concatenate(parts: Sequence[Arrays]) -> Arrays:
    """Join the arrays of the same name."""
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def merge(batches: Sequence[Batch]) -> Batch:
    """One batch that holds the events of ``batches`` in order."""
    if len(batches) == 1:
        return batches[0]

    def joined(parts: Sequence[Arrays]) -> Arrays:
        return {name: read_only(array) for name, array in concatenate(parts).items()}

    return Batch(
        sum(batch.events for batch in batches),
        joined([batch.arrays for batch in batches]),
        joined([batch.counts for batch in batches]),
        joined([batch.options for batch in batches]),
        read_only(np.concatenate([batch.conditions for batch in batches])),
        any(batch.details for batch in batches),
        batches[0].group,
    )


def split(signature: Signature, batches: Sequence[Batch], outputs: Arrays) -> list[Arrays]:
    """Undo `merge` on its ``outputs``: each batch gets its own rows of what it asked for."""
    if len(batches) == 1:
        return [outputs]
    parts: list[Arrays] = [{} for _ in batches]
    for name, values in outputs.items():
        spec, first = signature.every_output[name], 0
        usual = spec not in signature.details
        for batch, part in zip(batches, parts, strict=True):
            last = first + len(batch.arrays[spec.per])
            if usual or batch.details:
                part[name] = values[first:last]
            first = last
    return parts


def edges_within(costs: NDArray[np.float64], budget: float) -> list[int]:
    """Edges that cut events into runs of at most ``budget``. A dearer event stands alone."""
    spent = np.cumsum(costs)
    edges = [0]
    while (first := edges[-1]) < len(costs):
        before = spent[first - 1] if first else 0.0
        edges.append(max(first + 1, int(spent.searchsorted(before + budget, "right"))))
    return edges
