from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from ringserve.batch import UNLIMITED, BundleError, InvalidArgumentError, Status
from ringserve.detectors.rich1.simulation import simulate
from ringserve.detectors.rich1.yolo.bins import UNGROUPED, Bin
from ringserve.detectors.rich1.yolo.contents import FUSED_FILE, fused_layers, read_stacks
from ringserve.detectors.rich1.yolo.export.bundle import networks_of, write_model
from ringserve.detectors.rich1.yolo.export.packaging import Packaging
from ringserve.detectors.rich1.yolo.export.weights import Weights, stack
from ringserve.detectors.rich1.yolo.kernel import classify
from ringserve.detectors.rich1.yolo.program import build_program
from ringserve.detectors.rich1.yolo.recipe import Recipe
from ringserve.export.gpu import GpuOptions
from ringserve.export.writer import Destination
from ringserve.networks.yolo import Yolo
from ringserve.runtime import Trace, load
from ringserve.server.scrape import scrape

BINS = [
    Bin(2.1, 9, (("e",), ("mu",), ("pi",), ("K", "p"))),
    Bin(9, 20.3, UNGROUPED),
    Bin(20.3, 40, (("p",), ("e", "mu", "pi"), ("K",))),
    Bin(40, 90, (("pi",), ("K",))),
]
NETWORKS = [Weights.random("narrow", len(each.classes), seed) for seed, each in enumerate(BINS)]
EVENT = simulate(1, seed=1)


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    models, gpu = tmp_path_factory.mktemp("yolo"), GpuOptions(safetensors=True)
    return {
        name: write_model(
            NETWORKS, BINS, Recipe(32), Destination(models, name), Packaging(name, gpu=gpu)
        )
        for name in ("fused", "plain")
    }


@pytest.fixture(scope="module")
def paths(bundles):
    return {
        "plain": load(bundles["plain"]),
        "plain, fixed shapes": load(bundles["plain"], offload="all"),
        "plain, torch": load(bundles["plain"], engine="torch"),
        "kernel": load(bundles["fused"]),
        "kernel, threads": load(bundles["fused"], threads=3),
        "fused graph": load(bundles["fused"], offload="all"),
        "fused, torch": load(bundles["fused"], engine="torch"),
    }


def request(momenta):
    tracks = np.resize(EVENT["tracks"], (len(momenta), 3))
    tracks[:, 2] = momenta
    return {"hits": EVENT["hits"], "tracks": tracks}


@given(st.lists(st.sampled_from([0, 0, 1, 2, 7, 8, 9, 17]), min_size=4, max_size=4))
@example([0, 0, 0, 0])
@example([1, 0, 530, 0])
def test_every_dispatch_agrees_for_any_spread_over_the_bins(paths, counts):
    momenta = np.random.default_rng(0).permutation(np.repeat([5, 12, 30, 60], counts))
    answers = {name: path.run(**request(momenta))["probabilities"] for name, path in paths.items()}
    for name, found in answers.items():
        np.testing.assert_allclose(found, answers["plain"], atol=1e-4, err_msg=name)


def test_each_ring_gets_its_own_bins_answer_split_over_the_species(paths):
    model, momenta = paths["kernel"], [90, 2.1, 20.3, 9, 8.999, 40]
    found = model.run(**request(momenta))["probabilities"]
    _, rows, rings = model.route(model.admit(request(momenta), UNLIMITED))
    images = torch.tensor(rings.images(model.imager, slice(None))[rows.argsort()])
    own = [
        NETWORKS[index].torch_network().module(image[None])[0].numpy(force=True)
        for index, image in zip([3, 0, 2, 1, 0, 3], images, strict=True)
    ]
    expected = [
        [0, 0, *own[0], 0],
        [*own[1][:3], own[1][3] / 2, own[1][3] / 2],
        [own[2][1] / 3] * 3 + [own[2][2], own[2][0]],
        own[3],
        [*own[4][:3], own[4][3] / 2, own[4][3] / 2],
        [0, 0, *own[5], 0],
    ]
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_momenta_beyond_the_bins_are_flagged_and_not_counted(paths):
    model, trace = paths["kernel"], Trace()
    outputs = model.answer(model.admit(request([2.09, 5, 90.01, 6, 50, -1]), UNLIMITED), trace)
    beyond = Status.OUT_OF_RANGE
    assert outputs["status"].tolist() == [beyond, 0, beyond, 0, 0, Status.NON_PHYSICAL]
    assert (outputs["probabilities"][[0, 2, 5]] == np.float32(0.2)).all()
    assert trace.counts == {"2.1-9": 2, "40-90": 1}


