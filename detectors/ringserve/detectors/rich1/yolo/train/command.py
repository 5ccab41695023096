"""From the settings to the bundle."""

from pathlib import Path

from ringserve.batch import Arrays, UsageError
from ringserve.detectors.rich1.constants import Corrections
from ringserve.detectors.rich1.yolo.bins import derive_bins
from ringserve.detectors.rich1.yolo.export.bundle import self_calibrating, write_model
from ringserve.detectors.rich1.yolo.export.checkpoints import read_checkpoint
from ringserve.detectors.rich1.yolo.export.description import describe
from ringserve.detectors.rich1.yolo.train.events import as_served, split_events
from ringserve.detectors.rich1.yolo.train.settings import Settings
from ringserve.detectors.rich1.yolo.train.sweep import Sweep
from ringserve.detectors.rich1.yolo.train.verdict import judge
from ringserve.export.writer import Destination, plain
from ringserve.networks.yolo import Yolo


TAKES_WEIGHTS = True


def train(settings: Settings, data: Arrays | None, destination: Destination) -> Path:
    """Train every bin, and return the bundle's folder.

    The checkpoints get a ``bins.toml``, from which `export` can package them in another form.
    """
    source, recipe = settings.source, settings.recipe
    bins = derive_bins(source.detector, settings.binning)
    first = _pretrained(settings.pretrained, settings.plan.size) if settings.pretrained else None
    events, held_out = split_events(settings, data)
    corrections = self_calibrating(Corrections())
    if data is not None:
        events = as_served(events, source.detector, corrections)
    sweep = Sweep(settings, events, data is not None, bins)
    names = [f"bin_{index:02}.pt" for index in range(len(bins))]
    networks = sweep.run([destination.checkpoints / name for name in names], first)
    description = describe(bins, names, recipe, source.detector)
    (destination.checkpoints / "bins.toml").write_text(description, "utf-8")
    provenance = {
        "trained_on": "simulation" if data is None else f"{len(data['hit_counts'])} given events",
        "settings": plain(settings) | plain(settings.plan),
        "simulated_species": sweep.simulated,
    }
    return write_model(
        networks,
        bins,
        recipe,
        destination,
        settings.packaging,
        source,
        provenance,
        corrections=corrections,
        measure=lambda pipeline: judge(pipeline, held_out),
    )


def _pretrained(path: Path, size: str) -> Yolo:
    try:
        network = read_checkpoint(path).yolo
    except (OSError, UsageError) as error:
        raise UsageError(f"--pretrained {path}: {error}") from error
    if network is None or network.size != size:
        found = f"of size {network.size}" if network else "not a YOLO11 narrow, n, s or m"
        raise UsageError(f"--pretrained {path} is {found}, and --size is {size}")
    return network
