"""``ringserve export rich1_likelihood``: a bundle that is only the detector's constants."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ringserve.batch import Arrays, concatenate, setting
from ringserve.detectors.rich1 import simulation
from ringserve.detectors.rich1.constants import Corrections
from ringserve.detectors.rich1.geometry import Detector
from ringserve.detectors.rich1.likelihood.pipeline import Fitting
from ringserve.export.writer import Destination, plain, write_bundle
from ringserve.runtime import Manifest


@dataclass(frozen=True)
class Settings:
    """The detector that the likelihood describes, and how long it is fitted."""

    self_calibration: bool = setting(True, "Let each event fit its own constants")
    flag_mismatch: bool = setting(True, "Give status 4 where the light does not match the tracks")
    tail_power: int = setting(2, "Odds fall as this power of a large deficit in ln L; 0 for exp")
    fitting: Fitting = field(default_factory=Fitting)
    detector: Detector = field(default_factory=Detector)


def export(settings: Settings, destination: Destination) -> Path:
    """Write the bundle."""
    corrections = Corrections(
        settings.self_calibration, settings.flag_mismatch, settings.tail_power
    )
    sections = plain(settings.fitting) | {"calibration": plain(corrections)}
    manifest = Manifest("rich1_likelihood", plain(settings.detector), sections)
    return write_bundle(destination, manifest, {}, reference_events(settings.detector))


def reference_events(detector: Detector) -> Arrays:
    """A whole event, one with faults, lone rings, and one with no hits and bad tracks."""
    whole = simulation.simulate(1, 0, simulation.Settings(detector))
    error = detector.resolution
    drifted = simulation.Settings(detector, 40, 40, centre_error=error, index_change=-0.03)
    faulty = simulation.simulate(1, 2, drifted)
    few = simulation.simulate(1, 1, simulation.Settings(detector, 10, 10))
    fastest = detector.max_momentum
    tracks = [(0, 0, fastest), (0, 0, 0), (0, 0, 2 * fastest), (1e30, 0, fastest)]
    bare: Arrays = {
        "hits": np.empty((0, 2), np.float32),
        "hit_counts": np.array([0]),
        "tracks": np.array(tracks, np.float32),
        "track_counts": np.array([4]),
    }
    return concatenate([bare, whole, faulty, simulation.split_into_rings(few, detector)])
