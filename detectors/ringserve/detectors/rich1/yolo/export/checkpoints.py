"""Read ``.pt`` files: ringserve's checkpoints, and those of Ultralytics.

Both are pickles, which can name any code. Only tensors and the classes of layers are let in.
"""

import os
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ringserve.batch import Floats, UsageError, quoted
from ringserve.detectors.rich1.yolo.export.classes import in_order
from ringserve.export.checkpoint import inert, unpickle
from ringserve.export.torch_graph import to_onnx
from ringserve.networks.yolo import Yolo
from ringserve.networks.yolo_layers import SIZES, yolo_layers

_LAYER_PACKAGES = ("torch.nn.modules.", "ultralytics.nn.")


@dataclass(frozen=True)
class Checkpoint:
    """What a ``.pt`` file holds."""

    module: torch.nn.Module
    """The network as its maker runs it."""
    yolo: Yolo | None
    """The same weights, if they have the shapes of a YOLO11 size that we know."""
    names: tuple[str, ...] = ()
    image_size: int | None = None

    def scores(self, images: Floats) -> Floats:
        """What the network gives for grey ``images``."""
        with torch.no_grad():
            return np.asarray(_Grey(self.module)(torch.tensor(images)).numpy())

    def graph(self, images: Floats) -> bytes:
        """`scores` as an ONNX graph."""
        free_axes = {"images": {0: "rings"}}
        return to_onnx(_Grey(self.module), {"images": images}, ["scores"], free_axes)


class _Grey(torch.nn.Module):
    """A torch classifier that is given the one image in each of its channels."""

    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network
        self.channels = next(network.parameters()).shape[1]

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        result = self.network(images.repeat(1, self.channels, 1, 1))
        # Ultralytics gives the probabilities, and in newer versions the logits after them.
        scores: torch.Tensor = result[0] if isinstance(result, tuple) else result
        return scores


def read_checkpoint(path: Path) -> Checkpoint:
    """Read either kind of file."""
    stored = unpickle(path, _stand_in)
    if isinstance(stored, dict) and isinstance(state := stored.get("network"), dict):
        if (yolo := _as_yolo(state)) is None:
            raise UsageError("it is a checkpoint of another model than rich1_yolo")
        return Checkpoint(yolo, yolo)
    module = (stored.get("ema") or stored.get("model")) if isinstance(stored, dict) else None
    if not isinstance(module, torch.nn.Module) or type(module).__name__ != "ClassificationModel":
        raise UsageError(
            "it is neither a checkpoint of `ringserve train` nor an Ultralytics classifier; "
            "export the network to ONNX"
        )
    module = module.float().eval()
    yolo = _as_yolo(_renamed(module.state_dict()))
    if yolo is not None:
        for layer, norm in zip(yolo.layers, yolo.norms, strict=False):
            norm.eps = module.get_submodule(f"model.{layer.name}.bn").eps
    size = (stored.get("train_args") or {}).get("imgsz")
    return Checkpoint(module, yolo, in_order(getattr(module, "names", ())), size)


def _stand_in(name: str) -> Any:
    """The class of a layer, or a harmless one in place of anything else."""
    if not name.startswith(_LAYER_PACKAGES):
        return inert(name)
    # Otherwise importing Ultralytics may go to the network.
    os.environ.setdefault("YOLO_OFFLINE", "true")
    os.environ.setdefault("YOLO_AUTOINSTALL", "false")
    module, _, attribute = name.rpartition(".")
    try:
        import_module(name.partition(".")[0])
        kind = getattr(import_module(module), attribute)
    except (ImportError, AttributeError) as error:
        raise UsageError(
            f"it needs the ultralytics package that saved it ({error}). That is AGPL, so ringserve "
            "does not install it: install it yourself, or give the model's ONNX export"
        ) from error
    if not (isinstance(kind, type) and issubclass(kind, torch.nn.Module)):
        raise UsageError(f"it names {quoted(name)}, which is not a layer")
    return kind


def _renamed(state: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Ultralytics' weights under `Yolo`'s names, for the size that has just those layers."""
    for architecture in SIZES.values():
        *layers, last = yolo_layers(architecture, classes=1)
        ours = {last.key: "linear"}
        for index, layer in enumerate(layers):
            ours[layer.key] = f"convolutions.{index}"
            ours[f"model.{layer.name}.bn"] = f"norms.{index}"
        keys = [key.rpartition(".") for key in state]
        if {owner for owner, _, _ in keys} == set(ours):
            return {f"{ours[owner]}.{part}": state[f"{owner}.{part}"] for owner, _, part in keys}
    return {}


def _as_yolo(state: dict[str, torch.Tensor]) -> Yolo | None:
    first, last = state.get("convolutions.0.weight"), state.get("linear.weight")
    if first is None or last is None:
        return None
    for size, architecture in SIZES.items():
        if architecture.widths[0] == len(first):
            network = Yolo(size, len(last), first.shape[1])
            shapes = {key: values.shape for key, values in network.state_dict().items()}
            if shapes == {key: values.shape for key, values in state.items()}:
                network.load_state_dict(state)
                return network.eval()
    return None
