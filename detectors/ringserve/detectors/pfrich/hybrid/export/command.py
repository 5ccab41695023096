"""``ringserve export pfrich``: a user's own torch encoder and XGBoost model."""

from dataclasses import dataclass, field
from pathlib import Path

from ringserve.analysis import merit
from ringserve.batch import UsageError, quoted, required, setting
from ringserve.detectors.pfrich.geometry import SPECIES, Detector
from ringserve.detectors.pfrich.hits import ImageRecipe
from ringserve.detectors.pfrich.hybrid.export.bundle import Model, write_model
from ringserve.detectors.pfrich.hybrid.export.columns import column_names
from ringserve.detectors.pfrich.hybrid.export.weights import embedding_width, load_encoder
from ringserve.detectors.pfrich.hybrid.pipeline import PfrichPipeline
from ringserve.detectors.pfrich.simulation import covering, simulate
from ringserve.export.gpu import GpuOptions
from ringserve.export.writer import Destination
from ringserve.export.xgboost_graph import load_booster
from ringserve.runtime import load

TRIAL_TRACKS = 2_000


@dataclass(frozen=True)
class Settings:
    """The user's two files, and what their inputs and classes stand for."""

    encoder: Path = required("The encoder's state_dict, as .pt or .safetensors")
    trees: Path = required("The XGBoost model, as JSON or UBJ")
    encoder_class: str | None = setting(
        None, "FILE.py:NAME, which is run to build the torch module (default: the paper's CNN)"
    )
    features: tuple[str, ...] = setting(
        (),
        "The trees' columns in order, where `embedding` stands for all of the CNN's (default: "
        "the model's feature names, or the paper's eight and then the embedding)",
    )
    species: tuple[str, ...] = setting(SPECIES, "The trees' classes, from label 0 up")
    share_below_threshold: bool = setting(False, "Give equal shares to species that make no light")
    image: ImageRecipe = field(default_factory=ImageRecipe)
    detector: Detector = field(default_factory=Detector)
    gpu: GpuOptions = field(default_factory=GpuOptions)

    def __post_init__(self) -> None:
        for name in self.species:
            if name not in SPECIES or self.species.count(name) > 1:
                raise UsageError(
                    f"--species takes each of {' '.join(SPECIES)} at most once, not {quoted(name)}"
                )


def export(settings: Settings, destination: Destination) -> Path:
    """Write the bundle."""
    trees = load_booster(settings.trees)
    encoder = load_encoder(settings.encoder, settings.encoder_class)
    width = embedding_width(encoder, settings.image.image_size)
    model = Model(
        encoder,
        trees,
        column_names(settings.features, trees, width),
        settings.species,
        settings.detector,
        settings.image,
        settings.share_below_threshold,
    )
    sources = {"encoder": settings.encoder.name, "trees": settings.trees.name}
    folder = write_model(model, destination, sources, gpu=settings.gpu)
    print(_trial(folder, settings))
    return folder


def _trial(folder: Path, settings: Settings) -> str:
    """Parity cannot tell that columns or classes were named wrongly, but accuracy can."""
    pipeline = load(folder)
    assert isinstance(pipeline, PfrichPipeline)
    events = simulate(TRIAL_TRACKS, 0, covering(settings.detector))
    truth = merit.species_index(events.pop("pdg"), settings.species)
    trees, likelihood = (
        merit.accuracy(merit.confusion(shares[:, pipeline.species], truth))
        for shares in (
            pipeline.run(**events)["probabilities"],
            pipeline.features(**events).posteriors(),
        )
    )
    text = f"Accuracy on simulated tracks: {trees:.0%}; likelihood: {likelihood:.0%}"
    if trees < (likelihood + 1 / len(settings.species)) / 2:
        text += "\nThat is low: check --features, --species, and the image's and detector's options"
    return text
