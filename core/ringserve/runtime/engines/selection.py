"""Which device and which engine a network gets. Each library is imported only if it is used."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import import_module
from types import ModuleType

from ringserve.batch import Arrays
from ringserve.runtime.bundle import Bundle
from ringserve.runtime.engines.device_thread import on_device
from ringserve.runtime.engines.fixed_shapes import FixedShapeEngine
from ringserve.runtime.engines.interface import Backend, Engine, Library, Placement, no_gpu
from ringserve.runtime.engines.torch_records import TorchSettings

WORTH_A_GPU = 1000.0
"""Microseconds of one core. Below this, two thread hops, the copies and a launch eat the gain."""

_MODULES = {"onnxruntime": "ort_device", "torch": "torch_device"}


def backend_module(engine: Library) -> ModuleType:
    """The module with the engine's ``find_gpu`` and ``gpu_name``."""
    return import_module(f"{__package__}.{_MODULES[engine]}")


@cache
def find_device(placement: Placement) -> str:
    """``cpu`` or ``cuda:N``.

    Raises
    ------
    UsageError
        If CUDA was asked for and does not work.
    """
    if placement.device == "cpu":
        return "cpu"
    try:
        module = backend_module(placement.engine)
    except ModuleNotFoundError as error:
        raise no_gpu(f"{error.name} is not installed") from error
    return str(on_device(partial(module.find_gpu, placement.worker)))


def offloads(bundle: Bundle, placement: Placement, cost: float) -> bool:
    """Whether networks that take one core ``cost`` microseconds an event go to `open_on_device`."""
    if bundle.manifest.precision != "float32":
        # The CPU's own kernels read no float16, and CUDA lacks the int8 operators.
        return bundle.manifest.precision == "float16"
    if placement.offload == "all":
        return True
    return cost > WORTH_A_GPU if placement.device == "cuda" else placement.engine == "torch"


def cpu_library(bundle: Bundle, file: str, placement: Placement) -> Library:
    """What `open_engine` runs ``file`` with."""
    if placement.engine == "torch" and file in bundle.settings(TorchSettings).torch_twins:
        return "torch"
    return "onnxruntime"


def open_engine(bundle: Bundle, file: str, placement: Placement) -> Engine:
    """Open the network of ``file`` on the CPU, for any shapes."""
    if cpu_library(bundle, file, placement) == "torch":
        return backend_opener(bundle, file, placement, "cpu")()

    from ringserve.runtime.engines.ort import CpuEngine

    return CpuEngine(bundle.read(file), placement.threads)


def open_on_device(
    bundle: Bundle, file: str, placement: Placement, buckets: Sequence[Arrays]
) -> Engine:
    """Open the network of ``file`` on the placement's device, at the shapes of ``buckets``."""
    device = find_device(placement)
    engine = FixedShapeEngine(backend_opener(bundle, file, placement, device), buckets)
    # No request should wait for a capture. The CPU has none, and its largest shapes take seconds.
    if device != "cpu":
        engine.warm_up()
    return engine


def backend_opener(
    bundle: Bundle, file: str, placement: Placement, device: str
) -> Callable[[], Backend]:
    """Read the network now, and leave to the result just what has to touch the device."""
    how = device, placement.threads, bundle.manifest.precision
    if placement.engine == "torch":
        from ringserve.runtime.engines.torch_device import TorchBackend, rebuild

        # Popped, so that the backend alone holds it once it is on the device.
        network = [rebuild(bundle, file)]
        return lambda: TorchBackend(network.pop(), *how)

    from ringserve.runtime.engines.ort_device import OrtBackend

    return partial(OrtBackend, bundle.read(file), *how)