def test_a_batch_of_events_runs_each_bin_once(paths, monkeypatch):
    model, calls = paths["plain"], []
    events = {name: rows for name, rows in simulate(2, seed=2).items() if name != "pdg"}
    engine = type(model.engine("bin_00.onnx"))
    run = engine.run
    monkeypatch.setattr(engine, "run", lambda *given: calls.append(given[0]) or run(*given))
    model.answer(model.admit(events, UNLIMITED), trace := Trace())
    assert len(calls) == len(set(calls)) == len(trace.counts) >= 3


@pytest.mark.parametrize(("size", "side"), [("narrow", 64), ("n", 32), ("n", 128), ("m", 32)])
def test_the_kernel_agrees_with_torch_at_every_size(size, side):
    torch.manual_seed(0)
    network, images = Yolo(size, 5), torch.rand(5, 1, side, side)
    for norm in network.norms:
        norm.momentum = 1.0
        torch.nn.init.normal_(norm.bias, std=0.3)
    with torch.no_grad():
        network(torch.rand(16, 1, side, side))
        expected = network.eval()(images).softmax(dim=1).numpy()
    program = build_program(fused_layers(size), stack([Weights.of(network)], side), side)
    classify(program, images.numpy(), np.zeros(5, np.int64), found := np.empty_like(expected))
    assert expected.std(axis=0).max() > 3e-3
    np.testing.assert_allclose(found, expected, atol=5e-5)


@pytest.mark.parametrize(("size", "count"), [("n", 2812104), ("s", 6724008), ("m", 11634216)])
def test_the_sizes_have_as_many_parameters_as_ultralytics_classifiers(size, count):
    with torch.device("meta"):
        assert sum(each.numel() for each in Yolo(size, 1000, channels=3).parameters()) == count


def test_the_bins_networks_come_back_out_of_a_fused_bundle(paths, tmp_path):
    networks = networks_of(paths["kernel"].bundle)
    bins = [replace(each, classes=UNGROUPED) for each in BINS]
    again = write_model(networks, bins, Recipe(32), Destination(tmp_path, "a"), Packaging("plain"))
    given = request([5, 12, 30, 60])
    found, expected = (each.run(**given)["probabilities"] for each in (load(again), paths["plain"]))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_graph_that_does_not_match_the_manifest_is_refused(paths):
    with pytest.raises(BundleError, match=r"lacks weights\.0 for 5 bins"):
        read_stacks(paths["kernel"].bundle.read(FUSED_FILE), "narrow", 5, 32)


def test_the_shipped_model_is_small_and_finds_kaons(client, server):
    model = load("rich1_yolo")
    assert sum(file.stat().st_size for file in model.bundle.path.iterdir()) < 13e6
    assert (model.contents.bins[0].low, model.contents.bins[-1].high) == (2, 100)

    def rings():
        metrics = scrape(server.metrics_address)
        return metrics.total("bin_rings_total", model="rich1_yolo", bin="13.42-16.1")

    events, before = simulate(150, seed=12), rings()
    pdg, momenta = events.pop("pdg"), events["tracks"][:, 2]
    answer = client.identify("rich1_yolo", **events)
    score = np.log(answer.probabilities[:, 3] + 1e-30) - np.log(answer.probabilities[:, 2] + 1e-30)
    pions, kaons = (score[(pdg == code) & (momenta > 10) & (momenta < 60)] for code in (211, 321))
    assert np.mean(kaons > np.quantile(pions, 0.99)) > 0.95
    in_bin = (momenta >= 13.42) & (momenta < 16.1) & (answer.status == Status.GOOD)
    # Self-calibration may move a track that lies on an edge.
    assert abs(rings() - before - np.count_nonzero(in_bin)) <= 5


def test_a_crowded_event_is_priced_by_its_crowding_and_refused_past_the_limit(paths):
    def event(hits, tracks, where=0):
        return {"hits": np.tile([95.0, 0], (hits, 1)), "tracks": [[where, 0, 30]] * tracks}

    model = paths["kernel"]
    near, far = (model.cost(model.admit(event(50_000, 100, x), UNLIMITED)) for x in (0, 400))
    assert near > 5 * far
    with pytest.raises(InvalidArgumentError, match="1,250,000,000 pairs of a track and a hit"):
        model.run(**event(250_000, 5_000))
