import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ringserve.analysis.merit import rejection_at_efficiency, signal_score
from ringserve.batch import UNLIMITED, BundleError, InvalidArgumentError
from ringserve.bench.workload import requests_of
from ringserve.detectors.meg2.first_stage import MAX_SURVIVORS, FirstStage
from ringserve.detectors.meg2.geometry import Detector
from ringserve.detectors.meg2.samples import take
from ringserve.detectors.meg2.signature import MAX_HITS, SIGNATURE
from ringserve.detectors.meg2.simulation import Library, Response
from ringserve.detectors.meg2.transformer.calibrate.measure import Scores, measure_thresholds
from ringserve.detectors.meg2.transformer.network import (
    CALL_COST,
    GROUP_COST,
    Network,
    network_cost,
)
from ringserve.runtime import load


def inputs(samples):
    return {name: samples[name] for name in SIGNATURE.arrays}


def shifted(request, by):
    return {name: rows + np.eye(rows.shape[1])[-1] * by for name, rows in request.items()}


@pytest.fixture(scope="module")
def model():
    return load("meg2")


@pytest.fixture(scope="module")
def library():
    """One small library for all samples, since tracking is the slow part."""
    return Library.generate(np.random.default_rng(21), 400, 8000, Detector())


@pytest.fixture(scope="module")
def mixed(library):
    return lambda level: library.mix(
        np.random.default_rng(0), np.arange(400), (level, level), Response()
    )


@pytest.fixture(scope="module")
def samples(mixed):
    return take(mixed(50), np.arange(200))


@pytest.fixture(scope="module")
def requests(samples):
    return requests_of("meg2", samples)


@pytest.mark.parametrize(("pileup", "rejected", "kept"), [(50, 0.97, 0.975), (80, 0.93, 0.965)])
def test_the_shipped_model_rejects_pileup_and_keeps_signal(client, mixed, pileup, rejected, kept):
    samples = mixed(pileup)
    reply, label = client.filter_hits("meg2", **inputs(samples)), samples["label"]
    assert rejection_at_efficiency(signal_score(reply.probabilities), label > 0) >= rejected
    assert reply.mask[label > 0].mean() >= kept
    assert (reply.probabilities[:, 1:].argmax(axis=1) + 1 == label)[label > 0].mean() > 0.8


def test_a_request_may_ask_for_another_efficiency(client, samples):
    before = np.zeros(len(samples["hits"]))
    for efficiency, at_most in ((0.5, 0.67), (0.9, 0.95), (0.995, 0.999), (1, 1)):
        reply = client.filter_hits(
            "meg2", **inputs(samples), efficiency=efficiency, conditions={"z_resolution": 100}
        )
        assert efficiency <= reply.mask[samples["label"] > 0].mean() <= at_most
        assert (reply.mask >= before).all()
        before, first = reply.mask, slice(samples["hit_counts"][0])
        score, kept = signal_score(reply.probabilities[first]), reply.mask[first] == 1
        assert score[~kept].max(initial=0) <= score[kept].min(initial=1)
    assert before.all()


def test_thresholds_keep_the_efficiency_in_busy_samples_too():
    rng = np.random.default_rng(0)
    hits = rng.integers(400, 900, 200_000)
    scores = 1 / (1 + np.exp(-rng.normal(3 - 2 * np.log(hits / 650), 1.5)))
    signal = Scores(scores, hits, np.ones(len(hits), int), np.ones(len(hits)))
    thresholds = measure_thresholds(signal)
    kept = scores >= thresholds.at(np.float32([0.98]), hits)
    assert (scores >= thresholds.at(np.float32([0.98]))).mean() == pytest.approx(0.98, abs=1e-4)
    assert kept[hits > 800].mean() == pytest.approx(0.98, abs=0.003)
    assert kept[hits < 500].mean() > 0.98
    assert measure_thresholds(signal.where(slice(500))).easing == 0


@given(number=st.integers(0, 199), by=st.floats(-10_000, 10_000))
def test_the_origin_of_time_does_not_matter(model, requests, number, by):
    expected = model.run(**requests[number])["probabilities"]
    found = model.run(**shifted(requests[number], by))["probabilities"]
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize("origin", [1e9, 1e10, 3.6e12])
def test_float64_times_may_count_from_long_ago(model, client, requests, origin):
    early, late = requests[0], shifted(requests[1], 600)
    shared = {name: np.vstack([early[name], late[name]]) for name in early}
    counts = {"cluster_counts": [len(early["cluster"]), len(late["cluster"])], "share_hits": True}
    for request, more in ((early, {}), (shared, counts)):
        expected, far = model.run(**request, **more), shifted(request, origin)
        for found in (model.run(**far, **more), client.run("meg2", **far, **more)):
            np.testing.assert_allclose(found["probabilities"], expected["probabilities"], 0, 1e-3)
            assert np.count_nonzero(found["mask"] != expected["mask"]) <= 1
    with pytest.raises(InvalidArgumentError, match="send float64"):
        model.run(**{name: np.float32(rows) for name, rows in shifted(early, origin).items()})


