"""Run any number of rows through a network that has only a few shapes.

A CUDA graph replays one shape at fixed addresses, and even without graphs, alternating shapes
make the GPU's libraries plan again. Callers cut and pad on their own threads, so the device's
thread only copies and launches.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Arrays, InternalError
from ringserve.runtime.engines.device_thread import free_with, on_device
from ringserve.runtime.engines.interface import Backend, Outputs, Replay


class FixedShapeEngine:
    """A network at the shapes of ``buckets``, each of which is a set of all-zero inputs.

    The first axis is shared by all inputs and outputs, and its rows are independent: it is cut
    into pieces and cropped afterwards. The other axes are padded with zeros, and stay padded in
    the outputs.
    """

    def __init__(self, open_backend: Callable[[], Backend], buckets: Sequence[Arrays]) -> None:
        self._buckets = sorted(buckets, key=lambda bucket: (_row_size(bucket), _rows(bucket)))
        self._backend: list[Backend] = []
        self._replays: dict[int, Replay] = {}
        free_with(self, self._replays.clear, self._backend.clear)
        on_device(lambda: self._backend.append(open_backend()))

    def warm_up(self) -> None:
        """Bind and run every shape now, and not at its first use."""
        # A job a shape, so that other models' requests get their turns during a reload.
        # The largest goes first, and the rest reuse its scratch memory.
        shapes = range(len(self._buckets))[::-1]
        # All run before any is captured: ONNX Runtime moves some of its buffers as they grow.
        for shape in shapes:
            on_device(partial(self._bind, shape))
        for shape in shapes:
            on_device(partial(self._replay, shape, self._buckets[shape]))

    def run(self, feeds: Arrays) -> Outputs:
        shapes, rows = self._narrowest(feeds), _rows(feeds)
        most = _rows(self._buckets[shapes[-1]])
        pieces = [
            self._run_piece(shapes, {name: feed[at : at + most] for name, feed in feeds.items()})
            for at in range(0, max(rows, 1), most)
        ]
        if len(pieces) == 1:
            return pieces[0]
        return [np.concatenate(parts) for parts in zip(*pieces, strict=True)]

    def _bind(self, shape: int) -> None:
        if shape not in self._replays:
            self._replays[shape] = self._backend[0].bind(self._buckets[shape])

    def _replay(self, shape: int, feeds: Arrays) -> Outputs:
        self._bind(shape)
        return self._replays[shape](feeds)

    def _narrowest(self, feeds: Arrays) -> list[int]:
        """The shapes with the smallest rows that hold those of ``feeds``, fewest rows first."""
        fitting = [shape for shape, bucket in enumerate(self._buckets) if _fits(feeds, bucket)]
        if not fitting:
            given = ", ".join(f"{name} {list(feed.shape)}" for name, feed in feeds.items())
            raise InternalError(f"none of the network's fixed shapes holds {given}")
        least = _row_size(self._buckets[fitting[0]])
        return [shape for shape in fitting if _row_size(self._buckets[shape]) == least]

    def _run_piece(self, shapes: list[int], feeds: Arrays) -> Outputs:
        rows = _rows(feeds)
        shape = next(shape for shape in shapes if _rows(self._buckets[shape]) >= rows)
        padded = {name: _padded(feeds[name], zeros) for name, zeros in self._buckets[shape].items()}
        return [output[:rows] for output in on_device(partial(self._replay, shape, padded))]


def _rows(feeds: Arrays) -> int:
    return len(next(iter(feeds.values())))


def _row_size(bucket: Arrays) -> int:
    return sum(zeros.size for zeros in bucket.values()) // _rows(bucket)


def _fits(feeds: Arrays, bucket: Arrays) -> bool:
    return all(
        length <= room
        for name, zeros in bucket.items()
        for length, room in zip(feeds[name].shape[1:], zeros.shape[1:], strict=True)
    )


def _padded(feed: NDArray[Any], zeros: NDArray[Any]) -> NDArray[Any]:
    if feed.shape == zeros.shape:
        return np.ascontiguousarray(feed, zeros.dtype)
    padded = np.zeros(zeros.shape, zeros.dtype)
    padded[tuple(map(slice, feed.shape))] = feed
    return padded
