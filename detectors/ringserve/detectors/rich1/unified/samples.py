"""Events to train `rich1` on, each with what a user would know of their detector."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from tqdm import trange

from ringserve.batch import Arrays, Floats
from ringserve.detectors.rich1 import simulation
from ringserve.detectors.rich1.constants import Constants
from ringserve.detectors.rich1.geometry import PION, SPECIES
from ringserve.detectors.rich1.sensors import NO_MAP

_EVENTS_A_SETTING = 25
_ADDED_RINGS = 0.1
"""Of an event's particles. Few are fast enough for their rings to be hard to tell apart."""
_FAULTY = 0.5
_MAP_CELLS = 120


class Sample(NamedTuple):
    """Labelled events, and the constants and sensor map that the fit starts from."""

    events: Arrays
    constants: Constants
    efficiency: Floats = NO_MAP


def varied_samples(events: int, seed: int, usual: simulation.Settings) -> Iterator[Sample]:
    """Simulate around ``usual``: other occupancies, species mixes, tracked fractions and faults."""
    rng = np.random.default_rng(seed)
    detector = usual.detector
    slowest = np.clip(detector.thresholds[PION], detector.min_momentum, detector.max_momentum)
    for first in trange(0, events, _EVENTS_A_SETTING, desc="simulating", unit="batch"):
        count = min(_EVENTS_A_SETTING, events - first)
        occupancy = rng.triangular(0, 1, 2.5) if rng.random() < 0.85 else rng.uniform(0, 0.3)
        mix = np.array(usual.species_mix) / sum(usual.species_mix)
        settings = replace(
            usual,
            min_particles=round(usual.min_particles * occupancy),
            max_particles=round(usual.max_particles * occupancy),
            tracked_fraction=rng.triangular(0, usual.tracked_fraction, 1),
            species_mix=tuple(rng.dirichlet(1 + 5 * mix)),
        )
        if rng.random() < _FAULTY:
            settings = _with_faults(settings, rng)
        background = simulation.simulate(count, int(rng.integers(2**63)), settings)
        rings = count * (1 + int(_ADDED_RINGS * settings.max_particles))
        species = rng.integers(len(SPECIES), size=rings)
        momenta = slowest * (detector.max_momentum / slowest) ** rng.random(rings)
        seeded = int(rng.integers(2**63))
        whole = simulation.add_rings(background, species, momenta, seeded, settings)[0]
        # Some sensors have always died since the last map was made.
        mapped = settings.dead_fraction > usual.dead_fraction and rng.random() < 0.8
        yield Sample(whole, settings.constants, _true_map(settings) if mapped else NO_MAP)


def _with_faults(usual: simulation.Settings, rng: np.random.Generator) -> simulation.Settings:
    """Drifts and shifts are left out: the fit removes them before the network sees anything."""
    detector = usual.detector

    def perhaps(most: float) -> float:
        return rng.uniform(0, most) if rng.random() < 0.5 else 0.0

    return replace(
        usual,
        centre_error=max(usual.centre_error, perhaps(2 * detector.resolution)),
        light=usual.light * (1 - perhaps(0.45)),
        noise_hits=usual.noise_hits + perhaps(usual.max_particles * detector.max_yield / 5),
        pixel_size=usual.pixel_size or perhaps(2.5 * detector.resolution),
        ellipticity=usual.ellipticity or perhaps(detector.resolution / detector.max_radius),
        dead_fraction=max(usual.dead_fraction, perhaps(0.3)),
        sensor_size=max(detector.half_width, detector.half_height) * rng.uniform(0.03, 0.15),
        dead_seed=int(rng.integers(2**31)),
    )


def _true_map(settings: simulation.Settings) -> Floats:
    middles = np.linspace(-1, 1, 2 * _MAP_CELLS + 1)[1::2]
    x, y = np.meshgrid(middles, middles, indexing="ij")
    halves = settings.detector.half_width, settings.detector.half_height
    live = settings.is_live(np.column_stack([x.ravel(), y.ravel()]) * halves)
    return live.reshape(x.shape).astype(np.float32)
