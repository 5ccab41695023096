"""How a manifest says to rebuild an ONNX file's network in torch."""

from dataclasses import dataclass, field
from typing import Any

from ringserve.batch import BundleError
from ringserve.runtime.bundle import Bundle


@dataclass(frozen=True)
class TorchRecord:
    network: str
    """``MODULE.CLASS`` within `ringserve.networks`."""
    arguments: dict[str, Any]
    weights: str
    """The bundle's safetensors file."""


@dataclass(frozen=True)
class TorchSettings:
    """The part of a manifest's settings that any pipeline's bundle may have."""

    torch_twins: dict[str, TorchRecord] = field(default_factory=dict)


def torch_record(bundle: Bundle, file: str) -> TorchRecord:
    if record := bundle.settings(TorchSettings).torch_twins.get(file):
        return record
    raise BundleError(
        f"{bundle.path} has no weights for the torch engine; "
        "train or export it with --safetensors, or use --engine onnxruntime"
    )
