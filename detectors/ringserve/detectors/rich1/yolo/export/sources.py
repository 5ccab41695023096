"""Where an export's networks come from: a TOML file that lists them, or a fused bundle."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any

from tqdm import tqdm

from ringserve.batch import UsageError
from ringserve.detectors.rich1 import simulation
from ringserve.detectors.rich1.calibration import Calibrator
from ringserve.detectors.rich1.constants import Corrections
from ringserve.detectors.rich1.geometry import Detector
from ringserve.detectors.rich1.yolo.bins import Bin
from ringserve.detectors.rich1.yolo.contents import Contents
from ringserve.detectors.rich1.yolo.export.bundle import Network, networks_of
from ringserve.detectors.rich1.yolo.export.classes import classes_of
from ringserve.detectors.rich1.yolo.export.description import read_description
from ringserve.detectors.rich1.yolo.export.events import images_in
from ringserve.detectors.rich1.yolo.export.models import read_model
from ringserve.detectors.rich1.yolo.images import Imager
from ringserve.detectors.rich1.yolo.recipe import Recipe
from ringserve.runtime import Bundle
from ringserve.runtime.loading import locate

_TRIAL_IMAGES = 10
_OF_ONE_EXPORT = ("ringserve", "created", "expect")


@dataclass(frozen=True)
class Source:
    """A network for each bin, and all that their answers depend on."""

    networks: list[Network]
    bins: list[Bin]
    recipe: Recipe
    detector: Detector
    provenance: dict[str, Any]
    corrections: Corrections


def changed_constants(detector: Detector) -> dict[str, float]:
    """Those that the command line has moved from their defaults."""
    return dict(vars(detector).items() - vars(Detector()).items())


def from_description(path: Path, changed: dict[str, float]) -> Source:
    """Read every model in a TOML file, whose detector has the ``changed`` constants."""
    description = read_description(path)
    detector = replace(description.detector, **changed)
    imager, events = Imager(detector, description.image), simulation.Settings(detector)
    networks, bins, origins = [], [], {}
    for entry in tqdm(description.bin, "reading", unit="bin", disable=None):
        # A file that was written on Windows has backslashes.
        file = path.parent / Path(PureWindowsPath(entry.model).as_posix()).expanduser()
        images = images_in(Bin(entry.low, entry.high, ()), _TRIAL_IMAGES, imager, events)
        try:
            model = read_model(file, images)
            classes = classes_of(entry.classes, model.names, model.outputs)
        except UsageError as error:
            raise UsageError(f"bin {entry.label} GeV, {file}: {error}") from error
        bins.append(Bin(entry.low, entry.high, classes))
        networks.append(model.network)
        checksum = hashlib.sha256(file.read_bytes()).hexdigest()
        origins[entry.label] = {"file": file.name, "sha256": checksum}
    return Source(networks, bins, description.image, detector, {"models": origins}, Corrections())


def from_bundle(path: Path, changed: dict[str, float]) -> Source:
    """Take the networks back out of a bundle, to package them in another form."""
    bundle = Bundle.open(locate(path))
    manifest = bundle.manifest
    if (manifest.pipeline, manifest.precision) != ("rich1_yolo", "float32"):
        raise UsageError(f"{bundle.path} is not a rich1_yolo bundle in float32")
    if changed:
        raise UsageError(f"{bundle.path} brings its own detector; leave those options out")
    contents, calibrator = bundle.settings(Contents), Calibrator(bundle)
    if calibrator.efficiency.size:
        raise UsageError(
            f"{bundle.path} has a sensor map; take the version before it, and calibrate again"
        )
    pairs = zip(networks_of(bundle), contents.bins, strict=True)
    kept = {key: value for key, value in manifest.provenance.items() if key not in _OF_ONE_EXPORT}
    return Source(
        [network.by_class(each) for network, each in pairs],
        list(contents.bins),
        contents.image,
        calibrator.detector,
        kept | {"repackaged_from": bundle.checksum},
        calibrator.corrections,
    )
