"""Several servers that differ, and clients that move between processes and event loops."""

import asyncio
import multiprocessing
import os
import pickle
import signal
from concurrent.futures import ProcessPoolExecutor

import pytest

from ringserve.client import AsyncClient, Client, DeadlineExceededError, NotFoundError
from ringserve.server.launch import ServerProcess

from fake_model import ENVIRONMENT, marks, request, write_fake


@pytest.fixture(scope="module")
def newer(tmp_path_factory):
    """Unlike `fake_server`, it has a version 2."""
    models = tmp_path_factory.mktemp("newer")
    write_fake(models), write_fake(models, note=b"2")
    with ServerProcess("--models", models, environment=ENVIRONMENT) as server:
        yield server


@pytest.fixture
def both(fake_server, newer):
    with Client([fake_server.address, newer.address]) as client:
        yield client


def test_a_version_or_checksum_that_one_server_lacks_is_tried_on_the_others(both):
    replies = [both.identify("fake", **request(), version=2) for _ in range(4)]
    assert {reply.model.version for reply in replies} == {2}
    pinned = replies[0].model.checksum
    for _ in range(4):
        assert both.identify("fake", **request(), checksum=pinned).model.checksum == pinned


@pytest.mark.parametrize(
    ("pin", "cause"), [({"version": 3}, "no version 3"), ({"checksum": "beef"}, "and not 'beef'")]
)
def test_what_no_server_has_is_an_error_that_names_one(both, fake_server, newer, pin, cause):
    with pytest.raises(NotFoundError, match=cause) as refusal:
        both.identify("fake", **request(), **pin)
    assert refusal.value.server in (fake_server.address, newer.address)
    assert refusal.value.server in str(refusal.value)
    (streamed,) = both.identify_stream("fake", [request()], **pin)
    assert isinstance(streamed, NotFoundError)


def test_a_frozen_server_leaves_the_rotation_after_two_calls(both, newer, monkeypatch):
    monkeypatch.setattr("ringserve.client.connection._FIRST_REST_S", 1e6)
    missed = []
    os.kill(newer.process.pid, signal.SIGSTOP)
    try:
        while len(missed) < 2:
            try:
                both.identify("fake", **request(), timeout=0.3)
            except DeadlineExceededError as error:
                if error.server == newer.address:
                    missed.append(error)
        # With no deadline, a call to the frozen server would never return.
        assert [marks(both.identify("fake", **request(i))) for i in range(6)] == [
            [i] for i in range(6)
        ]
    finally:
        os.kill(newer.process.pid, signal.SIGCONT)


def identify(client, mark):
    return client.identify("fake", **request(mark), timeout=60)


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_a_process_pool_takes_a_client_and_returns_its_replies(fake_server, method):
    with Client(fake_server.address) as client:
        mine = identify(client, 7)
        with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
            theirs = pool.submit(client.identify, "fake", **request(7)).result()
    assert (marks(theirs), theirs.species, theirs.model) == (marks(mine), mine.species, mine.model)
    assert theirs.timing.batch_size == 1


def test_an_asyncio_client_can_be_made_outside_a_loop_and_used_in_several(fake_server):
    client = pickle.loads(pickle.dumps(AsyncClient(fake_server.address)))
    assert [marks(asyncio.run(identify(client, mark))) for mark in (1, 2)] == [[1], [2]]


def test_errors_keep_their_facts_when_pickled():
    error = DeadlineExceededError("late", too_large=True)
    error.server = "a:1"
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), copy.too_large, copy.server) == ("late", True, "a:1")
