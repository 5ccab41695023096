"""The rules that every model keeps, checked on each shipped one through a real server."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from ringserve.batch import InvalidArgumentError, Status, concatenate
from ringserve.bench.workload import requests_of, simulated
from ringserve.runtime import load
from ringserve.runtime.registry import pipeline_class

RICH1 = ["rich1", "rich1_likelihood", "rich1_yolo"]
PFRICH = ["pfrich", "pfrich_likelihood"]
PID = [*RICH1, *PFRICH]
MODELS = [*PID, "meg2"]
FINITE = st.floats(width=32, allow_nan=False, allow_infinity=False) | st.floats(-700, 700, width=32)


@cache
def events(model):
    return simulated(model, 40 if model in PFRICH else 3, seed=11)


def whole(model):
    return {name: events(model)[name] for name in pipeline_class(model).signature.arrays}


def first(model):
    return requests_of(model, events(model))[0]


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        assert found[name].dtype == expected[name].dtype
        np.testing.assert_allclose(found[name], expected[name], rtol=0, atol=1e-4, err_msg=name)


def assert_sound(model, outputs, request):
    for spec in pipeline_class(model).signature.outputs:
        assert outputs[spec.name].shape == spec.shape(len(request[spec.per]))
        assert outputs[spec.name].dtype == spec.dtype
        assert np.isfinite(outputs[spec.name]).all()
    assert (outputs["probabilities"] >= 0).all()
    np.testing.assert_allclose(outputs["probabilities"].sum(axis=1), 1, atol=1e-5)


def test_the_shipped_models_are_served(client):
    assert {model.name for model in client.models()} == set(MODELS)


@pytest.mark.parametrize("model", MODELS)
def test_the_server_and_this_process_give_the_same_sound_answer(client, model):
    outputs = client.run(model, **whole(model))
    assert_sound(model, outputs, whole(model))
    assert_same(outputs, load(model).run(**whole(model)))


@pytest.mark.parametrize("model", MODELS)
def test_an_answer_does_not_depend_on_its_neighbours(client, model):
    alone = [client.run(model, **request) for request in requests_of(model, events(model))]
    assert_same(concatenate(alone), client.run(model, **whole(model)))


@pytest.mark.parametrize("model", MODELS)
def test_an_answer_does_not_depend_on_the_order_of_the_hits(client, model):
    request = first(model)
    order = np.random.default_rng(0).permutation(len(request["hits"]))
    expected = client.run(model, **request)
    if model == "meg2":
        expected = {name: rows[order] for name, rows in expected.items()}
    assert_same(client.run(model, **request | {"hits": request["hits"][order]}), expected)


@pytest.mark.parametrize("model", MODELS)
def test_no_hits_no_tracks_and_no_events_get_answers_of_the_right_shape(client, model):
    request = first(model)
    cases = [request | {"hits": request["hits"][:0]}, {n: a[:0] for n, a in whole(model).items()}]
    if model in PID:
        cases += [request | {"tracks": request["tracks"][:0]}, {"hits": [], "tracks": []}]
    for case in cases:
        assert_sound(model, client.run(model, **case), case)


@pytest.mark.parametrize("model", MODELS)
def test_a_non_finite_hit_is_refused_by_row(client, model):
    hits = first(model)["hits"].copy()
    hits[2, 1] = np.inf
    with pytest.raises(InvalidArgumentError, match="hits row 2 has"):
        client.run(model, **first(model) | {"hits": hits})


@pytest.mark.parametrize("model", PID)
def test_flagged_tracks_get_equal_shares_and_influence_no_other(client, model):
    request = first(model)
    good = request["tracks"][0]
    if model in PFRICH:
        flagged = [
            (good * [1, 1, np.nan, 1, 1], Status.NON_PHYSICAL),
            (good * [1, 1, 0, 0, 0], Status.NON_PHYSICAL),
            (good * [1, 1, 100, 100, 100], Status.OUT_OF_RANGE),
            (good * [1, 1, 1, 1, -1], Status.NO_LIGHT),
        ]
    else:
        x, y, _ = good
        flagged = [
            *(([x, y, p], Status.NON_PHYSICAL) for p in (np.nan, np.inf, 0, -5)),
            *(([*centre, 20], Status.NON_PHYSICAL) for centre in ((np.inf, y), (x, np.nan))),
            *(([x, y, p], Status.OUT_OF_RANGE) for p in (0.0009, 100.01)),
            ([900, 900, 20], Status.NO_LIGHT),
        ]
    rows, statuses = zip(*flagged, strict=True)
    outputs = client.run(model, **request | {"tracks": np.vstack([rows, request["tracks"]])})
    assert outputs["status"][: len(rows)].tolist() == list(statuses)
    probabilities = outputs["probabilities"][: len(rows)]
    np.testing.assert_allclose(probabilities, 1 / probabilities.shape[1], atol=1e-6)
    assert_same({n: a[len(rows) :] for n, a in outputs.items()}, client.run(model, **request))


@pytest.mark.parametrize("model", ["rich1", "rich1_likelihood"])
def test_the_unbinned_models_cover_1_mev_to_100_gev(client, model):
    tracks = [[0, 100, 0.001], [0, 100, 100]]
    assert client.run(model, **first(model) | {"tracks": tracks})["status"].tolist() == [0, 0]


@pytest.mark.parametrize("model", RICH1)
def test_kaons_and_protons_below_threshold_get_equal_shares(client, model):
    probabilities = client.run(model, **whole(model))["probabilities"]
    below = probabilities[whole(model)["tracks"][:, 2] < 9]
    assert len(below) > 100
    np.testing.assert_allclose(below[:, 3], below[:, 4], atol=1e-6)


@pytest.mark.parametrize("model", PID)
def test_hits_outside_the_sensor_plane_are_ignored(client, model):
    request = first(model)
    if model in RICH1:
        request = request | {"tracks": np.vstack([request["tracks"], [560, 0, 30]])}
    outside = np.repeat(request["hits"][:1], 60, axis=0)
    angles = np.linspace(-1, 1, 60)
    outside[:, 0], outside[:, 1] = 560 + 99 * np.cos(angles), 99 * np.sin(angles)
    if model in PFRICH:
        outside[:, 0] += 100
    padded = request | {"hits": np.vstack([request["hits"], outside])}
    assert_same(client.run(model, **padded), client.run(model, **request))


@pytest.mark.parametrize("model", MODELS)
@given(data=st.data())
def test_no_finite_value_takes_a_kernel_out_of_bounds(client, model, data):
    request = {name: rows[:60].copy() for name, rows in first(model).items()}
    for name, rows in request.items():
        # Wire ids have their own check, which would refuse nearly every example.
        free = rows[:, 1:] if (model, name) == ("meg2", "hits") else rows
        wild = data.draw(arrays(bool, free.shape))
        free[wild] = data.draw(arrays(np.float32, free.shape, elements=FINITE))[wild]
    if model == "meg2":
        for rows in request.values():
            rows[:, -1] = rows[:, -1].clip(-1e6, 1e6)  # Later times are refused in float32.
    assert_sound(model, client.run(model, **request), request)


@pytest.mark.parametrize("origin", [1e5, 1e10])
def test_float64_times_far_from_their_origin_give_the_same_mask_by_each_call(client, origin):
    request = whole("meg2")
    late = request | {name: request[name].astype("d") for name in ("hits", "cluster")}
    late["hits"][:, -1] += origin
    late["cluster"][:, -1] += origin
    expected = client.run("meg2", **request)["mask"]
    (streamed,) = client.filter_hits_stream("meg2", [late])
    for mask in streamed.mask, client.run("meg2", **late)["mask"], load("meg2").run(**late)["mask"]:
        assert (mask == expected).mean() > 0.998


@pytest.mark.parametrize("model", MODELS)
def test_a_server_describes_the_whole_signature(client, model):
    (listed,) = [each for each in client.models() if each.name == model]
    assert listed.signature == load(model).signature
