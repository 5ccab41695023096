"""From the settings to the bundle."""

from dataclasses import replace
from pathlib import Path

from ringserve.batch import Arrays, UsageError
from ringserve.detectors.rich1.constants import Corrections
from ringserve.detectors.rich1.yolo.bins import derive_bins
from ringserve.detectors.rich1.yolo.export.bundle import self_calibrating, write_model
from ringserve.detectors.rich1.yolo.export.checkpoints import read_checkpoint
from ringserve.detectors.rich1.yolo.export.description import describe
from ringserve.detectors.rich1.yolo.export.sources import Source, changed_constants, from_bundle
from ringserve.detectors.rich1.yolo.export.weights import Weights
from ringserve.detectors.rich1.yolo.train.events import as_served, split_events
from ringserve.detectors.rich1.yolo.train.settings import Settings
from ringserve.detectors.rich1.yolo.train.sweep import Sweep
from ringserve.detectors.rich1.yolo.train.verdict import judge
from ringserve.export.writer import Destination, plain
from ringserve.networks.yolo import Yolo

TAKES_WEIGHTS = True


def train(settings: Settings, data: Arrays | None, destination: Destination) -> Path:
    """Train the bins, and return the bundle's folder.

    A full run's checkpoints get a ``bins.toml``, from which `export` can package them again.
    """
    start = _start(settings)
    settings = replace(settings, source=replace(settings.source, detector=start.detector))
    first = _pretrained(settings.pretrained, settings.plan.size) if settings.pretrained else None
    corrections = self_calibrating(start.corrections)
    events, held_out = split_events(settings, data)
    if data is not None:
        events = as_served(events, start.detector, corrections)
    sweep = Sweep(settings, events, data is not None, start.bins, start.recipe)
    names = [f"bin_{index:02}.pt" for index in range(len(start.bins))]
    if settings.refine:
        # Apart, and by the bundle, so that no other run's checkpoint is resumed or replaced.
        folder = destination.checkpoints / start.provenance["repackaged_from"]
        before = [each for each in start.networks if isinstance(each, Weights)]
        networks = sweep.refine([folder / name for name in names], before)
    else:
        networks = sweep.run([destination.checkpoints / name for name in names], first)
        description = describe(start.bins, names, start.recipe, start.detector)
        (destination.checkpoints / "bins.toml").write_text(description, "utf-8")
    provenance = {
        "trained_on": "simulation" if data is None else f"{len(data['hit_counts'])} given events",
        "settings": plain(settings) | plain(settings.plan),
        "simulated_species": sweep.simulated,
    }
    return write_model(
        networks,
        start.bins,
        start.recipe,
        destination,
        settings.packaging,
        settings.source,
        provenance | ({"refines": start.provenance} if settings.refine else {}),
        corrections=corrections,
        measure=lambda pipeline: judge(pipeline, held_out),
    )


def _start(settings: Settings) -> Source:
    """The bundle that is refined, or else bins that have no networks yet."""
    detector = settings.source.detector
    if settings.refine is None:
        bins = list(derive_bins(detector, settings.binning))
        return Source([], bins, settings.recipe, detector, {}, Corrections())
    start = from_bundle(settings.refine, changed_constants(detector))
    if not start.recipe.in_format_1:
        raise UsageError(f"--refine: training cannot draw the images of {settings.refine}")
    return start


def _pretrained(path: Path, size: str) -> Yolo:
    try:
        network = read_checkpoint(path).yolo
    except (OSError, UsageError) as error:
        raise UsageError(f"--pretrained {path}: {error}") from error
    if network is None or network.size != size:
        found = f"of size {network.size}" if network else "not a YOLO11 narrow, n, s or m"
        raise UsageError(f"--pretrained {path} is {found}, and --size is {size}")
    return network
