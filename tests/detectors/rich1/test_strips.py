import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ringserve.detectors.rich1.geometry import Detector
from ringserve.detectors.rich1.simulation import Settings, simulate
from ringserve.detectors.rich1.yolo.images import Imager, Recipe, event_spans


@given(st.integers(0, 1000), st.integers(0, 60), st.floats(0.5, 40))
def test_arranged_hits_give_the_very_same_images(seed, particles, margin):
    events = simulate(3, seed, Settings(min_particles=0, max_particles=particles, noise_hits=2000))
    hits, tracks = events["hits"], events["tracks"]
    imager = Imager(Detector(), Recipe(margin=margin))
    whole = event_spans(events["hit_counts"]).repeat(events["track_counts"], axis=0)
    arranged = imager.arrange(hits, events["hit_counts"], tracks, events["track_counts"])
    np.testing.assert_array_equal(
        imager.draw(imager.blank(len(tracks)), *arranged, tracks),
        imager.draw(imager.blank(len(tracks)), hits, whole, tracks),
    )


def test_a_track_scans_under_half_of_a_usual_event():
    event = simulate(1, 0)
    arrays = (event[name] for name in ("hits", "hit_counts", "tracks", "track_counts"))
    _, spans = Imager(Detector(), Recipe()).arrange(*arrays)
    assert np.diff(spans).mean() < 0.5 * len(event["hits"])
