"""From the TOML file to the bundle."""

import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath

from tqdm import tqdm

from ringserve.batch import UsageError, required
from ringserve.detectors.rich1 import simulation
from ringserve.detectors.rich1.geometry import Detector
from ringserve.detectors.rich1.yolo.bins import Bin
from ringserve.detectors.rich1.yolo.export.bundle import write_model
from ringserve.detectors.rich1.yolo.export.description import classes_of, read_description
from ringserve.detectors.rich1.yolo.export.events import images_in
from ringserve.detectors.rich1.yolo.export.models import read_model
from ringserve.detectors.rich1.yolo.export.packaging import Packaging
from ringserve.detectors.rich1.yolo.images import Imager
from ringserve.export.writer import Destination

_TRIAL_IMAGES = 10


@dataclass(frozen=True)
class Settings:
    """A detector constant that is changed here overrides the file's ``[detector]``."""

    bins: Path = required("The TOML file of bins, models, classes and image recipe")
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
            bins.append(Bin(entry.low, entry.high, classes_of(entry, model.names, model.outputs)))
        except UsageError as error:
            raise UsageError(f"bin {entry.label} GeV, {path}: {error}") from error
        networks.append(model.network)
        checksum = hashlib.sha256(path.read_bytes()).hexdigest()
        origins[entry.label] = {"file": path.name, "sha256": checksum}
    recipe, packaging = description.image, settings.packaging
    return write_model(networks, bins, recipe, destination, packaging, source, {"models": origins})
