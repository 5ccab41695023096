"""The choices that `train` and `export` share about the form of a bundle."""

from dataclasses import dataclass, field
from typing import Literal

from ringserve.batch import UsageError, setting
from ringserve.export.gpu import GpuOptions


@dataclass(frozen=True)
class Packaging:
    """How the bins' networks go into the bundle."""

    dispatch: Literal["auto", "fused", "plain"] = setting(
        "auto", "One graph for all bins, or one each; auto fuses YOLO11 networks of one size"
    )
    int8: bool = setting(False, "Quantise, for plain dispatch on CPUs; refused if it costs physics")
    check_events: int = setting(600, "Simulated events on which --int8 or --float16 is judged")
    gpu: GpuOptions = field(default_factory=GpuOptions)

    def __post_init__(self) -> None:
        if self.int8 and (self.dispatch == "fused" or self.gpu != GpuOptions()):
            raise UsageError(
                "--int8 is for plain dispatch on a CPU, so it goes with none of "
                "--dispatch fused, --float16 and --safetensors"
            )
        if self.check_events < 1:
            raise UsageError(f"check_events must be at least 1, not {self.check_events}")
