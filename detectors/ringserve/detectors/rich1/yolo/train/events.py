"""The events that a training learns from, and those that it is judged on."""

from dataclasses import replace

import numpy as np

from ringserve.batch import UNLIMITED, Arrays
from ringserve.detectors.rich1 import simulation
from ringserve.detectors.rich1.calibration import Calibrator
from ringserve.detectors.rich1.constants import Corrections
from ringserve.detectors.rich1.geometry import Detector
from ringserve.detectors.rich1.yolo.export.baseline import likelihood
from ringserve.detectors.rich1.yolo.export.events import labelled_events
from ringserve.detectors.rich1.yolo.train.settings import Settings
from ringserve.runtime import Trace

_HELD_OUT_ONE_IN = 5
_MOST_SIMULATED_HELD_OUT = 300


def split_events(settings: Settings, data: Arrays | None) -> tuple[Arrays, Arrays]:
    """The training events and the held-out ones, which are the first fifth of ``data``."""
    if data is None:
        source = settings.source
        busier = replace(source, max_particles=round(source.max_particles * settings.pileup))
        held_out = labelled_events(min(settings.events, _MOST_SIMULATED_HELD_OUT), source)
        return simulation.simulate(settings.events, settings.seed, busier), held_out
    events = len(data["hit_counts"]) // _HELD_OUT_ONE_IN
    ends = {"hits": data["hit_counts"][:events].sum(), "hit_counts": events, "track_counts": events}
    ends |= dict.fromkeys(("tracks", "pdg", "weight"), data["track_counts"][:events].sum())
    names = [name for name in ends if name in data]
    return {n: data[n][ends[n] :] for n in names}, {n: data[n][: ends[n]] for n in names}


def as_served(events: Arrays, detector: Detector, corrections: Corrections) -> Arrays:
    """Labelled events after their self-calibration, with each track's ``light``.

    Otherwise the networks would learn the data's own drift, which a server then takes out again.
    """
    fit = likelihood(detector, corrections)
    batch = fit.admit({name: events[name] for name in fit.signature.arrays}, UNLIMITED)
    seen = Calibrator(fit.bundle).nominal(batch, Trace())
    pdg = np.where(seen.mismatched, 0, events["pdg"])
    return events | {"hits": seen.hits, "tracks": seen.tracks, "light": seen.light, "pdg": pdg}
