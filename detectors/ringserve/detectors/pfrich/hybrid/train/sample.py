"""The labelled tracks that the pfRICH model learns from, and their split."""

from dataclasses import dataclass

import numpy as np

from ringserve.analysis.merit import UNLABELLED, species_index
from ringserve.batch import UNLIMITED, Arrays, Floats, Ints, UsageError, concatenate, validate
from ringserve.detectors.pfrich import simulation
from ringserve.detectors.pfrich.features import GOOD, MOMENTUM, Features
from ringserve.detectors.pfrich.geometry import SPECIES, Detector, Doubles
from ringserve.detectors.pfrich.method import Method
from ringserve.detectors.pfrich.reconstruction import reconstruct
from ringserve.detectors.pfrich.sensor_map import UNIFORM
from ringserve.detectors.pfrich.signature import SIGNATURE
from ringserve.training.weighting import Weighting

CROWDED_SHARE = 0.3
"""The share of simulated tracks that come from events of several particles."""
MIN_TRACKS_A_SPECIES = 8
PRIOR_BINS = 12


@dataclass(frozen=True)
class Sample:
    """Every track's features and species, and which good, labelled ones train and test."""

    features: Features
    truth: Ints
    train: Ints
    test: Ints
    given_weights: Doubles
    """The data's own, which may be negative, or ones."""

    def weights(self, rows: Ints) -> Floats:
        """The data's weights, scaled to make the species equally common at every momentum."""
        momenta, truth = self.features.table[rows, MOMENTUM], self.truth[rows]
        edges = np.quantile(momenta, np.linspace(0, 1, PRIOR_BINS + 1)[1:-1])
        cell = np.searchsorted(edges, momenta) * len(SPECIES) + truth
        given = self.given_weights[rows]
        # Where negative weights cancel a cell's sum, its error stands in for it.
        totals = np.maximum(np.bincount(cell, given), np.sqrt(np.bincount(cell, given**2)))
        weights = given / totals[cell]
        return np.asarray(weights / Weighting.of(weights).mean, np.float32)


def simulated_events(detector: Detector, tracks: int, seed: int) -> Arrays:
    """About `tracks` tracks, over all the momenta and all the aerogel that get an answer."""
    lone = simulation.covering(detector)
    crowded = simulation.covering(detector, extra_particles=3.0, tracked_fraction=0.7)
    tracks_an_event = 1 + crowded.extra_particles * crowded.tracked_fraction
    # Hashed, so that no small seed given to `ringserve simulate` repeats the training events.
    seeds = np.random.SeedSequence(seed).generate_state(2).tolist()
    return concatenate(
        [
            simulation.simulate(round(tracks * (1 - CROWDED_SHARE)), seeds[0], lone),
            simulation.simulate(round(tracks * CROWDED_SHARE / tracks_an_event), seeds[1], crowded),
        ]
    )


def prepare(
    events: Arrays, method: Method, embedding_width: int, test_fraction: float, seed: int
) -> Sample:
    """Reconstruct `events`, and hold out the same share of each species."""
    if "pdg" not in events:
        raise UsageError("the training data has no pdg array, so its tracks have no species")
    inputs = {name: rows for name, rows in events.items() if name in SIGNATURE.arguments}
    batch = validate(SIGNATURE, inputs, UNLIMITED)
    features = reconstruct(method, UNIFORM, batch, embedding_width).features
    weights = np.asarray(events.get("weight", np.ones(len(features.status))), np.float64)
    usable = (features.status == GOOD) & (weights != 0)
    truth = np.where(usable, species_index(events["pdg"], SPECIES), UNLABELLED)
    rng, train, test = np.random.default_rng(seed), [], []
    for index, name in enumerate(SPECIES):
        rows = rng.permutation(np.flatnonzero(truth == index))
        if len(rows) < MIN_TRACKS_A_SPECIES:
            raise UsageError(
                f"only {len(rows)} usable tracks are labelled {name}, and training needs "
                f"{MIN_TRACKS_A_SPECIES}; {np.count_nonzero(features.status):,} of {len(truth):,} "
                "tracks are outside the momentum range, miss the detector or do not match the light"
            )
        held_out = min(max(round(test_fraction * len(rows)), 1), len(rows) - 1)
        test.append(rows[:held_out])
        train.append(rows[held_out:])
    train_rows, test_rows = (np.sort(np.concatenate(rows)) for rows in (train, test))
    return Sample(features, truth, train_rows, test_rows, weights)
