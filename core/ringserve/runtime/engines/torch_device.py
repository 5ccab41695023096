"""Our networks in torch, for GPUs that ONNX Runtime leaves out. It imports no ONNX Runtime."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import safetensors.torch
import torch

from ringserve.batch import Arrays, BundleError, quoted
from ringserve.runtime.bundle import Bundle
from ringserve.runtime.engines.interface import Outputs, Replay, no_gpu
from ringserve.runtime.engines.torch_records import torch_record

_WARM_UPS = 3


def rebuild(bundle: Bundle, file: str) -> torch.nn.Module:
    """The torch record of one of the bundle's ONNX files."""
    record = torch_record(bundle, file)
    module, _, name = record.network.partition(".")
    # A manifest chooses among our networks, and can name no other code.
    path = f"ringserve.networks.{module}"
    kind = getattr(import_module(path), name, None) if module and find_spec(path) else None
    if not (isinstance(kind, type) and issubclass(kind, torch.nn.Module)):
        raise BundleError(f"{bundle.path} names the unknown network {quoted(record.network)}")
    network = kind(**record.arguments)
    network.load_state_dict(safetensors.torch.load(bundle.read(record.weights)))
    return network


class TorchBackend:
    """``network`` on ``device``. It takes and gives float32, whatever it computes in."""

    def __init__(
        self, network: torch.nn.Module, device: str, threads: int, precision: str = "float32"
    ) -> None:
        torch.set_num_threads(threads)
        self._device = torch.device(device)
        self._dtype = torch.float16 if precision == "float16" else torch.float32
        self._network = network.eval().requires_grad_(False).to(self._device, self._dtype)
        if self._device.type == "cuda":
            # Replays never overlap and their outputs are copied at once, so they share scratch.
            self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    def bind(self, bucket: Arrays) -> Replay:
        inputs = {name: torch.tensor(zeros, device=self._device) for name, zeros in bucket.items()}
        forward = partial(self._forward, list(inputs.values()))
        launch = self._capture(forward) if self._device.type == "cuda" else forward

        def replay(feeds: Arrays) -> Outputs:
            for name, buffer in inputs.items():
                buffer.copy_(torch.from_numpy(np.require(feeds[name], requirements="W")))
            return [output.to("cpu", copy=True).numpy() for output in launch()]

        return replay

    def run(self, feeds: Arrays) -> Outputs:
        inputs = [torch.tensor(feed, device=self._device) for feed in feeds.values()]
        return [output.cpu().numpy() for output in self._forward(inputs)]

    def _forward(self, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        result = self._network(*(x.to(self._dtype) if x.is_floating_point() else x for x in inputs))
        outputs = [result] if isinstance(result, torch.Tensor) else result
        return [x.float() if x.is_floating_point() else x for x in outputs]

    def _capture(
        self, forward: Callable[[], list[torch.Tensor]]
    ) -> Callable[[], list[torch.Tensor]]:
        # Libraries set themselves up in their first calls, which a graph cannot hold.
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            for _ in range(_WARM_UPS):
                forward()
        torch.cuda.current_stream().wait_stream(self._stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=self._pool, stream=self._stream):
            outputs = forward()

        def launch() -> list[torch.Tensor]:
            graph.replay()
            return outputs

        return launch


def find_gpu(worker: int) -> str:
    """The GPU of ``worker``, once a kernel has run on it. It becomes this thread's device."""
    if not torch.backends.cuda.is_built():
        raise no_gpu(f"torch {torch.__version__} is the CPU-only build")
    try:
        torch.cuda.init()
        device = f"cuda:{worker % torch.cuda.device_count()}"
        torch.cuda.set_device(device)
        torch.zeros(1, device=device).sigmoid().item()
    except RuntimeError as error:
        raise no_gpu(f"torch cannot run on a GPU: {str(error).splitlines()[0]}") from error
    # cuDNN's default keeps only 10 bits of each float32.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    return device


def gpu_name(device: str) -> str:
    return torch.cuda.get_device_name(device)
