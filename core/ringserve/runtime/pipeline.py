"""What every model family is to the rest of ringserve: events in, rows of answers out."""

import io
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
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
from ringserve.batch.jagged import flattened, nested
from ringserve.runtime.bundle import REFERENCE, Bundle
from ringserve.runtime.engines import (
    Engine,
    Placement,
    cpu_library,
    find_device,
    offloads,
    open_engine,
    open_on_device,
)

# `run` has no other caller to delay, and each part it saves is several waits for the GIL.
_RUN_COST = 20_000.0


class Trace:
    """Where one batch's time went. Each ``*_done`` charges the time since the last to its stage."""

    __slots__ = ("_lap", "counts", "features_s", "fitted", "ignored_hits", "inference_s")

    def __init__(self) -> None:
        self.features_s = 0.0
        self.inference_s = 0.0
        self.counts: dict[str, int] = {}
        self.ignored_hits = 0
        """Hits that missed the sensor plane or the time gate. The pipeline adds to it."""
        self.fitted: dict[str, NDArray[Any]] = {}
        """The constants that events fitted for themselves: by name, one value for each that did."""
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
    may_differ = 0.0
    """The share of reference rows that may miss the tolerance on another machine.

    Only for a model in which a rounding error can flip a hard cut, such as a tree's split.
    """
    bundle_format = 1
    """The oldest format that can express this bundle. A setting that changes answers makes it 2."""
    ignored_settings: tuple[str, ...] = ()
    """What the model's own configuration sets to no effect here. A server logs it."""

    def __init__(self, bundle: Bundle, placement: Placement) -> None:
        self.bundle = bundle
        self.placement = placement
        self.device = "cpu"
        """Where the networks run: ``cpu`` or ``cuda:N``."""
        self.offloaded = False
        """Whether they wait their turn on the device's thread."""
        self.runs_on: dict[str, str] = {}
        """For each network's file: ``onnxruntime``, ``torch``, or ``kernel`` for one of our own."""
        # A GPU that does not work is an error even for a model that would stay off it.
        find_device(placement)

    def engine(self, file: str) -> Engine:
        """Open one of the bundle's ONNX files on the CPU."""
        self.runs_on[file] = cpu_library(self.bundle, file, self.placement)
        return open_engine(self.bundle, file, self.placement)

    def offloads(self, cost: float) -> bool:
        """Whether to use `device_engine`, given the networks' microseconds an event on a core."""
        return offloads(self.bundle, self.placement, cost)

    def device_engine(self, file: str, buckets: Sequence[Arrays]) -> Engine:
        """Open an ONNX file on the device that was asked for, at the shapes of ``buckets``."""
        self.device, self.offloaded = find_device(self.placement), True
        self.runs_on[file] = self.placement.engine
        return open_on_device(self.bundle, file, self.placement, buckets)

    @abstractmethod
    def cost(self, batch: Batch) -> NDArray[np.float64]:
        """Roughly how many microseconds of one core each event takes, from the counts alone.

        The server learns the scale. It relies on the proportions to size batches, to judge
        deadlines and to keep long work off its event loop.
        """

    @abstractmethod
    def compute(self, batch: Batch, trace: Trace) -> Arrays:
        """Each of ``signature.answers(batch.details)``, in fresh arrays, for one event or more."""

    def sample(self) -> Arrays | None:
        """A request that is known to run, by which a server first judges the model's speed."""
        with np.load(io.BytesIO(self.bundle.read(REFERENCE))) as stored:
            return {name: stored[name] for name in self.signature.arguments if name in stored}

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
            wanted = self.signature.answers(batch.details)
            return {out.name: np.empty(out.shape(0), out.dtype) for out in wanted}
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
            Awkward arrays, or lists of one array an event, need no counts and are answered in kind.
            ``conditions`` states facts about the detector, and ``details=True`` adds outputs.

        Returns
        -------
        dict of numpy.ndarray
            ``probabilities`` and the model's other outputs.

        Raises
        ------
        InvalidArgumentError
            If the input is malformed.
        """
        given = arrays if self.signature.tensors else flattened(arrays)
        outputs = self.run_batch(self.admit(given, UNLIMITED))
        if given is arrays:
            return outputs
        return nested(
            given, outputs, {n: out.per for n, out in self.signature.every_output.items()}
        )

    def run_batch(self, batch: Batch, traces: list[Trace] | None = None) -> Arrays:
        """`answer`, in parts that stay in the processor's cache. Their traces join ``traces``."""
        parts: Iterable[Batch] = [batch]
        if batch.events > 1:
            parts = batch.cut(edges_within(self.cost(batch), max(self.batch_cost, _RUN_COST)))
        answers = []
        for part in parts:
            answers.append(self.answer(part, trace := Trace()))
            if traces is not None:
                traces.append(trace)
        return concatenate(answers)
