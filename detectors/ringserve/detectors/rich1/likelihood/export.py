"""``ringserve export rich1_likelihood``: a bundle that is only the detector's constants."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ringserve.batch import Arrays, concatenate
from ringserve.detectors.rich1 import simulation
from ringserve.detectors.rich1.geometry import Detector
from ringserve.detectors.rich1.likelihood.pipeline import Fitting
from ringserve.export.writer import Destination, plain, write_bundle
from ringserve.runtime import Manifest


@dataclass(frozen=True)
class Settings:
    """The detector that the likelihood describes, and how long it is fitted."""

    fitting: Fitting = field(default_factory=Fitting)
    detector: Detector = field(default_factory=Detector)


def export(settings: Settings, destination: Destination) -> Path:
    """Write the bundle."""
    manifest = Manifest("rich1_likelihood", plain(settings.detector), plain(settings.fitting))
    return write_bundle(destination, manifest, {}, reference_events(settings.detector))


def reference_events(detector: Detector) -> Arrays:
    """A whole event, some lone rings, and an event with no hits and a track of each status."""
    whole = simulation.simulate(1, 0, simulation.Settings(detector))
    few = simulation.simulate(1, 1, simulation.Settings(detector, 10, 10))
    fastest = detector.max_momentum
    tracks = [(0, 0, fastest), (0, 0, 0), (0, 0, 2 * fastest), (1e30, 0, fastest)]
    bare: Arrays = {
        "hits": np.empty((0, 2), np.float32),
        "hit_counts": np.array([0]),
        "tracks": np.array(tracks, np.float32),
        "track_counts": np.array([4]),
    }
    return concatenate([bare, whole, simulation.split_into_rings(few, detector)])
