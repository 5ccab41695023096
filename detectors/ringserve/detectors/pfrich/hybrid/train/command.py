"""``ringserve train pfrich``: the CNN on its own, then XGBoost on its embedding and the rest."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from ringserve.batch import Arrays, Ints, UsageError, section, setting
from ringserve.detectors.pfrich.features import HYPOTHESIS_FEATURES, feature_names
from ringserve.detectors.pfrich.geometry import SPECIES, Detector
from ringserve.detectors.pfrich.hybrid.encoder import Encoder
from ringserve.detectors.pfrich.hybrid.export.bundle import Hybrid, write_model
from ringserve.detectors.pfrich.hybrid.export.torch_encoder import encoder_to_onnx
from ringserve.detectors.pfrich.hybrid.train.cnn import CnnSettings, train_encoder
from ringserve.detectors.pfrich.hybrid.train.sample import Sample, prepare, simulated_events
from ringserve.detectors.pfrich.hybrid.train.trees import PAIRS, TreeSettings, boost
from ringserve.detectors.pfrich.images import ImageRecipe
from ringserve.detectors.pfrich.pipeline import CommonSettings
from ringserve.detectors.pfrich.safeguards import Safeguards
from ringserve.export.gpu import GpuOptions
from ringserve.export.writer import Destination, plain
from ringserve.export.xgboost_graph import booster_probabilities
from ringserve.runtime.engines.ort import CpuEngine
from ringserve.training.held_out import HeldOut
from ringserve.training.loop import recipe_of, torch_device

TAKES_WEIGHTS = True


class Preset(NamedTuple):
    """What `--tracks`, `--steps` and `--features` are when they are left out."""

    tracks: int
    steps: int
    features: str


# The paper has 1,712,886 training and 570,963 test events. It gives no number of epochs; this is 5.
PRESETS = {
    "default": Preset(500_000, 2_000, "extended"),
    "paper": Preset(2_283_849, 134_000, "paper"),
}


@dataclass(frozen=True)
class Settings:
    """How to train `pfrich`."""

    preset: Literal["default", "paper"] = setting(
        "default",
        "Sets tracks, steps and features; `paper` has the paper's 2.3 million tracks",
        common=True,
    )
    tracks: int | None = setting(None, "Tracks to simulate when there is no --data", common=True)
    steps: int | None = setting(None, "Training steps of the CNN")
    features: Literal["paper", "extended"] | None = setting(
        None, "The paper's 72 features, or those and 8 from each species' likelihood", common=True
    )
    test_fraction: float = setting(0.25, "Share of each species that is held out")
    share_below_threshold: bool = setting(True, "Give equal shares to species that make no light")
    seed: int = setting(0, "Seed of the simulation, the split and the training")
    cnn: CnnSettings = section(CnnSettings, "CNN", common=("device",))
    trees: TreeSettings = field(default_factory=TreeSettings)
    image: ImageRecipe = field(default_factory=ImageRecipe)
    detector: Detector = section(Detector, "detector", common=("refractive_index",))
    safeguards: Safeguards = field(default_factory=Safeguards)
    gpu: GpuOptions = section(GpuOptions, "GPU")

    def __post_init__(self) -> None:
        if min(self.size.tracks, self.size.steps) < 1 or self.seed < 0:
            raise UsageError("tracks and steps must be positive, and seed must not be negative")
        if not 0 < self.test_fraction < 1:
            raise UsageError(f"test_fraction must lie between 0 and 1, not {self.test_fraction}")
        if self.image.image_size < 2 ** len(self.cnn.filters):
            raise UsageError("each convolution halves the image; give fewer filters")

    @property
    def size(self) -> Preset:
        """The preset, with whatever was given in its place."""
        given = {name: getattr(self, name) for name in Preset._fields}
        return PRESETS[self.preset]._replace(**{n: v for n, v in given.items() if v is not None})


def train(settings: Settings, data: Arrays | None, destination: Destination) -> Path:
    """Train on `data`, or on simulated events, and write the bundle."""
    torch_device(settings.cnn.device)
    detector, image, size, seed = settings.detector, settings.image, settings.size, settings.seed
    width = settings.cnn.embedding_width
    events = simulated_events(detector, size.tracks, seed) if data is None else data
    method = CommonSettings(safeguards=settings.safeguards, image=image).method(detector)
    sample = prepare(events, method, width, settings.test_fraction, seed)

    # What only the trees depend on is left out, so that other trees reuse the finished CNN.
    recipe = (method, settings.cnn, size.tracks, size.steps, settings.test_fraction, seed)
    encoder = train_encoder(
        settings.cnn,
        sample,
        image.image_size,
        steps=size.steps,
        seed=seed,
        checkpoint=destination.checkpoints / "encoder.pt",
        recipe=recipe_of(recipe, data),
    )
    graph = encoder_to_onnx(encoder, image.image_size)
    served = Encoder(graph, CpuEngine(graph), image.image_size)
    served.embed(sample.features.images, sample.features.table)

    known = feature_names(width)
    names = tuple(n for n in known if size.features == "extended" or n not in HYPOTHESIS_FEATURES)
    columns = np.array([known.index(name) for name in names])
    model = Hybrid(
        encoder,
        boost(settings.trees, sample, columns, SPECIES, seed),
        names,
        detector=detector,
        image=image,
        share_below_threshold=settings.share_below_threshold,
        pairs={pair: boost(settings.trees, sample, columns, pair, seed) for pair in PAIRS},
        safeguards=settings.safeguards,
    )
    provenance = {
        "data": "simulation" if data is None else "a file",
        "training": plain(settings.cnn)
        | plain(settings.trees)
        | {"steps": size.steps, "seed": seed},
        "training_tracks": len(sample.train),
        "held_out": _test(model, sample, columns),
    }
    return write_model(model, destination, provenance, graph, settings.gpu)


def _test(model: Hybrid, sample: Sample, columns: Ints) -> dict[str, Any]:
    rows = sample.test
    scores = booster_probabilities(model.trees, sample.features.table[rows][:, columns])
    held_out = HeldOut(sample.truth[rows], sample.given_weights[rows])
    return held_out.judge(scores, {"the likelihood": sample.features.posteriors()[rows]})
