"""The simulated events that a bundle is calibrated and checked on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ringserve.batch import Arrays, Floats, read_only
from ringserve.detectors.rich1 import simulation
from ringserve.detectors.rich1.geometry import SPECIES
from ringserve.detectors.rich1.yolo.bins import Bin
from ringserve.detectors.rich1.yolo.images import Imager, event_spans

_REFERENCE_SEED, _CALIBRATION_SEED, _CHECK_SEED = 7001, 7002, 7003
_RINGS_AN_EVENT = 10
_MOSTLY_PIONS_AND_KAONS = (5.0, 5.0, 45.0, 40.0, 5.0)


def reference_events(bins: Sequence[Bin], source: simulation.Settings) -> Arrays:
    """A thin event, with two rings added in every bin."""
    thin = replace(source, min_particles=10, max_particles=10)
    momenta = np.repeat([(each.low + each.high) / 2 for each in bins], 2)
    species = np.arange(len(momenta)) % len(SPECIES)
    event = simulation.simulate(1, _REFERENCE_SEED, thin)
    return simulation.add_rings(event, species, momenta, _REFERENCE_SEED, thin)[0]


def labelled_events(count: int, source: simulation.Settings) -> Arrays:
    """Events for measuring the kaon efficiency."""
    rich_in_kaons = replace(source, species_mix=_MOSTLY_PIONS_AND_KAONS)
    return simulation.simulate(count, _CHECK_SEED, rich_in_kaons)


def images_in(momentum_bin: Bin, count: int, imager: Imager, source: simulation.Settings) -> Floats:
    """Images of every species across the bin, laid over events."""
    events = simulation.simulate(-(-count // _RINGS_AN_EVENT), _CALIBRATION_SEED, source)
    species = np.arange(count) % len(SPECIES)
    momenta = np.linspace(momentum_bin.low, momentum_bin.high, count)
    events, rows = simulation.add_rings(events, species, momenta, _CALIBRATION_SEED, source)
    spans = event_spans(events["hit_counts"]).repeat(events["track_counts"], axis=0)[rows]
    return imager.draw(
        imager.blank(count), read_only(events["hits"]), spans, events["tracks"][rows]
    )
