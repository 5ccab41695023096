"""From the TOML file to the bundle."""

import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any

from tqdm import tqdm

from ringserve.batch import UsageError, required
from ringserve.detectors.rich1 import simulation
from ringserve.detectors.rich1.geometry import Detector
from ringserve.detectors.rich1.yolo.bins import Bin
from ringserve.detectors.rich1.yolo.export.baseline import against_likelihood
from ringserve.detectors.rich1.yolo.export.bundle import write_model
from ringserve.detectors.rich1.yolo.export.classes import classes_of
from ringserve.detectors.rich1.yolo.export.conventions import conventions
from ringserve.detectors.rich1.yolo.export.description import read_description
from ringserve.detectors.rich1.yolo.export.events import images_in, labelled_events
from ringserve.detectors.rich1.yolo.export.models import read_model
from ringserve.detectors.rich1.yolo.export.packaging import Packaging
from ringserve.detectors.rich1.yolo.images import Imager
from ringserve.export.expected import Expect, Expectation
from ringserve.export.writer import Destination
from ringserve.runtime import Pipeline

_TRIAL_IMAGES = 10
_TRIAL_EVENTS = 20
# An author who works in float32 puts the odd hit into the next pixel.
_PIXEL_EDGES = 0.01


@dataclass(frozen=True)
class Settings:
    """A detector constant that is changed here overrides the file's ``[detector]``."""

    bins: Path = required("The TOML file of bins, models, classes and image recipe")
    expect: Expect = field(kw_only=True, metadata={"common": ("expect", "no_expect")})
    detector: Detector = field(default_factory=Detector)
    packaging: Packaging = field(default_factory=Packaging)


def export(settings: Settings, destination: Destination) -> Path:
    """Write the models that the TOML file lists as one bundle, and return its folder."""
    description = read_description(settings.bins)
    changed = dict(vars(settings.detector).items() - vars(Detector()).items())
    source = simulation.Settings(replace(description.detector, **changed))
    imager = Imager(source.detector, description.image)
    networks, bins, origins = [], [], {}
    for entry in tqdm(description.bin, "reading", unit="bin", disable=None):
        # A file that was written on Windows has backslashes.
        path = settings.bins.parent / Path(PureWindowsPath(entry.model).as_posix()).expanduser()
        images = images_in(Bin(entry.low, entry.high, ()), _TRIAL_IMAGES, imager, source)
        try:
            model = read_model(path, images)
            classes = classes_of(entry.classes, model.names, model.outputs)
        except UsageError as error:
            raise UsageError(f"bin {entry.label} GeV, {path}: {error}") from error
        bins.append(Bin(entry.low, entry.high, classes))
        networks.append(model.network)
        checksum = hashlib.sha256(path.read_bytes()).hexdigest()
        origins[entry.label] = {"file": path.name, "sha256": checksum}

    def measure(pipeline: Pipeline) -> dict[str, Any]:
        events = labelled_events(_TRIAL_EVENTS, source)
        tracks, ours, baselines = against_likelihood(pipeline, events, "simulated tracks")
        return {"simulated": tracks.compare(ours, baselines)}

    class_order = "correct each bin's `classes`"
    return write_model(
        networks,
        bins,
        description.image,
        destination,
        settings.packaging,
        source,
        {"models": origins},
        expectation=Expectation(settings.expect, conventions, class_order, _PIXEL_EDGES),
        measure=measure,
    )
