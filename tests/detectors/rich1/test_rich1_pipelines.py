"""The shipped `rich1` and `rich1_likelihood`. The rules of every model are in test_data_model."""

from functools import cache

import numpy as np
import pytest

from ringserve.analysis.merit import efficiency_at_misid, species_index
from ringserve.batch import concatenate
from ringserve.detectors.rich1.geometry import KAON, PION, SPECIES, Detector
from ringserve.detectors.rich1.signature import MAX_HITS, MAX_TRACKS, SIGNATURE
from ringserve.detectors.rich1.simulation import (
    EQUAL_MIX,
    Settings,
    add_rings,
    simulate,
    split_into_rings,
)
from ringserve.runtime import load
from ringserve.runtime.registry import shipped_models

MODELS = ["rich1", "rich1_likelihood"]
loaded = cache(load)


def answer(model, events):
    inputs = {name: events.get(name) for name in SIGNATURE.arrays}
    return loaded(model).run(**inputs)["probabilities"]


def kaons_kept(model, events):
    momenta = events["tracks"][:, 2]
    truth = np.where((momenta > 3) & (momenta < 60), species_index(events["pdg"], SPECIES), -1)
    return efficiency_at_misid(answer(model, events), truth, KAON, PION)


def circle(x, y, radius, hits):
    angles = np.linspace(0, 2 * np.pi, hits, endpoint=False)
    return np.column_stack([x + radius * np.cos(angles), y + radius * np.sin(angles)])


@pytest.mark.parametrize("model", MODELS)
def test_whole_events_keep_99_percent_of_kaons(model):
    assert kaons_kept(model, simulate(300, 21, Settings(species_mix=EQUAL_MIX))) > 0.992


def test_the_network_keeps_kaons_that_the_likelihood_of_a_lone_ring_loses():
    rings = split_into_rings(simulate(200, 22, Settings(species_mix=EQUAL_MIX)), Detector())
    assert kaons_kept("rich1", rings) > max(0.985, kaons_kept("rich1_likelihood", rings) + 0.004)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("species", "momentum"), [(0, 1), (1, 3), (2, 5), (3, 20), (4, 40)])
def test_a_clean_ring_is_identified(model, species, momentum):
    radius, photons = (each[species] for each in Detector().rings(momentum))
    event = {"hits": circle(30, 200, radius, round(photons)), "tracks": [[30, 200, momentum]]}
    assert answer(model, event)[0, species] > 0.95


@pytest.mark.parametrize("model", MODELS)
def test_no_light_points_to_the_species_below_threshold(model):
    found = answer(model, {"hits": [], "tracks": [[0, 100, 5], [0, -300, 12], [0, 400, 0.005]]})
    expected = [[0, 0, 0, 0.5, 0.5], [0, 0, 0, 0, 1], [0.2] * 5]
    np.testing.assert_allclose(found, expected, atol=3e-3)
    assert (found > 0).all()


@pytest.mark.parametrize("model", MODELS)
def test_a_ring_that_cannot_be_seen_gets_the_share_of_no_ring(model):
    """A kaon's ring just above threshold, and one of 63 mm that lies wholly off the plane."""
    tracks = [[0, 150, Detector().thresholds[KAON] + 1e-4], [680, 0, 12]]
    found = answer(model, {"hits": simulate(1, 27)["hits"], "tracks": tracks})
    np.testing.assert_allclose(found[:, KAON], found[:, -1], rtol=5e-3)


@pytest.mark.parametrize("model", MODELS)
def test_a_lone_track_needs_only_the_hits_within_its_reach(model):
    event = simulate(1, 23)
    alone = [answer(model, {"hits": event["hits"], "tracks": [each]}) for each in event["tracks"]]
    per_ring = answer(model, split_into_rings(event, Detector()))
    np.testing.assert_allclose(per_ring, np.concatenate(alone), atol=1e-4)


@pytest.mark.parametrize("model", MODELS)
def test_the_other_tracks_of_an_event_sharpen_a_fast_tracks_answer(model):
    species, momenta = [PION, KAON] * 600, np.linspace(60, 100, 1200)
    # Two an event. Many more would be most of the rings that the event calibrates itself on.
    events, rows = add_rings(simulate(600, 26, Settings(tracked_fraction=1)), species, momenta, 0)
    rows = np.sort(rows)
    added = events | {"tracks": events["tracks"][rows], "track_counts": np.full(600, 2)}

    def surprise(probabilities):
        pions, kaons = probabilities[:, PION], probabilities[:, KAON]
        return -np.log(np.where(events["pdg"][rows] == 321, kaons, pions) / (pions + kaons)).mean()

    alone = surprise(answer(model, split_into_rings(added, Detector())))
    assert surprise(answer(model, events)[rows]) < 0.9 * alone


@pytest.mark.parametrize("model", MODELS)
def test_a_crowded_event_depends_on_neither_the_order_of_hits_nor_its_neighbours(model):
    crowded, usual = simulate(1, 24, Settings(Detector(), 1500, 1500)), simulate(1, 25)
    shuffled = crowded | {"hits": crowded["hits"][::-1]}
    expected = np.concatenate([answer(model, each) for each in (crowded, usual, crowded)])
    found = answer(model, concatenate([shuffled, usual, crowded]))
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("model", MODELS)
def test_the_largest_event_on_one_spot_is_answered(model):
    event = {"hits": np.tile([99.0, 0], (MAX_HITS, 1)), "tracks": [[0, 0, 50]] * MAX_TRACKS}
    np.testing.assert_allclose(answer(model, event).sum(axis=1), 1, atol=1e-5)


def test_both_bundles_take_under_1_mb():
    assert (
        sum(f.stat().st_size for model in MODELS for f in (shipped_models()[model]).rglob("*"))
        < 1e6
    )
