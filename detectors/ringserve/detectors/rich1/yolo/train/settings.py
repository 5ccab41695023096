"""What ``ringserve train rich1_yolo`` can be told."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from ringserve.batch import UsageError, setting
from ringserve.detectors.rich1 import simulation
from ringserve.detectors.rich1.yolo.bins import Binning
from ringserve.detectors.rich1.yolo.export.packaging import Packaging
from ringserve.detectors.rich1.yolo.recipe import ImageSize, Recipe, Rows
from ringserve.networks.yolo_layers import Size


@dataclass(frozen=True)
class Plan:
    """What a preset decides."""

    size: Size
    image_size: ImageSize
    rows: Rows
    first_steps: int
    steps: int
    learning_rate: float


PRESETS = {
    "narrow": Plan("narrow", 32, "band", first_steps=3000, steps=1000, learning_rate=5e-3),
    # As many images as 50 passes over the paper's 20,000 a bin.
    "paper": Plan("s", 64, "fixed", first_steps=7800, steps=7800, learning_rate=1e-3),
}


@dataclass(frozen=True)
class Settings:
    """An option that is left at None comes from the preset."""

    preset: Literal["narrow", "paper"] = setting(
        "narrow", "The shipped model, or the paper's YOLO11s at 64 x 64, which wants a GPU"
    )
    size: Size | None = setting(None, "The YOLO11 size")
    image_size: ImageSize | None = setting(None, "Side of the polar image, in pixels")
    rows: Rows | None = setting(None, "Whether the rows span all radii or just the kept band")
    pixels: Literal["density", "binary"] = setting(
        "density", "Whether a pixel holds its hits' density or just 0 or 1"
    )
    first_steps: int | None = setting(None, "Steps for the middle bin, which is trained first")
    steps: int | None = setting(None, "Steps for each other bin; half below the kaon threshold")
    learning_rate: float | None = setting(None, "Peak learning rate")
    batch_size: int = setting(128, "Images in a step")
    pretrained: Path | None = setting(None, "A checkpoint of the same size to start from")
    refine: Path | None = setting(
        None, "A fused bundle whose networks are trained further; it brings its bins and images"
    )
    refine_range: tuple[float, float] | None = setting(
        None, "Refine only the bins that reach into this range, in GeV"
    )
    events: int = setting(2000, "Simulated events to lay the signal rings over, without --data")
    pileup: float = setting(1.6, "Those events hold up to this many times --max-particles")
    seed: int = setting(0, "Seeds the simulation and the networks")
    device: Literal["cpu", "cuda"] = setting("cpu", "Where to train")
    binning: Binning = field(default_factory=Binning)
    source: simulation.Settings = field(default_factory=simulation.Settings)
    packaging: Packaging = field(default_factory=Packaging)

    def __post_init__(self) -> None:
        least = {"first_steps": 1, "steps": 1, "batch_size": 2, "events": 1, "pileup": 1, "seed": 0}
        for name, bound in least.items():
            if (value := getattr(self, name)) is not None and not value >= bound:
                raise UsageError(f"{name} must be at least {bound}, not {value}")
        if self.refine and self.pretrained:
            raise UsageError("give --refine or --pretrained, not both")
        if self.refine_range and not self.refine:
            raise UsageError("--refine-range needs --refine")
        if not self.plan.learning_rate > 0:
            raise UsageError(f"learning_rate must be positive, not {self.learning_rate}")

    @property
    def plan(self) -> Plan:
        """The preset, with the options that override it."""
        preset = PRESETS[self.preset]
        given = {name: value for name in vars(preset) if (value := getattr(self, name)) is not None}
        return replace(preset, **given)

    @property
    def recipe(self) -> Recipe:
        return Recipe(self.plan.image_size, self.plan.rows, self.pixels)
