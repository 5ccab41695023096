"""What the parts of one training run share: samples, random numbers and checkpoints."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from ringserve.batch import Arrays
from ringserve.detectors.meg2.transformer.train.samples import Samples
from ringserve.training.loop import fit


@dataclass(frozen=True)
class Run:
    samples: Samples
    seed: int
    checkpoints: Path
    recipe: str

    def rng(self, purpose: str, number: int) -> np.random.Generator:
        """A generator of its own for each use, so that a resumed run sees the same samples."""
        return np.random.default_rng([self.seed, zlib.crc32(purpose.encode()), number])

    def draw(self, purpose: str, number: int, count: int) -> Arrays:
        return self.samples.draw(self.rng(purpose, number), count)

    def fit(
        self,
        network: torch.nn.Module,
        loss_at: Callable[[int], torch.Tensor],
        optimisers: Sequence[torch.optim.Optimizer],
        steps: int,
        title: str,
    ) -> None:
        checkpoint = self.checkpoints / f"{title}.pt"
        fit(
            network, loss_at, optimisers,
            steps=steps, title=title, checkpoint=checkpoint, recipe=self.recipe,
        )  # fmt: skip