def test_hits_outside_the_window_are_counted_and_no_probability_is_zero(model, requests):
    hits = np.vstack([requests[0]["hits"], shifted(requests[1], 600)["hits"]])
    batch, traces = model.admit(requests[0] | {"hits": hits}, UNLIMITED), []
    assert model.run_batch(batch, traces)["probabilities"].min() > 0
    assert traces[0].ignored_hits == len(requests[1]["hits"])
    chosen = model.select(batch)
    certain = np.tile(np.float32([0, 500, 0, 0, 0, 0, 0, -500]), (len(chosen.rows), 1))
    assert model.finish(batch, chosen, certain)["probabilities"].min() > 0


def test_the_order_of_the_tiles_does_not_matter(model, requests):
    found = model.run(**requests[0] | {"cluster": requests[0]["cluster"][::-1]})["probabilities"]
    np.testing.assert_allclose(found, model.run(**requests[0])["probabilities"], rtol=0, atol=1e-4)


def test_clusters_that_share_an_events_hits_each_find_their_own_positron(client, requests):
    early, late = requests[0], shifted(requests[1], 600)
    reply = client.filter_hits(
        "meg2",
        hits=np.vstack([early["hits"], late["hits"]]),
        cluster=np.vstack([early["cluster"], late["cluster"]]),
        cluster_counts=[len(early["cluster"]), len(late["cluster"])],
        share_hits=True,
    )
    first, second = reply.probabilities.reshape(2, -1, 8)
    edge, masks = len(early["hits"]), []
    for found, request in ((first[:edge], early), (second[edge:], late)):
        alone = client.filter_hits("meg2", **request)
        np.testing.assert_allclose(found, alone.probabilities, rtol=0, atol=1e-4)
        masks.append(alone.mask)
    np.testing.assert_array_equal(reply.mask.reshape(2, -1).sum(axis=0), np.concatenate(masks))
    assert min(first[edge:, 0].min(), second[:edge, 0].min()) > 0.9999


@pytest.mark.parametrize("offload", ["costly", "all"])
def test_padding_changes_no_answer(model, requests, offload):
    sizes = [(600, 9), (0, 3), (1, 1), (500, 40), (590, 2), (40, 5), (600, 1)]
    parts = [
        {"hits": request["hits"][:hits], "cluster": np.resize(request["cluster"], (tiles, 4))}
        for request, (hits, tiles) in zip(requests, sizes, strict=False)
    ]
    together = load("meg2", offload=offload).run(
        **{name: np.vstack([part[name] for part in parts]) for name in ("hits", "cluster")},
        hit_counts=[len(part["hits"]) for part in parts],
        cluster_counts=[len(part["cluster"]) for part in parts],
    )
    alone = np.vstack([model.run(**part)["probabilities"] for part in parts])
    np.testing.assert_allclose(together["probabilities"], alone, rtol=0, atol=1e-4)


@given(st.lists(st.tuples(st.integers(0, 150) | st.integers(0, 2048), st.integers(1, 40))))
def test_groups_hold_each_sample_once_and_never_cost_more_than_single_calls(model, sizes):
    hits, tiles = [size[0] for size in sizes], [size[1] for size in sizes]
    parameters = model.settings.parameters
    groups = list(Network(None, parameters).groups(hits, tiles))
    assert sorted(s for group in groups for s in group) == [s for s, n in enumerate(hits) if n]
    for group in groups:
        rows = max(hits[s] for s in group) + max(tiles[s] for s in group)
        padded = len(group) * network_cost(parameters, rows)
        alone = sum(network_cost(parameters, hits[s] + tiles[s]) + CALL_COST for s in group)
        assert padded + CALL_COST <= alone + 1e-6
        assert len(group) == 1 or padded <= GROUP_COST


def test_like_samples_share_a_call_and_a_long_one_goes_alone(model):
    host = Network(None, model.settings.parameters)
    assert list(host.groups([50, 1500, 52, 51], [9] * 4)) == [[1], [2, 3, 0]]
    device = Network(None, 10_000_000, (256, 512, 1024))
    assert list(device.groups([300, 200, 500, 400], [9, 9, 4, 90])) == [[0, 2], [3], [1]]


