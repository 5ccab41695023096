"""An ONNX graph with nothing before or after it."""

import hashlib
import timeit
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import (
    UNLIMITED,
    Arrays,
    Batch,
    BundleError,
    InternalError,
    InvalidArgumentError,
    concatenate,
    quoted,
)
from ringserve.runtime.bundle import Bundle
from ringserve.runtime.engines import Engine, Placement, find_device
from ringserve.runtime.engines.ort import CpuEngine, ort
from ringserve.runtime.engines.ort_device import FreeShapeEngine
from ringserve.runtime.pipeline import Pipeline, Trace
from ringserve.runtime.plain.tensors import describe
from ringserve.triton.repository import parse_config

_TRIAL_SIZES = (16, 1, 64)
_MOST_TRIAL_ROWS, _MOST_TRIAL_ELEMENTS = 64, 1 << 24
_REFUSAL = ort.capi.onnxruntime_pybind11_state.InvalidArgument


@dataclass(frozen=True)
class Source:
    """The settings that `Bundle.open` makes up for a folder with no manifest."""

    config: str
    graph: str


class PlainPipeline(Pipeline):
    """Its answers are ONNX Runtime's, even where they are not finite."""

    def __init__(self, bundle: Bundle, placement: Placement) -> None:
        super().__init__(bundle, placement)
        source = bundle.settings(Source)
        config, graph = parse_config(source.config), bundle.read(source.graph)
        others = bundle.manifest.files.keys() - {source.graph}
        beside = {Path(file).name: bundle.read(file) for file in others}
        on_cpu = CpuEngine(graph, placement.threads, beside)
        try:
            tensors, (self._to_graph, self._to_caller) = describe(on_cpu.session, config.fields)
        except BundleError as error:
            raise BundleError(f"{bundle.path} is refused: {error}") from error
        _verify(bundle, config.checksums)
        tensors = replace(tensors, checksums=tuple(sorted(config.checksums.items())))
        self.signature, self._tensors = tensors.signature(), tensors
        self.ignored_settings = config.ignored
        self.runs_on[source.graph] = "onnxruntime"
        on_cpu.outputs = self._outputs = [tensor.name for tensor in tensors.outputs]
        self._engine: Engine = on_cpu
        self._element_cost = 0.01
        self._sample, microseconds = self._try()
        if placement.device == "cuda" and self.offloads(microseconds):
            if placement.engine != "onnxruntime":
                raise BundleError(f"{bundle.path} is an ONNX model; use --engine onnxruntime")
            self.device, self.offloaded = find_device(placement), True
            self._engine = FreeShapeEngine(
                graph, beside, self._outputs, self.device, placement.threads
            )

    def sample(self) -> Arrays | None:
        return self._sample

    def cost(self, batch: Batch) -> NDArray[np.float64]:
        elements = 0
        for array in batch.arrays.values():
            elements += array.size
        return _equal_costs(batch.events, elements, self._element_cost)

    def answer(self, batch: Batch, trace: Trace) -> Arrays:
        return self.compute(batch, trace)

    def compute(self, batch: Batch, trace: Trace) -> Arrays:
        if not self._tensors.independent_rows:
            outputs = self._run({name: array[0, ...] for name, array in batch.arrays.items()})
        elif (rows := batch.events) <= (most := self._tensors.max_batch_size):
            outputs = self._run_rows(batch.arrays, rows)
        else:
            parts = batch.cut([*range(0, rows, most), rows])
            outputs = concatenate([self._run_rows(part.arrays, part.events) for part in parts])
        trace.inference_done()
        return outputs

    def _run_rows(self, feeds: Arrays, rows: int) -> Arrays:
        outputs = self._run(feeds)
        for name, values in outputs.items():
            if values.shape[:1] != (rows,):
                raise InternalError(
                    f"model {self.bundle.name} gave {name} of shape {list(values.shape)} for "
                    f"{rows} rows; its max_batch_size must be 0"
                )
        return outputs

    def _run(self, feeds: Arrays) -> Arrays:
        if self._to_graph:
            feeds = feeds | {name: change(feeds[name]) for name, change in self._to_graph.items()}
        try:
            outputs = dict(zip(self._outputs, self._engine.run(feeds), strict=True))
        except _REFUSAL as error:
            cause = str(error).rpartition("Status Message: ")[2]
            raise InvalidArgumentError(f"the graph refuses these inputs: {cause}") from None
        for name, change in self._to_caller.items():
            outputs[name] = change(outputs[name])
        return outputs

    def _try(self) -> tuple[Arrays | None, float]:
        """Zeros that the graph accepts, if it accepts any, and the microseconds that they take."""
        rows = min(self._tensors.max_batch_size, _MOST_TRIAL_ROWS)
        for size in _TRIAL_SIZES:
            # Nothing says what sizes and values the graph needs, so failing here is no fault.
            with suppress(Exception):
                feeds = {t.name: _zeros(t.shape, t.dtype, rows, size) for t in self._tensors.inputs}
                trial = partial(self.compute, self.admit(feeds, UNLIMITED), Trace())
                microseconds = 1e6 * min(timeit.repeat(trial, number=1, repeat=3))
                self._element_cost = microseconds / max(sum(x.size for x in feeds.values()), 1)
                return feeds, microseconds
        return None, 0.0


@lru_cache(maxsize=256)
def _equal_costs(rows: int, elements: int, element_cost: float) -> NDArray[np.float64]:
    return np.broadcast_to(element_cost * max(elements / rows, 1.0), rows)


def _verify(bundle: Bundle, checksums: dict[str, str]) -> None:
    for key, stated in checksums.items():
        version, _, file = key.removeprefix("MD5:").partition("/")
        if version == str(bundle.version):
            found = hashlib.md5(bundle.read(file), usedforsecurity=False).hexdigest()
            if found != stated.lower():
                raise BundleError(
                    f"{quoted(file)} in {bundle.path} does not match the MD5 in config.pbtxt"
                )


def _zeros(shape: tuple[int, ...], dtype: str, rows: int, size: int) -> NDArray[Any]:
    sizes = [size if length < 0 else length for length in shape]
    if rows and shape[0] < 0:
        sizes[0] = max(1, min(rows, _MOST_TRIAL_ELEMENTS // max(int(np.prod(sizes[1:])), 1)))
    return np.zeros(sizes, dtype)
