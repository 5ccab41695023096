"""ONNX Runtime on the CPU. Take ``ort`` from here, where its installation is checked."""

from collections.abc import Mapping
from importlib.metadata import distributions
from typing import Any

from numpy.typing import NDArray

from ringserve.batch import Arrays, UsageError

if all(next(iter(distributions(name=n)), None) for n in ("onnxruntime", "onnxruntime-gpu")):
    raise UsageError(
        "onnxruntime and onnxruntime-gpu are both installed and overwrite each other; "
        "uninstall both, then install ringserve with either the cpu or the gpu extra"
    )

import onnxruntime as ort

_ERRORS_ONLY = 3
# Sessions have their own level. Without this one, each CUDA session logs a harmless warning.
ort.set_default_logger_severity(_ERRORS_ONLY)

__all__ = ["CpuEngine", "ort", "session_options"]


def session_options(threads: int, beside: Mapping[str, bytes] | None = None) -> Any:
    """Options with explicit thread counts, since the defaults are sized for the whole host.

    ``beside`` has the files in which a graph may keep its weights.
    """
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # A plan is kept for each input shape, and row counts never stop varying.
    options.enable_mem_pattern = False
    # An arena never shrinks, and each of a model's dozens of sessions would grow its own.
    options.enable_cpu_mem_arena = False
    options.log_severity_level = _ERRORS_ONLY
    if beside:
        contents = list(beside.values())
        options.add_external_initializers_from_files_in_memory(
            list(beside), contents, list(map(len, contents))
        )
    return options


class CpuEngine:
    """An ONNX graph, at whatever shapes it is given."""

    def __init__(
        self, graph: bytes, threads: int = 1, beside: Mapping[str, bytes] | None = None
    ) -> None:
        self.session = ort.InferenceSession(
            graph,
            session_options(threads, beside),
            providers=["CPUExecutionProvider"],
            enable_fallback=0,
        )
        self.outputs = [output.name for output in self.session.get_outputs()]

    def run(self, feeds: Arrays) -> list[NDArray[Any]]:
        outputs: list[NDArray[Any]] = self.session.run(self.outputs, feeds)
        return outputs
