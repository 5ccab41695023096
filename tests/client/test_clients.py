import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import numpy as np
import pytest

from ringserve.batch import UsageError
from ringserve.client import (
    AsyncClient,
    Client,
    InvalidArgumentError,
    NotFoundError,
    ResourceExhaustedError,
    UnavailableError,
)
from ringserve.v1.raw import RETRY_TRAILER, SERVICE

from fake_model import Gate, marks, metric, request

TRACKS = np.array([[1, 0, 0], [2, 0, 0], [3, 0, 0]])


@pytest.fixture(scope="module")
def fake(fake_server):
    with Client(fake_server.address) as client:
        yield client


@pytest.fixture
def dead_address():
    """A port that is ours and refuses connections."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound.getsockname()[1]}"


@pytest.mark.parametrize(
    "tracks",
    [
        TRACKS.tolist(),
        *(TRACKS.astype(kind) for kind in ("f2", "f8", ">f4", "u1", "i8")),
        np.asfortranarray(TRACKS, np.float32),
        np.repeat(TRACKS.astype(np.float32), 2, axis=0)[::2],
    ],
)
def test_any_numeric_type_and_memory_order_gives_the_same_answer(fake, tracks):
    counts = {"hit_counts": [0.0, 0.0], "track_counts": np.array([2, 1], np.uint8)}
    assert marks(fake.identify("fake", hits=[], tracks=tracks, **counts)) == [1, 2, 3]


def test_a_reply_is_writable_and_says_who_answered(fake):
    reply = fake.identify("fake", **request(4))
    reply.probabilities[0, 1] = 9
    (listed,) = [model for model in fake.models() if model.name == "fake"]
    assert (reply.model.version, reply.model.device) == (1, "cpu")
    assert reply.model.checksum == listed.checksum
    assert reply.species == listed.outputs["probabilities"] == ("mark", "hits")
    assert reply.timing.inference_us > 0
    assert reply.cherenkov_angle is None


def test_errors_are_typed_and_name_the_cause(fake, dead_address):
    with pytest.raises(NotFoundError, match="there are fake, other"):
        fake.identify("absent", **request())
    with pytest.raises(InvalidArgumentError, match=r"hits has shape \[2, 3\]"):
        fake.identify("fake", hits=np.zeros((2, 3)), tracks=TRACKS)
    with pytest.raises(InvalidArgumentError, match="FilterHits does not carry"):
        fake.filter_hits("fake", hits=[], cluster=[])
    with pytest.raises(UsageError, match="is a URL"):
        Client("http://localhost:8001")
    with (
        Client(dead_address, retries=1) as client,
        pytest.raises(UnavailableError, match=dead_address),
    ):
        client.identify("fake", **request())


def test_threads_share_a_client(fake):
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(lambda i: fake.identify("fake", **request(i)), range(200))
        assert [marks(reply) for reply in replies] == [[i] for i in range(200)]


def test_the_blocking_client_works_inside_an_event_loop_beside_the_asyncio_one(fake, fake_server):
    async def requests():
        for i in range(3):
            yield request(i)

    async def run():
        async with AsyncClient(fake_server.address) as client:
            assert marks(fake.identify("fake", **request(8))) == [8]
            assert await client.models() == fake.models()
            return [marks(reply) async for reply in client.identify_stream("fake", requests())]

    assert asyncio.run(run()) == [[0], [1], [2]]


def test_an_exception_of_a_streams_source_reaches_the_caller_after_the_replies(fake):
    def source():
        yield request(1)
        raise KeyError("mine")

    replies = fake.identify_stream("fake", source())
    assert marks(next(replies)) == [1]
    with pytest.raises(KeyError, match="mine"):
        next(replies)


def test_calls_are_balanced_and_move_off_a_server_that_dies(serve_fake):
    first, second = serve_fake(), serve_fake()
    with Client([first.address, second.address]) as client, ThreadPoolExecutor() as pool:
        for _ in range(10):
            client.identify("fake", **request())
        assert metric(first, "requests_total") == metric(second, "requests_total") == 5
        with Gate() as gate:
            calls = []
            for mark in range(2):
                calls.append(pool.submit(client.identify, "fake", **gate.request(mark)))
                gate.reached()
            first.process.kill()
            first.process.wait()
            gate.open()
            assert [marks(call.result()) for call in calls] == [[0], [1]]


@pytest.mark.parametrize(("timeout", "attempts"), [(None, 5), (60, 3)])
def test_a_full_queue_is_retried_and_without_limit_if_there_is_no_deadline(timeout, attempts):
    seen = []

    def full_four_times(data, context):
        seen.append(data)
        if len(seen) <= 4:
            context.set_trailing_metadata([(RETRY_TRAILER, "1")])
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "the queue is full")
        return b""

    handlers = {"Run": grpc.unary_unary_rpc_method_handler(full_four_times)}
    mock = grpc.server(
        ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler(SERVICE, handlers)]
    )
    port = mock.add_insecure_port("127.0.0.1:0")
    mock.start()
    with Client(f"127.0.0.1:{port}", retries=2) as client, suppress(ResourceExhaustedError):
        client.run("any", timeout=timeout)
    mock.stop(None)
    assert len(seen) == attempts
