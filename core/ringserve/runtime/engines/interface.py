"""The small interface between a pipeline and whatever runs its networks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol, get_args

from numpy.typing import NDArray

from ringserve.batch import Arrays, UsageError

Device = Literal["cpu", "cuda"]
Library = Literal["onnxruntime", "torch"]
Offload = Literal["costly", "all"]

Outputs = list[NDArray[Any]]
Replay = Callable[[Arrays], Outputs]
"""A network at one shape: it refills its buffers, runs, and copies the outputs out."""


@dataclass(frozen=True)
class Placement:
    """Where the user asked for networks to run."""

    device: Device = "cpu"
    threads: int = 1
    engine: Library = "onnxruntime"
    offload: Offload = "costly"
    worker: int = 0
    """Workers take the GPUs in turn."""

    def __post_init__(self) -> None:
        for name, kind in (("device", Device), ("engine", Library), ("offload", Offload)):
            if (value := getattr(self, name)) not in get_args(kind):
                raise UsageError(f"{name} is {value!r}; it must be {' or '.join(get_args(kind))}")


class Engine(Protocol):
    """One network. Any number of threads may call it at once."""

    def run(self, feeds: Arrays) -> Outputs:
        """The graph's outputs in order, in arrays that the caller may keep."""
        ...


class Backend(Protocol):
    """One network on a device. On a GPU, only the device's thread may create, use or drop it."""

    def bind(self, bucket: Arrays) -> Replay:
        """Set buffers aside for inputs like ``bucket``. On a GPU, the result replays a graph."""
        ...

    def run(self, feeds: Arrays) -> Outputs:
        """Launch kernel by kernel, at the shapes of ``feeds``."""
        ...


def no_gpu(cause: str) -> UsageError:
    return UsageError(
        f"CUDA was asked for, but {cause}. It needs a working GPU and ringserve's gpu extra "
        '(pip install ".[gpu]", in place of cpu), or a GPU build of torch with --engine torch'
    )
