"""Train one network a bin: the middle bin first, then outwards, each from its neighbour."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from ringserve.batch import Arrays, UsageError
from ringserve.detectors.rich1.geometry import KAON, SPECIES
from ringserve.detectors.rich1.yolo.bins import Bin
from ringserve.detectors.rich1.yolo.export.packaging import Packaging
from ringserve.detectors.rich1.yolo.export.weights import Weights
from ringserve.detectors.rich1.yolo.images import Imager
from ringserve.detectors.rich1.yolo.recipe import Recipe
from ringserve.detectors.rich1.yolo.train.samples import FEWEST_TRACKS, Samples
from ringserve.detectors.rich1.yolo.train.settings import Settings
from ringserve.detectors.rich1.yolo.train.unfolding import unfolded
from ringserve.networks.yolo import Yolo
from ringserve.training.loop import fit, recipe_of, torch_device
from ringserve.training.weighting import Weighting

_TYPICAL = 512

log = logging.getLogger(__name__)


class Sweep:
    """One training run over all bins. Running it again resumes from its checkpoints."""

    def __init__(
        self,
        settings: Settings,
        events: Arrays,
        use_labels: bool,
        bins: Sequence[Bin],
        recipe: Recipe,
    ) -> None:
        self._settings = settings
        self._bins = bins
        self._device = torch_device(settings.device)
        self._digest = recipe_of(
            replace(settings, device="cpu", packaging=Packaging()), events if use_labels else None
        )
        source = settings.source
        imager = Imager(source.detector, recipe)
        self._samples = Samples(events, imager, source, use_labels)
        self._labelled = [self._samples.labelled(each) for each in bins]
        self.simulated = {
            each.label: [name for index, name in enumerate(SPECIES) if index not in labelled]
            for each, labelled in zip(bins, self._labelled, strict=True)
            if use_labels and len(labelled) < len(SPECIES)
        }
        """For each bin, the species of which the user's data had too few."""
        if use_labels and not any(self._labelled):
            raise UsageError(
                f"no momentum bin has {FEWEST_TRACKS} labelled tracks of any species; "
                "give more events, or wider bins with --drift and --span"
            )
        for label, names in self.simulated.items():
            log.warning("%s GeV: too few labelled tracks; simulating %s", label, ", ".join(names))

    def run(self, checkpoints: Sequence[Path], pretrained: Yolo | None) -> list[Weights]:
        """Train each bin into its checkpoint, and return the networks."""
        plan, bins = self._settings.plan, self._bins
        trained: dict[int, Weights] = {}

        def train(network: Yolo, index: int, steps: int) -> None:
            self._train(network, index, steps, checkpoints[index])
            trained[index] = Weights.of(network)

        middle = len(bins) // 2
        torch.manual_seed(self._settings.seed)
        start = Yolo(plan.size, len(bins[middle].classes))
        if pretrained:
            _take_backbone(start, pretrained)
        train(start, middle, plan.first_steps)
        for outwards in (range(middle + 1, len(bins)), range(middle - 1, -1, -1)):
            network, previous = start, middle
            for index in outwards:
                network, previous = _adapted(network, bins[previous], bins[index]), index
                # Where only the three light species give rings, there is less to learn.
                simple = bins[index].high <= self._settings.source.detector.thresholds[KAON]
                train(network, index, -(-plan.steps // 2) if simple else plan.steps)
        return [trained[index] for index in range(len(bins))]

    def refine(self, checkpoints: Sequence[Path], networks: Sequence[Weights]) -> list[Weights]:
        """Go on training the ``networks`` whose bins are in range, and return all of them."""
        (low, high), refined = self._settings.refine_range or (0, np.inf), list(networks)
        chosen = [at for at, each in enumerate(self._bins) if low < each.high and each.low < high]
        if not chosen:
            raise UsageError(f"--refine-range: no bin reaches into {low:g}-{high:g} GeV")
        rng = np.random.default_rng(self._settings.seed)
        for index in chosen:
            typical = self._samples.draw(rng, self._bins[index], self._labelled[index], _TYPICAL)
            network = unfolded(networks[index], typical.images)
            self._train(network, index, self._settings.plan.steps, checkpoints[index])
            refined[index] = Weights.of(network)
        return refined

    def _train(self, network: Yolo, index: int, steps: int, checkpoint: Path) -> None:
        settings, momentum_bin = self._settings, self._bins[index]
        network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        class_of = momentum_bin.membership().argmax(axis=0)
        weighting = Weighting(signed=self._samples.signed)

        def loss_at(step: int) -> torch.Tensor:
            rng = np.random.default_rng([settings.seed, index, step])
            images, species, weights = self._samples.draw(
                rng, momentum_bin, self._labelled[index], settings.batch_size
            )
            arrays = images, class_of[species], weights
            inputs, classes, weighed = (torch.from_numpy(x).to(self._device) for x in arrays)
            return weighting.cross_entropy(network(inputs), classes, weighed)

        optimiser = torch.optim.AdamW(
            network.parameters(), settings.plan.learning_rate, (0.9, 0.98), fused=True
        )
        fit(
            network,
            loss_at,
            [optimiser],
            steps=steps,
            title=f"{momentum_bin.label} GeV",
            checkpoint=checkpoint,
            recipe=self._digest,
        )


def _take_backbone(network: Yolo, pretrained: Yolo) -> None:
    """Copy all but the last layer. A colour network's filters are summed over the colours."""
    state = pretrained.state_dict() | network.linear.state_dict(prefix="linear.")
    state["convolutions.0.weight"] = state["convolutions.0.weight"].sum(dim=1, keepdim=True)
    network.load_state_dict(state)


def _adapted(trained: Yolo, old: Bin, new: Bin) -> Yolo:
    """A copy for the classes of ``new``, each with the mean logit that its species had."""
    blend = torch.from_numpy(new.shares() @ old.membership().T)
    state = {name: values.cpu() for name, values in trained.state_dict().items()}
    state |= {name: blend @ state[name] for name in ("linear.weight", "linear.bias")}
    network = Yolo(trained.size, len(new.classes))
    network.load_state_dict(state)
    return network
