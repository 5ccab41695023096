"""ONNX Runtime with buffers that are bound once: CUDA graphs on a GPU, plain runs on the CPU."""

import ctypes
import io
from collections.abc import Mapping
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ringserve.batch import Arrays
from ringserve.runtime.engines.device_thread import free_with, on_device
from ringserve.runtime.engines.interface import Outputs, Replay, no_gpu
from ringserve.runtime.engines.ort import ort, session_options

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_NO_CAPTURE = -1
_DRIVER = "libcuda.so.1"


def _cuda_options(index: str, precision: str) -> dict[str, str]:
    return {
        "device_id": index,
        "enable_cuda_graph": "1",
        # The default tries every algorithm at every shape.
        "cudnn_conv_algo_search": "HEURISTIC",
        # On by default, it keeps only 10 bits of each float32, which is all that a float16 has.
        # Off, it also bars convolutions of any type from the tensor cores.
        "use_tf32": "1" if precision == "float16" else "0",
    }


def _open_session(
    graph: bytes,
    device: str,
    threads: int,
    precision: str,
    beside: Mapping[str, bytes] | None = None,
    captured: bool = True,
) -> Any:
    """A session on ``device``, which is ``cpu`` or ``cuda:N``, and nowhere else."""
    kind, _, index = device.partition(":")
    provider, options = (CUDA, _cuda_options(index, precision)) if kind == "cuda" else (CPU, {})
    if not captured:
        options.pop("enable_cuda_graph", None)
    session = ort.InferenceSession(
        graph, session_options(threads, beside), providers=[(provider, options)], enable_fallback=0
    )
    # Even with no fallback, a library that does not load only gets a line in the log.
    if provider not in session.get_providers():
        raise RuntimeError(f"{provider} did not load")
    return session


class OrtBackend:
    """An ONNX graph on ``device``."""

    def __init__(self, graph: bytes, device: str, threads: int, precision: str = "float32") -> None:
        self._session = _open_session(graph, device, threads, precision)
        self._outputs = [output.name for output in self._session.get_outputs()]
        kind, _, index = device.partition(":")
        self._memory = kind, int(index or 0)
        self._graphs = 0

    def bind(self, bucket: Arrays) -> Replay:
        session, binding = self._session, self._session.io_binding()
        inputs = {name: self._buffer(zeros) for name, zeros in bucket.items()}
        outputs = [self._buffer(output) for output in self.run(bucket)]
        for name, buffer in inputs.items():
            binding.bind_ortvalue_input(name, buffer)
        for name, buffer in zip(self._outputs, outputs, strict=True):
            binding.bind_ortvalue_output(name, buffer)
        self._graphs += 1
        options = _as_graph(self._graphs)

        def replay(feeds: Arrays) -> Outputs:
            # A replay reads the addresses that it captured, whatever is bound later.
            for name, buffer in inputs.items():
                buffer.update_inplace(feeds[name])
            session.run_with_iobinding(binding, options)
            return [buffer.numpy().copy() for buffer in outputs]

        return replay

    def run(self, feeds: Arrays) -> Outputs:
        outputs: Outputs = self._session.run(self._outputs, feeds, _as_graph(_NO_CAPTURE))
        return outputs

    def _buffer(self, like: Any) -> Any:
        return ort.OrtValue.ortvalue_from_shape_and_type(like.shape, like.dtype, *self._memory)


class FreeShapeEngine:
    """Somebody's own graph on ``device``, launched kernel by kernel.

    It may have any shapes, control flow and nodes that stay on the CPU, which a CUDA graph cannot.
    """

    def __init__(
        self,
        graph: bytes,
        beside: Mapping[str, bytes],
        outputs: list[str],
        device: str,
        threads: int,
    ) -> None:
        self._outputs = outputs
        self._session: list[Any] = []
        free_with(self, self._session.clear)
        opener = partial(_open_session, graph, device, threads, "float32", beside, captured=False)
        on_device(lambda: self._session.append(opener()))

    def run(self, feeds: Arrays) -> Outputs:
        outputs: Outputs = on_device(lambda: self._session[0].run(self._outputs, feeds))
        return outputs


def _as_graph(number: int) -> Any:
    options = ort.RunOptions()
    options.add_run_config_entry("gpu_graph_id", str(number))
    return options


def find_gpu(worker: int) -> str:
    """The GPU of ``worker``, once a kernel has run on it."""
    if CUDA not in ort.get_available_providers():
        raise no_gpu("the installed ONNX Runtime is the CPU-only build")
    device = f"cuda:{worker % _count_gpus()}"
    # It prints what it cannot load, and does not raise.
    with redirect_stdout(io.StringIO()) as complaints:
        ort.preload_dlls()
    sigmoid = (Path(ort.__file__).parent / "datasets" / "sigmoid.onnx").read_bytes()
    bucket = {"x": np.zeros((3, 4, 5), np.float32)}
    try:
        OrtBackend(sigmoid, device, 1).bind(bucket)(bucket)
    except Exception as error:
        cause = (complaints.getvalue() or str(error)).splitlines()[0]
        raise no_gpu(f"ONNX Runtime cannot run on {device}: {cause}") from error
    return device


def gpu_name(device: str) -> str:
    driver, handle, name = ctypes.CDLL(_DRIVER), ctypes.c_int(), ctypes.create_string_buffer(256)
    driver.cuDeviceGet(ctypes.byref(handle), int(device.partition(":")[2]))
    driver.cuDeviceGetName(name, len(name), handle)
    return name.value.decode()


def _count_gpus() -> int:
    """Ask the driver, as ONNX Runtime has no call for it."""
    try:
        driver = ctypes.CDLL(_DRIVER)
    except OSError as error:
        raise no_gpu(f"there is no NVIDIA driver ({error})") from error
    count, reason = ctypes.c_int(), ctypes.c_char_p(b"none is visible")
    if status := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        driver.cuGetErrorString(status, ctypes.byref(reason))
    if not count.value:
        raise no_gpu(f"the NVIDIA driver offers no GPU ({(reason.value or b'').decode()})")
    return count.value
