"""``ringserve train rich1``."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from ringserve.batch import Arrays, Ints, UsageError, setting
from ringserve.detectors.rich1 import simulation
from ringserve.detectors.rich1.probabilities import HYPOTHESES
from ringserve.detectors.rich1.unified.examples import Examples, examples_of, varied_events
from ringserve.detectors.rich1.unified.export import Description, write_model
from ringserve.detectors.rich1.unified.pipeline import Detail
from ringserve.export.writer import Destination, plain
from ringserve.networks.rich1 import Scorer
from ringserve.training.loop import fit, recipe_of, torch_device

_USUAL_STEPS = 15_000
# A small file is not shown more often than this, or the network would learn it by heart.
_MOST_EPOCHS = 30


@dataclass(frozen=True)
class Settings:
    """How to train `rich1`."""

    events: int = setting(8_000, "Events to simulate when there is no --data")
    steps: int | None = setting(
        None, f"Training steps (default: {_USUAL_STEPS}, or {_MOST_EPOCHS} epochs if that is fewer)"
    )
    batch_size: int = setting(1024, "Tracks in a step")
    learning_rate: float = setting(0.02, "Peak learning rate")
    widths: tuple[int, ...] = setting((32, 16), "Widths of the network's hidden layers")
    seed: int = setting(0, "Seed of the simulation and the training")
    device: Literal["cpu", "cuda"] = setting("cpu", "Where to train")
    detail: Detail = field(default_factory=Detail)
    usual: simulation.Settings = field(default_factory=simulation.Settings)

    def __post_init__(self) -> None:
        counts = (self.events, self.batch_size, 1 if self.steps is None else self.steps)
        if min(*counts, min(self.widths, default=0)) < 1 or not 0 < self.learning_rate < np.inf:
            raise UsageError("events, steps, batch_size, learning_rate and widths must be positive")
        if self.seed < 0:
            raise UsageError(f"seed must not be negative, not {self.seed}")


def train(settings: Settings, data: Arrays | None, destination: Destination) -> Path:
    """Train on ``data``, or on a spread of simulated events, and write the bundle."""
    device, detector = torch_device(settings.device), settings.usual.detector
    samples = [data] if data else varied_events(settings.events, settings.seed, settings.usual)
    examples = examples_of(samples, detector, settings.detail, settings.seed)
    tracks = len(examples.species)
    steps = settings.steps or min(_USUAL_STEPS, _MOST_EPOCHS * tracks // settings.batch_size + 1)

    torch.manual_seed(settings.seed)
    scorer = Description(detector, settings.detail, settings.widths).build().to(device)

    def loss_at(step: int) -> torch.Tensor:
        rows = np.random.default_rng([settings.seed, step]).integers(0, tracks, settings.batch_size)
        return _loss(scorer, examples, rows, device)

    fit(
        scorer,
        loss_at,
        [torch.optim.AdamW(scorer.parameters(), settings.learning_rate, fused=True)],
        steps=steps,
        title="training",
        checkpoint=destination.checkpoints / "scorer.pt",
        recipe=recipe_of(settings, data),
    )
    made = {"data": "file" if data else "simulation", "tracks": tracks, "steps": steps}
    return write_model(scorer, destination, made | {"training": plain(settings)})


def _loss(scorer: Scorer, examples: Examples, rows: Ints, device: torch.device) -> torch.Tensor:
    """The cross-entropy of some tracks. A species without a ring scores 0, as in serving."""
    rings = examples.starts[rows, None] + np.arange(HYPOTHESES)
    lit = rings < examples.starts[rows + 1, None]
    rings = rings[lit]
    features, scores, log_priors, species, slots = (
        torch.from_numpy(array).to(device)
        for array in (
            examples.features.take(rings, axis=0),
            examples.scores[rings],
            examples.log_priors.take(rows, axis=0),
            examples.species[rows],
            np.flatnonzero(lit),
        )
    )
    logits = log_priors.flatten().index_add(0, slots, scores + scorer(features)[:, 0])
    return torch.nn.functional.cross_entropy(logits.view_as(log_priors), species)
