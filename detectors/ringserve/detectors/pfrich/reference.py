"""The events that a pfRICH bundle stores, and replays at each load."""

import numpy as np

from ringserve.batch import Arrays, concatenate
from ringserve.detectors.pfrich import simulation
from ringserve.detectors.pfrich.geometry import Detector


def reference_events(detector: Detector) -> Arrays:
    """Lone and crowded tracks, a busy image, a track with no hits and one that points away."""
    crowded = simulation.simulate(100, 0, simulation.covering(detector, extra_particles=1.0))
    busy = simulation.simulate(1, 1, simulation.covering(detector, 100.0, tracked_fraction=0.0))
    bare = {
        "hits": np.empty((0, 3), np.float32),
        "hit_counts": np.array([0]),
        "tracks": crowded["tracks"][:2] * np.array([[1], [-1]], np.float32),
        "track_counts": np.array([2]),
    }
    return concatenate([bare, crowded, busy])
