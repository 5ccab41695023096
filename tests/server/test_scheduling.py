"""Batching, isolation, deadlines and bounds, through a real server."""

import asyncio
import itertools
import threading
import time

import grpc
import numpy as np
import pytest

from ringserve.bench.script import memory_mb
from ringserve.client import (
    AsyncClient,
    Client,
    DeadlineExceededError,
    InternalError,
    InvalidArgumentError,
    ResourceExhaustedError,
    RingserveError,
)
from ringserve.client.methods import IDENTIFY

from fake_model import GIVES_NAN, RAISES, behind_a_busy_model, eventually, marks, metric, request


def all_at_once(requests, **options):
    def scenario(client):
        calls = (client.identify("fake", **each, **options) for each in requests)
        return asyncio.gather(*calls, return_exceptions=True)

    return scenario


def test_waiting_requests_share_a_batch_and_each_gets_its_own_rows(fake_server):
    sizes = [7, 1, 30, 2, 1, 12]
    sent = [list(range(100 * i, 100 * i + size)) for i, size in enumerate(sizes)]
    requests = [request(*each, hits=len(each)) for each in sent]
    replies = behind_a_busy_model(fake_server, all_at_once(requests))
    assert [marks(reply) for reply in replies] == sent
    assert [reply.probabilities[0, 1] for reply in replies] == sizes
    assert {(r.timing.batch_size, r.timing.batch_requests) for r in replies} == {(6, 6)}
    assert min(reply.timing.queue_us for reply in replies) > 0


@pytest.mark.parametrize("fault", [RAISES, GIVES_NAN])
def test_only_the_request_that_broke_a_batch_fails(fake_server, fault):
    requests = [request(i, fault=fault * (i == 3)) for i in range(8)]
    replies = behind_a_busy_model(fake_server, all_at_once(requests))
    error = replies.pop(3)
    assert isinstance(error, InternalError)
    assert "secret" not in str(error)
    assert [marks(reply) for reply in replies] == [[i] for i in range(8) if i != 3]


def test_cancelled_work_is_dropped_and_its_neighbours_are_answered(fake_server):
    async def scenario(client):
        calls = [asyncio.create_task(client.identify("fake", **request(i))) for i in range(6)]
        await asyncio.sleep(0.1)
        for call in calls[::2]:
            call.cancel()
        return await asyncio.gather(*calls[1::2])

    before = metric(fake_server, "errors_total", code="CANCELLED")
    replies = behind_a_busy_model(fake_server, scenario, seconds=0.9)
    assert [marks(reply) for reply in replies] == [[1], [3], [5]]
    assert replies[0].timing.batch_size == 3
    assert metric(fake_server, "errors_total", code="CANCELLED") == before + 3


def test_a_deadline_that_cannot_be_met_is_refused_and_one_with_time_to_spare_waits(fake_server):
    async def scenario(client):
        with pytest.raises(DeadlineExceededError, match="refused: this would wait"):
            await client.identify("fake", **request(1), timeout=0.4)
        return await client.identify("fake", **request(2), timeout=30)

    reply = behind_a_busy_model(fake_server, scenario, seconds=0.9)
    assert (marks(reply), reply.timing.batch_size) == ([2], 1)


def test_work_longer_than_its_deadline_is_refused_by_an_idle_server(fake_server):
    refused = pytest.raises(DeadlineExceededError, match="refused")
    with Client(fake_server.address) as client, refused:
        client.identify("fake", **request(seconds=100), timeout=10)


def test_a_full_queue_refuses_and_then_recovers(fake_server):
    requests = [request(i, hits=100_000) for i in range(8)]
    replies = behind_a_busy_model(fake_server, all_at_once(requests), seconds=0.9)
    refused = [reply for reply in replies if isinstance(reply, ResourceExhaustedError)]
    assert len(refused) == 3
    assert "queue is full" in str(refused[0])
    assert metric(fake_server, "queue_bytes") == metric(fake_server, "queue_rows") == 0


def test_the_queue_is_bounded_in_rows_too(serve_fake):
    server = serve_fake("--threads", 1, "--queue-rows", 250)
    replies = behind_a_busy_model(server, all_at_once([request(hits=99)] * 5))
    assert sum(isinstance(reply, ResourceExhaustedError) for reply in replies) == 3


