"""``ringserve train meg2``: the calibration, the first stage, the Transformer, the thresholds."""

from dataclasses import asdict, astuple, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from ringserve.analysis.merit import rejection_at_efficiency
from ringserve.batch import Arrays, UsageError, setting
from ringserve.detectors.meg2 import simulation
from ringserve.detectors.meg2.faults import Spread
from ringserve.detectors.meg2.geometry import Detector
from ringserve.detectors.meg2.selector import CALIBRATION_SAMPLES, Selector
from ringserve.detectors.meg2.transformer.export.bundle import new_network, write_model
from ringserve.detectors.meg2.transformer.train import samples
from ringserve.detectors.meg2.transformer.train.baseline import Baseline
from ringserve.detectors.meg2.transformer.train.rounds import add_round
from ringserve.detectors.meg2.transformer.train.run import Run
from ringserve.detectors.meg2.transformer.train.transformer import train_transformer
from ringserve.export.gpu import GpuOptions
from ringserve.export.writer import Destination
from ringserve.networks.meg2 import SIZES, Preset
from ringserve.runtime import Bundle
from ringserve.training.loop import recipe_of, torch_device


class Plan(NamedTuple):
    """What the options of these names are when they are left out."""

    tracks: int
    steps: int
    learning_rate: float
    rounds: int


PLANS: dict[Preset, Plan] = {
    "compact": Plan(50_000, 4_000, 4e-3, 3),
    "paper": Plan(1_000_000, 200_000, 1e-3, 0),
}


@dataclass(frozen=True)
class Settings:
    """How to train `meg2`."""

    preset: Preset = setting(
        "compact", "The network's size, and with it tracks, steps, learning rate and rounds"
    )
    tracks: int | None = setting(None, "Signal tracks to simulate when there is no --data")
    steps: int | None = setting(None, "Training steps of the Transformer")
    learning_rate: float | None = setting(None, "Peak learning rate of the Transformer")
    batch_size: int = setting(16, "Samples in each step")
    rounds: int | None = setting(None, "Rounds of the first stage; 0 leaves it out")
    round_steps: int = setting(3000, "Training steps of each round")
    round_loss: float = setting(0.002, "Share of the signal that each round may drop")
    validation_samples: int = setting(4000, "Held-out samples that set the thresholds")
    baseline_trees: int = setting(150, "Boosted trees to compare with; 0 leaves them out")
    pileup: tuple[float, float] = setting((30.0, 90.0), "Range of the simulated pileup level")
    device: Literal["cpu", "cuda"] = setting("cpu", "Where the Transformer trains")
    seed: int = setting(0, "Seed of the simulation, the split and the training")
    spread: Spread = field(default_factory=Spread)
    response: simulation.Response = field(default_factory=simulation.Response)
    detector: Detector = field(default_factory=Detector)
    gpu: GpuOptions = field(default_factory=GpuOptions)

    def __post_init__(self) -> None:
        values = vars(self) | self.plan._asdict()
        positive = "tracks steps learning_rate batch_size round_steps validation_samples"
        for name in positive.split():
            if not values[name] > 0:
                raise UsageError(f"{name} must be positive, not {values[name]}")
        for name in ("rounds", "baseline_trees", "seed"):
            if values[name] < 0:
                raise UsageError(f"{name} must not be negative")
        if not 0 <= self.round_loss <= 0.1:
            raise UsageError(f"round_loss must be from 0 to 0.1, not {self.round_loss}")
        low, high = (simulation.Settings(level).pileup for level in self.pileup)
        if low > high:
            raise UsageError("pileup takes the lowest level and then the highest")

    @property
    def plan(self) -> Plan:
        """The preset's plan, with whatever was given in its place."""
        given = {name: getattr(self, name) for name in Plan._fields}
        return PLANS[self.preset]._replace(**{n: v for n, v in given.items() if v is not None})


def train(settings: Settings, data: Arrays | None, destination: Destination) -> Path:
    """Train on `data`, or on simulated samples, and write the bundle."""
    device, plan = torch_device(settings.device), settings.plan
    z_resolution = settings.response.z_resolution
    source = _samples(settings, data).with_faults(
        settings.spread, settings.detector.wires, z_resolution
    )
    # What only the Transformer depends on is left out, so that another one reuses the rounds.
    shared = (
        plan.tracks, settings.round_steps, settings.round_loss, settings.validation_samples,
        settings.pileup, settings.seed,
        *map(astuple, (settings.spread, settings.response, settings.detector)),
    )  # fmt: skip
    run = Run(source, settings.seed, destination.checkpoints, recipe_of(shared, data))
    first = run.draw("calibration", 0, min(CALIBRATION_SAMPLES, settings.batch_size * plan.steps))
    calibrated = selector = Selector.calibrated(settings.detector, first)
    for _ in range(plan.rounds):
        selector = add_round(selector, run, settings.round_steps, settings.round_loss)

    size = SIZES[settings.preset]
    torch.manual_seed(settings.seed)
    network = new_network(selector, size)
    run = replace(run, recipe=recipe_of((run.recipe, size, plan, settings.batch_size), None))
    train_transformer(
        network, selector, run, plan.steps, settings.batch_size, plan.learning_rate, device
    )

    provenance: dict[str, Any] = {
        "data": f"simulation, pileup {settings.pileup}" if data is None else "a file",
        "training": asdict(size) | plan._asdict() | {"seed": settings.seed},
    }
    if settings.baseline_trees:
        score = Baseline.train(calibrated, first, settings.baseline_trees).score(source.validation)
        rejection = rejection_at_efficiency(score, source.validation["label"] > 0)
        provenance["baseline_rejection"] = round(rejection, 4)
    path = write_model(network, selector, source.validation, destination, provenance, settings.gpu)
    _report(Bundle.open(path).manifest.provenance)
    return path


def _samples(settings: Settings, data: Arrays | None) -> samples.Samples:
    rng, held_out = np.random.default_rng(settings.seed), settings.validation_samples
    if data is not None:
        return samples.from_file(rng, data, held_out, settings.detector)
    return samples.simulated(
        rng, settings.plan.tracks, held_out, settings.pileup, settings.response, settings.detector
    )


def _report(provenance: dict[str, Any]) -> None:
    validation, trees = provenance["validation"], provenance.get("baseline_rejection")
    print(
        f"Pileup rejected at 98% signal efficiency, on {validation['samples']:,} held-out samples: "
        f"{validation['rejection']:.1%}"
        + ("" if trees is None else f"; boosted trees: {trees:.1%}")
    )