def test_a_long_sample_is_costed_more_than_in_proportion(model, requests):
    long = requests[0] | {"hits": np.resize(requests[0]["hits"], (6000, 3))}
    usual, dear = (model.cost(model.admit(r, UNLIMITED))[0] for r in (requests[0], long))
    assert dear > 10 * usual


def columns(batch):
    return [part[name] for name in ("hits", "cluster") for part in (batch.arrays, batch.counts)]


def crowded(samples, copies):
    """The first sample's signal hits many times over, so that every hit looks like signal."""
    sample = take(samples, np.array([0]))
    hits = np.tile(sample["hits"][sample["label"] > 0], (copies, 1))
    hits[:, 1:] += np.random.default_rng(0).normal(size=(len(hits), 2)) * [50, 1]
    return {"hits": hits, "cluster": sample["cluster"]}


def test_hits_that_the_first_stage_has_no_room_for_are_kept(model, samples):
    batch = model.admit(crowded(samples, 70) | {"efficiency": 0.9}, UNLIMITED)
    chosen = model.select(batch)
    assert chosen.cut_raised.all()
    assert len(chosen.rows) <= MAX_SURVIVORS < 0.8 * len(chosen.log_odds)
    mask = model.run_batch(batch)["mask"]
    unjudged = np.setdiff1d(np.flatnonzero(chosen.log_odds > -5), chosen.rows)
    assert len(unjudged) > 500
    assert mask[unjudged].all()
    assert mask.mean() >= 0.9


def test_the_efficiency_is_kept_at_ten_times_the_pileup(model, library):
    busy = library.mix(np.random.default_rng(0), np.arange(30), (500, 500), Response())
    mask, is_signal = model.run(**inputs(busy))["mask"], busy["label"] > 0
    assert busy["hit_counts"].min() > MAX_SURVIVORS
    assert mask[is_signal].mean() >= 0.98
    assert mask[~is_signal].mean() < 0.4


def test_hits_that_crowd_together_are_costed_as_the_pairs_that_they_make(model, samples):
    dense = crowded(samples, 30)
    even = dense | {"hits": samples["hits"][: len(dense["hits"])]}
    batches = [model.admit(request, UNLIMITED) for request in (dense, even)]
    first_round = replace(model.selector, stage=FirstStage(*(a[:1] for a in model.selector.stage)))
    passed = [len(first_round(*columns(b)).rows) for b in batches]
    assert passed[0] > 2 * passed[1]
    assert model.cost(batches[0]) > 3 * model.cost(batches[1])


def test_the_limit_is_served_and_one_more_hit_is_refused(client, samples, requests):
    cluster = requests[0]["cluster"]
    reply = client.filter_hits("meg2", hits=samples["hits"][:MAX_HITS], cluster=cluster)
    assert reply.probabilities.shape == (MAX_HITS, 8)
    with pytest.raises(InvalidArgumentError, match="8,193 rows in event 0 and the limit is 8,192"):
        client.filter_hits("meg2", hits=samples["hits"][: MAX_HITS + 1], cluster=cluster)


@pytest.mark.parametrize(
    ("wire", "fault"),
    [
        (3.5, "not a whole number"),
        (-1, "out of range"),
        (1728, "out of range"),
        (3e38, "out of range"),
    ],
)
def test_a_wire_that_does_not_exist_is_refused_by_row(client, requests, wire, fault):
    hits = requests[0]["hits"].copy()
    hits[7, 0] = wire
    with pytest.raises(InvalidArgumentError, match=f"hits row 7 has wire id .* {fault}; .* 1727"):
        client.filter_hits("meg2", hits=hits, cluster=requests[0]["cluster"])


def test_an_empty_cluster_is_refused(client, requests):
    with pytest.raises(InvalidArgumentError, match="cluster is empty"):
        client.filter_hits("meg2", hits=requests[0]["hits"], cluster=[])


@pytest.mark.parametrize(
    ("name", "message"), [("calibration", "every segment"), ("hit_features", "other features")]
)
def test_a_manifest_that_does_not_fit_the_kernels_is_refused(model, tmp_path, name, message):
    path = shutil.copytree(model.bundle.path, tmp_path / "copy") / "manifest.json"
    manifest = json.loads(path.read_text())
    manifest["settings"][name].pop()
    path.write_text(json.dumps(manifest))
    with pytest.raises(BundleError, match=message):
        load(path.parent)
