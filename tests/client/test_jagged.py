"""Events as awkward arrays or lists give the answers of flat arrays, split in the same way."""

import asyncio
import pickle

import awkward as ak
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ringserve.batch import InvalidArgumentError
from ringserve.bench.workload import simulated
from ringserve.client import AsyncClient
from ringserve.runtime import load

MODEL = "pfrich_likelihood"
PIPELINE = load(MODEL)
EVENTS = simulated(MODEL, 12, seed=3)
FLAT = {name: EVENTS[name] for name in PIPELINE.signature.arrays}


def regular(spec):
    return ak.unflatten(EVENTS[spec.name], EVENTS[spec.counts])


def fields(spec):
    """In another order, and with one that no model needs."""
    columns = {name: regular(spec)[:, :, i] for i, name in enumerate(spec.columns)}
    return dict(reversed(columns.items())) | {"quality": ak.zeros_like(columns["x"]) > 0}


def lazy(array):
    """With buffers that are read only on demand, as coffea gives them."""
    form, length, buffers = ak.to_buffers(array)
    return ak.from_buffers(form, length, {key: b.copy for key, b in buffers.items()})


FORMS = {
    "regular": regular,
    "variable": lambda spec: ak.Array(regular(spec).tolist()),
    "records": lambda spec: ak.zip(fields(spec)),
    "record of lists": lambda spec: ak.zip(fields(spec), depth_limit=1),
    "reordered": lambda spec: regular(spec)[::-1][np.arange(12)[::-1]],
    "sliced": lambda spec: ak.concatenate([ak.zip(fields(spec))] * 3)[12:24],
    "flat rows": lambda spec: ak.to_packed(regular(spec)),
    "optional": lambda spec: ak.mask(regular(spec), np.ones(12, bool)),
    "lazy rows": lambda spec: lazy(regular(spec)),
    "lazy records": lambda spec: lazy(ak.zip(fields(spec))),
    "arrays": lambda spec: np.split(EVENTS[spec.name], np.cumsum(EVENTS[spec.counts])[:-1]),
    "lists": lambda spec: regular(spec).tolist(),
}


def jagged(form):
    return {spec.name: FORMS[form](spec) for spec in PIPELINE.signature.inputs}


def assert_split(found, flat, counts):
    assert [len(event) for event in found] == list(counts)
    np.testing.assert_allclose(np.concatenate([np.asarray(e) for e in found]), flat, atol=1e-5)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_flat_answers_in_process_and_through_each_call(client, form):
    expected, request = PIPELINE.run(**FLAT), jagged(form)
    (streamed,) = client.run_stream(MODEL, [request])
    typed = pickle.loads(pickle.dumps(client.identify(MODEL, **request)))
    for found in (
        PIPELINE.run(**request),
        client.run(MODEL, **request),
        streamed.arrays,
        typed.arrays,
    ):
        for name, flat in expected.items():
            assert isinstance(found[name], ak.Array if type(request["hits"]) is ak.Array else list)
            assert_split(found[name], flat, FLAT["track_counts"])
    assert_split(typed.dll["K"], client.identify(MODEL, **FLAT).dll["K"], FLAT["track_counts"])


def test_the_asyncio_client_does_not_take_a_jagged_call_for_one_event(server):
    async def call():
        async with AsyncClient(server.address) as client:
            return await client.identify(MODEL, **jagged("lists"))

    expected = PIPELINE.run(**FLAT)["probabilities"]
    assert_split(asyncio.run(call()).probabilities, expected, FLAT["track_counts"])


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), min_size=1), st.booleans())
def test_empty_events_keep_their_places(sizes, awkward):
    hits = [EVENTS["hits"][:count] for count, _ in sizes]
    tracks = [EVENTS["tracks"][:count] for _, count in sizes]
    if awkward:
        hits, tracks = (ak.Array([event.tolist() for event in each]) for each in (hits, tracks))
    found = PIPELINE.run(hits=hits, tracks=tracks)["status"]
    assert [len(event) for event in found] == [count for _, count in sizes]


def test_a_jagged_mask_selects_jagged_hits_and_shared_hits_repeat(client):
    events = simulated("meg2", 2, seed=1)
    hits = ak.unflatten(events["hits"], events["hit_counts"])
    cluster = ak.unflatten(events["cluster"], events["cluster_counts"])
    reply = client.filter_hits("meg2", hits=hits, cluster=cluster)
    assert ak.num(hits[reply.mask]).tolist() == ak.sum(reply.arrays["mask"], axis=1).tolist()
    shared = client.filter_hits("meg2", hits=hits[0], cluster=cluster, share_hits=True)
    assert ak.num(shared.mask).tolist() == [len(hits[0])] * 2
    assert shared.mask[0].tolist() == reply.mask[0].tolist()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda r: {"hit_counts": FLAT["hit_counts"]}, "leave hit_counts out"),
        (lambda r: {"hits": r["hits"][["x", "y"]]}, "hits has no field t"),
        (lambda r: {"hits": r["hits"][:5]}, "describes 5 event"),
        (lambda r: {"hits": ak.mask(r["hits"], np.arange(12) > 0)}, "missing events"),
        (lambda r: {"hits": ak.Array([[[1, 2, 3], [1, 2]]] * 12)}, "same numbers in each row"),
        (lambda r: {"hits": [np.ones((2, 3)), np.ones((2, 2))]}, "rows of the same columns"),
    ],
)
def test_a_malformed_jagged_request_is_told_why(client, change, cause):
    request = jagged("records") | change(jagged("records"))
    for run in (PIPELINE.run, lambda **arrays: client.run(MODEL, **arrays)):
        with pytest.raises(InvalidArgumentError, match=cause):
            run(**request)
