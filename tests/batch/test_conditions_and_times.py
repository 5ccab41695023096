import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ringserve.batch import (
    Condition,
    Input,
    InvalidArgumentError,
    Output,
    Signature,
    dll,
    merge,
    split,
    validate,
)

SIGNATURE = Signature(
    (
        Input("hits", "hit_counts", ("z", "t"), ("mm", "ns"), 99, shareable=True),
        Input("tiles", "tile_counts", ("t",), ("ns",), 99, min_per_event=1),
    ),
    (Output("score", "hits"),),
    conditions=(Condition("index", 1, 2), Condition("shift", -5, 5, "mm")),
    details=(Output("photons", "hits"),),
    time_origin="tiles",
)
EVENT = {"hits": [[1, 2], [3, 4]], "tiles": [[0]]}


def test_merged_requests_keep_their_own_conditions_and_details():
    batches = [
        validate(SIGNATURE, EVENT | {"conditions": {"index": 1.00138}}),
        validate(SIGNATURE, EVENT | {"conditions": {"shift": -2}, "details": True}),
    ]
    merged = merge(batches)
    np.testing.assert_array_equal(merged.conditions, [[1.00138, np.nan], [np.nan, -2]])
    assert merged.details
    first, second = split(SIGNATURE, batches, {"score": np.arange(4), "photons": np.arange(4)})
    assert (list(first), second["photons"].tolist()) == (["score"], [2, 3])


@pytest.mark.parametrize(
    ("conditions", "cause"),
    [
        ({"pressure": 1}, "no condition 'pressure'; it has index, shift"),
        ({"shift": 6}, "from -5 to 5 mm"),
        ({"shift": np.nan}, "finite number"),
        ({"index": True}, "finite number"),
        ([1.0], "must be a dictionary"),
    ],
)
def test_an_unknown_or_absurd_condition_is_refused(conditions, cause):
    with pytest.raises(InvalidArgumentError, match=cause):
        validate(SIGNATURE, EVENT | {"conditions": conditions})


@given(st.lists(st.floats(-1e13, 1e13), min_size=1, max_size=4))
def test_each_event_keeps_the_differences_of_its_times(origins):
    hits = [[7, origin + delay] for origin in origins for delay in (0.25, 100.5)]
    counts = {"hit_counts": [2] * len(origins), "tile_counts": [1] * len(origins)}
    arrays = validate(SIGNATURE, {"hits": hits, "tiles": np.c_[origins], **counts}).arrays
    delays = arrays["hits"][:, 1].reshape(-1, 2) - arrays["tiles"]
    np.testing.assert_allclose(delays, [[0.25, 100.5]] * len(origins), atol=0.005)


def test_shared_hits_are_counted_from_each_cluster():
    given = {"hits": [[0, 1e10 + 0.5], [0, 2e10 + 0.25]], "tiles": [[1e10], [2e10]]}
    batch = validate(SIGNATURE, given | {"share_hits": True, "tile_counts": [1, 1]})
    assert batch.arrays["hits"][[0, 3], 1].tolist() == [0.5, 0.25]


@pytest.mark.parametrize(("dtype", "time"), [("f4", 2e6), ("f8", 1.7e18), ("i8", 1.7e18)])
def test_a_time_that_its_type_cannot_keep_is_refused(dtype, time):
    with pytest.raises(InvalidArgumentError, match="hits row 0 has the time"):
        validate(SIGNATURE, {"hits": np.array([[0, time]], dtype), "tiles": [[time]]})


def test_dlls_are_against_the_pion_and_finite():
    found = dll(np.array([[0.2, 0.8, 0], [0, 1, 0]], "f"), ("pi", "K", "p"))
    assert list(found) == ["K", "p"]
    np.testing.assert_allclose(found["K"], [np.log(4), 87.34], rtol=1e-3)
    np.testing.assert_allclose(found["p"], [-85.73, 0], rtol=1e-3)
