"""A Triton model repository, and a Triton process that serves it on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2 as pb

from ringserve.triton.config import DATATYPES
from versus_triton.install import BACKENDS, TRITON, environment

Tensors = Mapping[str, tuple[str, Sequence[int]]]
"""Each tensor's NumPy type, and its shape after the batch dimension with -1 for any length."""

_READY = "Started GRPCInferenceService"
_EXIT_S = 20


@dataclass(frozen=True)
class Tuning:
    """What a Triton user would try."""

    instances: int = 1
    batching: bool = True
    delay_us: int = 0
    max_batch: int = 128

    @property
    def key(self) -> str:
        return "_".join(map(str, astuple(self)))

    def __str__(self) -> str:
        delay = f" with {self.delay_us} us delay" if self.delay_us else ""
        batching = f"dynamic batches to {self.max_batch}{delay}" if self.batching else "no batching"
        return f"{self.instances} instance{'s' * (self.instances > 1)}, {batching}"


@dataclass(frozen=True)
class HostedModel:
    """A model of the Python back end."""

    backend: str
    """A module in ``backends/``."""
    inputs: Tensors
    outputs: Tensors
    files: Mapping[str, bytes] = field(default_factory=dict)
    parameters: Mapping[str, str] = field(default_factory=dict)

    def write(self, folder: Path, tuning: Tuning) -> None:
        (version := folder / "1").mkdir(parents=True)
        shutil.copy(Path(__file__).parent / "backends" / f"{self.backend}.py", version / "model.py")
        for name, contents in self.files.items():
            (version / name).write_bytes(contents)
        (folder / "config.pbtxt").write_text(text_format.MessageToString(self._config(tuning)))

    def _config(self, tuning: Tuning) -> Any:
        config = pb.ModelConfig(backend="python", max_batch_size=tuning.max_batch)
        for tensors, listed in ((self.inputs, config.input), (self.outputs, config.output)):
            for name, (dtype, dims) in tensors.items():
                listed.add(name=name, data_type=f"TYPE_{DATATYPES[dtype]}", dims=dims)
        for tensor in config.input:
            tensor.allow_ragged_batch = -1 in tensor.dims
        config.instance_group.add(count=tuning.instances, kind="KIND_CPU")
        if tuning.batching:
            config.dynamic_batching.max_queue_delay_microseconds = tuning.delay_us
        for name, value in self.parameters.items():
            config.parameters[name].string_value = value
        return config


class Triton:
    """A process that keeps its address over a restart."""

    def __init__(self, folder: Path, prefix: Sequence[str]) -> None:
        with socket.create_server(("127.0.0.1", 0)) as spare:
            port = spare.getsockname()[1]
        options = {
            "model-repository": folder / "models",
            "backend-directory": BACKENDS,
            "grpc-address": "127.0.0.1",
            "grpc-port": port,
            "allow-http": "false",
            "allow-metrics": "false",
            "exit-timeout-secs": 2,
        }
        self.address = f"127.0.0.1:{port}"
        self._log = folder / "log"
        self._command = [*prefix, str(TRITON), *(f"--{k}={value}" for k, value in options.items())]
        # Or each model's stub is started once more, only to be asked for its configuration.
        self._command.append("--disable-auto-complete-config")
        self._process: subprocess.Popen[bytes] | None = None

    def restart(self) -> None:
        self.stop()
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                self._command, stdout=log, stderr=log, env=environment(), process_group=0
            )
        while _READY not in self._log.read_text():
            if self._process.poll() is not None:
                raise RuntimeError(f"Triton did not start:\n{self._log.read_text()[-4000:]}")
            time.sleep(0.1)

    def stop(self) -> None:
        if self._process:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_S)
            # One that has crashed leaves its Python stubs behind.
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


@contextmanager
def triton_server(
    models: Mapping[str, HostedModel], tunings: Sequence[Tuning], prefix: Sequence[str]
) -> Iterator[Triton]:
    """A running Triton that has each model under each tuning, as ``NAME_KEY``."""
    with TemporaryDirectory() as folder:
        for name, model in models.items():
            for tuning in tunings:
                model.write(Path(folder, "models", f"{name}_{tuning.key}"), tuning)
        triton = Triton(Path(folder), prefix)
        try:
            triton.restart()
            yield triton
        finally:
            triton.stop()
