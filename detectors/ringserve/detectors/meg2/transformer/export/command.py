"""``ringserve export meg2``: a user's own torch hit filter."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from ringserve.analysis.files import Layout, read_events
from ringserve.batch import Arrays, UsageError, required, setting
from ringserve.detectors.meg2 import simulation
from ringserve.detectors.meg2.first_stage import FirstStage
from ringserve.detectors.meg2.geometry import Detector
from ringserve.detectors.meg2.selector import Selector
from ringserve.detectors.meg2.signature import SIGNATURE
from ringserve.detectors.meg2.transformer.export.bundle import (
    new_network,
    write_model,
)
from ringserve.detectors.meg2.transformer.stored import read_selector
from ringserve.export.gpu import GpuOptions
from ringserve.export.user_module import build, load_into, read_state
from ringserve.export.writer import Destination
from ringserve.networks.meg2 import SIZES, Preset
from ringserve.runtime import Bundle
from ringserve.runtime.loading import locate


@dataclass(frozen=True)
class Settings:
    """The user's network, what it takes, and the samples that set its thresholds."""

    weights: Path = required("The network's state_dict, as .pt or .safetensors")
    network_class: str | None = setting(
        None, "FILE.py:NAME, which is run to build the torch module (default: our Transformer)"
    )
    preset: Preset = setting("compact", "The size of our Transformer, without --network-class")
    features_from: str | None = setting(
        None,
        "The meg2 model or bundle whose features and detector the network was trained with "
        "(default: it takes the request's own columns)",
    )
    first_stage: bool = setting(True, "Keep the first stage of --features-from")
    validation: Path | None = setting(
        None, "Labelled samples that set the thresholds (default: simulate them)"
    )
    validation_samples: int = setting(1000, "Samples to simulate when there is no --validation")
    detector: Detector = field(default_factory=Detector)
    gpu: GpuOptions = field(default_factory=GpuOptions)

    def __post_init__(self) -> None:
        if self.validation_samples < 1:
            raise UsageError(f"validation_samples must be positive, not {self.validation_samples}")
        if self.features_from and self.detector != Detector():
            raise UsageError("--features-from brings its own detector; leave those options out")


def export(settings: Settings, destination: Destination) -> Path:
    """Write the bundle."""
    state = read_state(settings.weights)
    if settings.features_from:
        selector = _selector_of(settings.features_from, settings.first_stage)
        samples = _validation(settings, selector.detector)
    else:
        samples = _validation(settings, settings.detector)
        selector = replace(Selector.calibrated(settings.detector, samples), inputs="raw")
    network = (
        build(settings.network_class, "--network-class")
        if settings.network_class
        else new_network(selector, SIZES[settings.preset])
    )
    load_into(network, state, settings.weights)
    source = settings.validation.name if settings.validation else "simulation"
    provenance = {"weights": settings.weights.name, "thresholds_from": source}
    return write_model(network, selector, samples, destination, provenance, settings.gpu)


def _selector_of(model: str, first_stage: bool) -> Selector:
    bundle = Bundle.open(locate(model))
    if bundle.manifest.pipeline != "meg2":
        raise UsageError(f"--features-from needs a meg2 bundle, and {bundle.path} is not one")
    selector = read_selector(bundle)
    return selector if first_stage else replace(selector, stage=FirstStage.absent())


def _validation(settings: Settings, detector: Detector) -> Arrays:
    if settings.validation is None:
        conditions = simulation.Settings(detector=detector)
        return simulation.simulate(settings.validation_samples, 0, conditions)
    samples = read_events(settings.validation, SIGNATURE, Layout(), truth=True)
    detector.check_wires(samples["hits"])
    if not (samples["label"] > 0).any():
        raise UsageError(f"{settings.validation} has no signal hit to set the threshold on")
    return samples