def test_a_busy_model_holds_up_neither_the_loop_nor_another_model(fake_server):
    async def run():
        async with AsyncClient(fake_server.address) as client:
            slow = asyncio.create_task(client.identify("fake", **request(seconds=0.9)))
            await asyncio.sleep(0.1)
            assert marks(await client.identify("other", **request(5))) == [5]
            assert not slow.done()
            await slow

    asyncio.run(run())


def test_a_large_request_is_run_in_parts_and_joined_in_order(fake_server):
    counts = {"hit_counts": [0] * 4, "track_counts": [1] * 4}
    with Client(fake_server.address) as client:
        reply = client.identify("fake", **request(4, 3, 2, 1, seconds=0.3), **counts)
    assert (marks(reply), reply.timing.batch_size) == ([4, 3, 2, 1], 3)


def test_a_stream_keeps_its_order_and_goes_on_after_errors(fake_server):
    requests = [
        request(0, seconds=0.05),
        {"hits": [[np.nan, 0]], "tracks": [[1, 0, 0]]},
        {"hits": "not numbers", "tracks": [[2, 0, 0]]},
        request(3, fault=RAISES),
        request(4),
    ]
    with Client(fake_server.address) as client:
        replies = list(client.identify_stream("fake", requests))
    assert [marks(replies[0]), marks(replies[4])] == [[0], [4]]
    kinds = [InvalidArgumentError, InvalidArgumentError, InternalError]
    assert [type(reply) for reply in replies[1:4]] == kinds
    assert "hits row 0" in str(replies[1])


def test_a_stream_that_is_not_read_is_slowed_down(fake_server):
    sent, stop = itertools.count(), threading.Event()
    large = request(*range(20_000))

    def endless():
        while not stop.is_set() and next(sent) < 3000:
            yield large

    def stalled():
        before = metric(fake_server, "requests_total")
        time.sleep(0.3)
        return metric(fake_server, "requests_total") == before

    with Client(fake_server.address) as client:
        replies = client.identify_stream("fake", endless())
        next(replies)
        eventually(stalled)
        stop.set()
        total = next(sent)
        assert total < 500
        assert sum(1 for _ in replies) == total - 1


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("model", "change"),
    [
        ("absent", {}),
        ("fake", {"tracks": [[1, 2]]}),
        ("fake", {"tracks": [[0, 100, 0]]}),
        ("fake", {"tracks": [[0, 0, GIVES_NAN]]}),
    ],
    ids=["unknown", "malformed", "refused", "failed"],
)
@pytest.mark.parametrize("hits", [100_000, 200_000])
def test_a_failed_request_is_freed_at_once(fake_server, model, change, stream, hits):
    failing = request(hits=hits) | change

    def memory_after(count):
        for _ in range(count):
            if stream:
                (error,) = client.identify_stream(model, [failing], timeout=20)
                assert isinstance(error, RingserveError)
            else:
                with pytest.raises(RingserveError):
                    client.identify(model, **failing, timeout=20)
        return memory_mb(fake_server.process.pid)

    with Client(fake_server.address) as client:
        before = memory_after(5)
        assert memory_after(30) - before < 15


def test_calls_cancelled_as_they_arrive_are_freed(serve_fake):
    server, message = serve_fake(), IDENTIFY.encode("fake", None, request(hits=5000))

    async def memory_after(count):
        async with grpc.aio.insecure_channel(server.address) as channel:
            unary = channel.unary_unary("/ringserve.v1.Inference/Identify")
            stream = channel.stream_stream("/ringserve.v1.Inference/IdentifyStream")
            for _ in range(count):
                calls = [unary(message) for _ in range(8)] + [stream(iter([message] * 80))]
                await asyncio.sleep(0.003)
                for call in calls:
                    call.cancel()
                await unary(message)
        return memory_mb(server.process.pid)

    # The heap takes about this long to reach the size that such bursts need.
    before = asyncio.run(memory_after(300))
    assert asyncio.run(memory_after(150)) - before < 8
    assert [line for line in server.log if line.get("level") != "info"] == []
