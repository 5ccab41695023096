"""What every model family is to the rest of ringserve: events in, rows of answers out."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import (
    UNLIMITED,
    Arrays,
    Batch,
    InternalError,
    Limits,
    Signature,
    concatenate,
    edges_within,
    validate,
)
from ringserve.runtime.bundle import Bundle
from ringserve.runtime.engines import (
    Engine,
    Placement,
    find_device,
    offloads,
    open_engine,
    open_on_device,
)

# `run` has no other caller to delay, and each part it saves is several waits for the GIL.
_RUN_COST = 20_000.0


class Trace:
    """Where one batch's time went. Each ``*_done`` charges the time since the last to its stage."""

    __slots__ = ("_lap", "counts", "features_s", "inference_s")

    def __init__(self) -> None:
        self.features_s = 0.0
        self.inference_s = 0.0
        self.counts: dict[str, int] = {}
        self._lap = perf_counter()

    def features_done(self) -> None:
        before, self._lap = self._lap, perf_counter()
        self.features_s += self._lap - before

    def inference_done(self) -> None:
        before, self._lap = self._lap, perf_counter()
        self.inference_s += self._lap - before

    def count(self, momentum_bin: str, rows: int) -> None:
        """Record that ``rows`` went to the network of ``momentum_bin``."""
        self.counts[momentum_bin] = self.counts.get(momentum_bin, 0) + rows


class Pipeline(ABC):
    """Features, networks and post-processing of one bundle.

    A subclass sets ``signature``, opens its networks with `engine`, and implements `cost` and
    `compute`. Any number of threads may call it at once.
    """

    signature: Signature
    batch_cost = 2_500.0
    """The most `cost` that a server gives `compute` at once, unless one event costs more.

    Raise it only where that saves time: a larger batch delays its first request, and its replies
    come back in a burst.
    """

    def __init__(self, bundle: Bundle, placement: Placement) -> None:
        self.bundle = bundle
        self.placement = placement
        self.device = "cpu"
        """Where the networks run: ``cpu`` or ``cuda:N``."""
        self.offloaded = False
        """Whether they wait their turn on the device's thread."""
        # A GPU that does not work is an error even for a model that would stay off it.
        find_device(placement)

    def engine(self, file: str) -> Engine:
        """Open one of the bundle's ONNX files on the CPU."""
        return open_engine(self.bundle, file, self.placement)

    def offloads(self, cost: float) -> bool:
        """Whether to use `device_engine`, given the networks' microseconds an event on a core."""
        return offloads(self.bundle, self.placement, cost)

    def device_engine(self, file: str, buckets: Sequence[Arrays]) -> Engine:
        """Open an ONNX file on the device that was asked for, at the shapes of ``buckets``."""
        self.device, self.offloaded = find_device(self.placement), True
        return open_on_device(self.bundle, file, self.placement, buckets)

    @abstractmethod
    def cost(self, batch: Batch) -> NDArray[np.float64]:
        """Roughly how many microseconds of one core each event takes, from the counts alone.

        The server learns the scale. It relies on the proportions to size batches, to judge
        deadlines and to keep long work off its event loop.
        """

    @abstractmethod
    def compute(self, batch: Batch, trace: Trace) -> Arrays:
        """Every output of the signature, in fresh arrays. ``batch`` has at least one event."""

    def check(self, batch: Batch) -> None:  # noqa: B027
        """Raise InvalidArgumentError for what is malformed beyond shapes and finiteness."""

    def admit(self, given: Mapping[str, Any], limits: Limits) -> Batch:
        """Validate a request."""
        batch = validate(self.signature, given, limits)
        self.check(batch)
        return batch

    def answer(self, batch: Batch, trace: Trace) -> Arrays:
        """`compute`, for a batch that may be empty, and never with a non-finite result."""
        if not batch.events:
            return {out.name: np.empty(out.shape(0), out.dtype) for out in self.signature.outputs}
        outputs = self.compute(batch, trace)
        for name, values in outputs.items():
            if values.dtype.kind == "f" and np.count_nonzero(np.isfinite(values)) != values.size:
                raise InternalError(f"model {self.bundle.name} gave non-finite {name}")
        return outputs

    def run(self, **arrays: Any) -> Arrays:
        """Answer a batch of events of any size.

        Parameters
        ----------
        **arrays
            The model's inputs, such as ``hits`` and ``tracks``, in any numeric type. With
            ``hit_counts`` and its like they are several events; without, one.

        Returns
        -------
        dict of numpy.ndarray
            ``probabilities`` and the model's other outputs.

        Raises
        ------
        InvalidArgumentError
            If the input is malformed.
        """
        batch = self.admit(arrays, UNLIMITED)
        if batch.events <= 1:
            return self.answer(batch, Trace())
        parts = batch.cut(edges_within(self.cost(batch), max(self.batch_cost, _RUN_COST)))
        return concatenate([self.answer(part, Trace()) for part in parts])
