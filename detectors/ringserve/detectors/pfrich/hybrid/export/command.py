"""``ringserve export pfrich``: a user's own encoder and XGBoost model."""

import re
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ringserve.analysis import merit
from ringserve.analysis.files import read_events
from ringserve.batch import Arrays, UsageError, quoted, required, section, setting
from ringserve.detectors.pfrich.geometry import SPECIES, Detector
from ringserve.detectors.pfrich.hybrid.export.bundle import FLOAT16_EVENTS, Hybrid, write_model
from ringserve.detectors.pfrich.hybrid.export.columns import column_names
from ringserve.detectors.pfrich.hybrid.export.conventions import conventions
from ringserve.detectors.pfrich.hybrid.export.onnx_encoder import embedding_width, read_encoder
from ringserve.detectors.pfrich.hybrid.pipeline import PfrichPipeline
from ringserve.detectors.pfrich.images import ImageRecipe
from ringserve.detectors.pfrich.safeguards import OFF, Safeguards
from ringserve.detectors.pfrich.signature import TRACK_COLUMNS, with_track_columns
from ringserve.detectors.pfrich.simulation import covering, simulate
from ringserve.export.expected import Expect, Expectation
from ringserve.export.gpu import GpuOptions
from ringserve.export.writer import Destination
from ringserve.export.xgboost_graph import load_booster
from ringserve.runtime import load

TRIAL_TRACKS = 2_000
SPLIT_FLIPS = 0.02
"""The share of rows that another engine's rounding of an embedding may move across a split."""
_NO_SAMPLE = "the simulation lacks your track columns, and --expect has no pdg"


@dataclass(frozen=True)
class Settings:
    """The user's two files, and what their inputs and classes stand for."""

    encoder: Path = required("The encoder, as .onnx, or its weights as .pt, .ckpt or .safetensors")
    trees: Path = required("The XGBoost model, as JSON or UBJ")
    expect: Expect = field(kw_only=True, metadata={"common": ("expect", "no_expect")})
    encoder_class: str | None = setting(
        None,
        "FILE.py:NAME or 'FILE.py:NAME(ARGUMENTS)', which is run to build the torch module "
        "(default: the paper's CNN)",
        common=True,
    )
    features: tuple[str, ...] = setting(
        (),
        "The trees' columns in order, where `embedding` stands for all of the CNN's (default: "
        "the model's feature names, or the paper's eight and then the embedding)",
        common=True,
    )
    track_columns: tuple[str, ...] = setting(
        (),
        "Features that you compute yourself and send in `tracks`, after pz. "
        "One with the name of a feature of ours takes its place",
        common=True,
    )
    species: tuple[str, ...] = setting(SPECIES, "The trees' classes, from label 0 up", common=True)
    share_below_threshold: bool = setting(False, "Give equal shares to species that make no light")
    image: ImageRecipe = field(default_factory=ImageRecipe)
    detector: Detector = field(default_factory=Detector)
    safeguards: Safeguards = field(default_factory=lambda: OFF)
    gpu: GpuOptions = section(GpuOptions, "GPU")

    def __post_init__(self) -> None:
        for name in self.species:
            if name not in SPECIES or self.species.count(name) > 1:
                raise UsageError(
                    f"--species takes each of {' '.join(SPECIES)} at most once, not {quoted(name)}"
                )
        for name in self.track_columns:
            taken = (*TRACK_COLUMNS, "embedding", *self.track_columns).count(name) > 1
            if taken or not re.fullmatch(r"(?!cnn_)[A-Za-z]\w{0,63}", name, re.ASCII):
                raise UsageError(
                    f"--track-columns takes new names for the columns after pz, not {quoted(name)}"
                )
        if self.is_onnx and self.encoder_class:
            raise UsageError("an .onnx encoder needs no --encoder-class")

    @property
    def is_onnx(self) -> bool:
        return self.encoder.suffix.lower() == ".onnx"


def export(settings: Settings, destination: Destination) -> Path:
    """Write the bundle."""
    trees, size = load_booster(settings.trees), settings.image.image_size
    if settings.is_onnx:
        encoder, graph = None, read_encoder(settings.encoder)
        width = embedding_width(graph, size)
    else:
        from ringserve.detectors.pfrich.hybrid.export import torch_encoder

        encoder, graph = torch_encoder.load_encoder(settings.encoder, settings.encoder_class), None
        width = torch_encoder.embedding_width(encoder, size)
    own = settings.track_columns
    model = Hybrid(
        encoder,
        trees,
        column_names(settings.features, trees, width, own),
        settings.species,
        settings.detector,
        settings.image,
        settings.share_below_threshold,
        track_columns=own,
        safeguards=settings.safeguards,
    )
    class_order = "list the trees' classes in --species from label 0 up"
    folder = write_model(
        model,
        destination,
        {"encoder": settings.encoder.name, "trees": settings.trees.name},
        graph,
        settings.gpu,
        expectation=Expectation(settings.expect, conventions, class_order, SPLIT_FLIPS),
        labelled=partial(_float16_sample, settings),
    )
    print(_trial(folder, settings))
    return folder


def _labelled(settings: Settings, simulated: int) -> tuple[str, Arrays] | None:
    """Simulated events, or for a model that needs its author's columns, the author's."""
    if not settings.track_columns:
        return "simulated", simulate(simulated, 0, covering(settings.detector))
    if files := settings.expect.expect:
        signature = with_track_columns(settings.track_columns)
        events = read_events(files, signature, settings.expect.layout, truth="optional")
        if "pdg" in events:
            return "your", events
    return None


def _float16_sample(settings: Settings) -> Arrays:
    if not (sample := _labelled(settings, FLOAT16_EVENTS)):
        raise UsageError(f"--float16 cannot be judged, as {_NO_SAMPLE}")
    return sample[1]


def _trial(folder: Path, settings: Settings) -> str:
    """Parity cannot tell that columns or classes were named wrongly, but accuracy can."""
    if not (sample := _labelled(settings, TRIAL_TRACKS)):
        return f"Accuracy: not measured, as {_NO_SAMPLE}"
    (whose, events), pipeline = sample, load(folder)
    assert isinstance(pipeline, PfrichPipeline)
    truth = merit.species_index(events["pdg"], settings.species)
    inputs = {name: events[name] for name in pipeline.signature.arrays}
    trees, likelihood = (
        merit.accuracy(merit.confusion(scores[:, pipeline.species], truth))
        for scores in (
            pipeline.run(**inputs)["probabilities"],
            pipeline.features(fit_start_time=False, **inputs).posteriors(),
        )
    )
    text = f"Accuracy on {whose} tracks: {trees:.0%}; likelihood: {likelihood:.0%}"
    if trees < (likelihood + 1 / len(settings.species)) / 2:
        suspects = "--features, --species, and the image's and detector's options"
        if settings.expect.expect:
            suspects = f"the detector's options, and that your columns are {', '.join(SPECIES)}"
        text += f"\nThat is low: check {suspects}"
    return text
