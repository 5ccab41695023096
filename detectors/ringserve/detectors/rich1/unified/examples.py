"""What `rich1` learns from: tracks in whole events and alone, with their features and truth."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringserve.analysis.merit import UNLABELLED, species_index
from ringserve.batch import Arrays, Floats, Ints, UsageError, concatenate, offsets
from ringserve.detectors.rich1 import simulation
from ringserve.detectors.rich1.calibration import Fitter
from ringserve.detectors.rich1.constants import Corrections
from ringserve.detectors.rich1.features import FEATURES
from ringserve.detectors.rich1.geometry import SPECIES, Detector
from ringserve.detectors.rich1.signature import batch_of
from ringserve.detectors.rich1.unified.pipeline import PASSES, Detail
from ringserve.detectors.rich1.unified.samples import Sample

_LONE_TRACKS = 0.4
_MOMENTUM_BINS = 64
_HELD_OUT_EVERY = 8


class Examples(NamedTuple):
    """Labelled tracks. ``features`` and ``scores`` have a row for each of their rings."""

    features: Floats
    scores: Floats
    starts: Ints
    """Each track's first ring, followed by the number of rings."""
    species: Ints
    weights: Floats
    log_priors: Floats
    """[tracks, species]: how common each species is among examples of about that momentum."""
    held_out: NDArray[np.bool_]
    """Whole events are held out, with the lone tracks that were cut from them."""


def examples_of(
    samples: Iterable[Sample],
    detector: Detector,
    corrections: Corrections,
    detail: Detail,
    seed: int,
) -> Examples:
    """Describe the labelled tracks that have rings. Unlabelled ones still explain their hits."""
    rng, parts = np.random.default_rng(seed), []
    for events, constants, efficiency in samples:
        fitter = Fitter(detector, corrections.starting_from(constants), efficiency)
        held_out = np.arange(1, len(events["track_counts"]) + 1) % _HELD_OUT_EVERY == 0
        whole = {"weight": np.ones(len(events["pdg"]))} | events
        whole["held_out"] = held_out.repeat(events["track_counts"])
        parts += [
            _describe(each, fitter, detail) for each in (whole, _some_alone(whole, detector, rng))
        ]
    found = concatenate(parts)
    species, weights = found["species"], found["weights"].astype(np.float32)
    if len(np.unique(species)) < 2:
        raise UsageError(
            "training needs good tracks of at least two species; check that pdg is set, that "
            f"momenta are in GeV and within {detector.min_momentum}-{detector.max_momentum}, "
            "and that the hits are in mm and lie on the tracks' rings"
        )
    if not found["held_out"].any() or found["held_out"].all():
        raise UsageError(
            f"training holds out one event in {_HELD_OUT_EVERY}, and needs labelled tracks both in "
            "those and in the rest; give it more events"
        )
    return Examples(
        found["features"],
        found["scores"],
        offsets(found["rings"]),
        species,
        weights,
        _log_priors(species, found["momenta"], weights),
        found["held_out"],
    )


def _some_alone(events: Arrays, detector: Detector, rng: np.random.Generator) -> Arrays:
    """Some of the labelled tracks as per-ring requests."""
    chosen = (events["pdg"] != 0) & (rng.random(len(events["pdg"])) < _LONE_TRACKS)
    few = {name: events[name][chosen] for name in ("tracks", "pdg", "weight", "held_out")}
    few["track_counts"] = np.diff(offsets(chosen.astype(np.int64))[offsets(events["track_counts"])])
    return simulation.split_into_rings(events | few, detector)


def _describe(events: Arrays, fitter: Fitter, detail: Detail) -> Arrays:
    batch = batch_of(events)
    found = fitter.describe(fitter.method(PASSES, detail.few_tracks, len(FEATURES)), batch)
    species, rings = species_index(events["pdg"], SPECIES), np.diff(found.starts)
    used = (rings > 0) & (species != UNLABELLED)
    return {
        "features": found.features[np.repeat(used, rings)],
        "scores": found.scores[np.repeat(used, rings)],
        "rings": rings[used],
        "species": species[used],
        "momenta": batch.arrays["tracks"][used, 2],
        "weights": events["weight"][used],
        "held_out": events["held_out"][used],
    }


def _log_priors(species: Ints, momenta: Floats, weights: Floats) -> Floats:
    """The loss adds these to the scores, so the network itself learns those for equal priors."""
    bins = int(np.clip(len(species) // 200, 1, _MOMENTUM_BINS))
    place = np.searchsorted(np.quantile(momenta, np.arange(1, bins) / bins), momenta)
    counts = np.zeros((bins, len(SPECIES)))
    np.add.at(counts, (place, species), weights / max(np.abs(weights).mean(), 1e-30))
    return np.array(np.log(np.maximum(counts, 0) + 0.1)[place], np.float32)
