"""What `rich1` learns from: tracks in whole events and alone, with their features and truth."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from tqdm import trange

from ringserve.analysis.merit import UNLABELLED, species_index
from ringserve.batch import (
    UNLIMITED,
    Arrays,
    Floats,
    Ints,
    UsageError,
    concatenate,
    offsets,
    validate,
)
from ringserve.detectors.rich1 import simulation
from ringserve.detectors.rich1.features import describe
from ringserve.detectors.rich1.geometry import PION, SPECIES, Detector
from ringserve.detectors.rich1.signature import SIGNATURE
from ringserve.detectors.rich1.unified.pipeline import PASSES, Detail

_EVENTS_A_SETTING = 50
_ADDED_RINGS = 0.1
"""Of an event's particles. Few are fast enough for their rings to be hard to tell apart."""
_LONE_TRACKS = 0.4
_MOMENTUM_BINS = 64


class Examples(NamedTuple):
    """Labelled tracks. ``features`` and ``scores`` have a row for each of their rings."""

    features: Floats
    scores: Floats
    starts: Ints
    """Each track's first ring, followed by the number of rings."""
    species: Ints
    log_priors: Floats
    """[tracks, species]: how common each species is among examples of about that momentum."""


def varied_events(events: int, seed: int, usual: simulation.Settings) -> Iterator[Arrays]:
    """Simulate around ``usual``, with other occupancies, species mixes and tracked fractions."""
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
        background = simulation.simulate(count, int(rng.integers(2**63)), settings)
        rings = count * (1 + int(_ADDED_RINGS * settings.max_particles))
        species = rng.integers(len(SPECIES), size=rings)
        momenta = slowest * (detector.max_momentum / slowest) ** rng.random(rings)
        yield simulation.add_rings(
            background, species, momenta, int(rng.integers(2**63)), settings
        )[0]


def examples_of(
    samples: Iterable[Arrays], detector: Detector, detail: Detail, seed: int
) -> Examples:
    """Describe the labelled tracks that have rings. Unlabelled ones still explain their hits."""
    rng = np.random.default_rng(seed)
    found = concatenate(
        [
            _describe(events, detector, detail)
            for sample in samples
            for events in (sample, _some_alone(sample, detector, rng))
        ]
    )
    species = found["species"]
    if len(np.unique(species)) < 2:
        raise UsageError(
            "training needs good tracks of at least two species; check that pdg is set, and that "
            f"momenta are in GeV and within {detector.min_momentum}-{detector.max_momentum}"
        )
    log_priors = _log_priors(species, found["momenta"])
    return Examples(
        found["features"], found["scores"], offsets(found["rings"]), species, log_priors
    )


def _some_alone(events: Arrays, detector: Detector, rng: np.random.Generator) -> Arrays:
    """Some of the labelled tracks as per-ring requests."""
    chosen = (events["pdg"] != 0) & (rng.random(len(events["pdg"])) < _LONE_TRACKS)
    few = {
        "tracks": events["tracks"][chosen],
        "pdg": events["pdg"][chosen],
        "track_counts": np.diff(offsets(chosen.astype(np.int64))[offsets(events["track_counts"])]),
    }
    return simulation.split_into_rings(events | few, detector)


def _describe(events: Arrays, detector: Detector, detail: Detail) -> Arrays:
    batch = validate(SIGNATURE, {name: events[name] for name in SIGNATURE.arrays}, UNLIMITED)
    _, starts, scores, features = describe(detector.optics, PASSES, detail.few_tracks, batch)
    species, rings = species_index(events["pdg"], SPECIES), np.diff(starts)
    used = (rings > 0) & (species != UNLABELLED)
    return {
        "features": features[np.repeat(used, rings)],
        "scores": scores[np.repeat(used, rings)],
        "rings": rings[used],
        "species": species[used],
        "momenta": batch.arrays["tracks"][used, 2],
    }


def _log_priors(species: Ints, momenta: Floats) -> Floats:
    """The loss adds these to the scores, so the network itself learns those for equal priors."""
    bins = int(np.clip(len(species) // 200, 1, _MOMENTUM_BINS))
    place = np.searchsorted(np.quantile(momenta, np.arange(1, bins) / bins), momenta)
    counts = np.full((bins, len(SPECIES)), 0.1)
    np.add.at(counts, (place, species), 1)
    return np.array(np.log(counts)[place], np.float32)
