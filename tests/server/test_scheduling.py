"""Batching, isolation, deadlines and priorities, through a real server."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
from fake_caller import Caller, encoded, framed

from ringserve.bench.protocols import Target
from ringserve.client import (
    Client,
    DeadlineExceededError,
    InternalError,
    InvalidArgumentError,
)
from ringserve.server.services.refusals import RefusalLog
from ringserve.v1.service_pb2 import IdentifyRequest

from fake_model import (
    GIVES_NAN,
    RAISES,
    Gate,
    behind_a_busy_model,
    busy,
    marks,
    metric,
    request,
    wait_until_queued,
)


def all_at_once(requests, **options):
    def scenario(client):
        calls = (client.identify("fake", **each, **options) for each in requests)
        return asyncio.gather(*calls, return_exceptions=True)

    return scenario


def test_waiting_requests_share_a_batch_and_each_gets_its_own_rows(fake_server):
    sizes = [7, 1, 30, 2, 1, 12]
    sent = [list(range(100 * i, 100 * i + size)) for i, size in enumerate(sizes)]
    requests = [request(*each, hits=len(each)) for each in sent]
    replies = behind_a_busy_model(fake_server, all_at_once(requests), queued=6)
    assert [marks(reply) for reply in replies] == sent
    assert [reply.probabilities[0, 1] for reply in replies] == sizes
    assert {(r.timing.batch_size, r.timing.batch_requests) for r in replies} == {(6, 6)}
    assert min(reply.timing.queue_us for reply in replies) > 0


@pytest.mark.parametrize("fault", [RAISES, GIVES_NAN])
def test_only_the_request_that_broke_a_batch_fails(fake_server, fault):
    requests = [request(i, fault=fault * (i == 3)) for i in range(8)]
    replies = behind_a_busy_model(fake_server, all_at_once(requests), queued=8)
    error = replies.pop(3)
    assert isinstance(error, InternalError)
    assert "secret" not in str(error)
    assert [marks(reply) for reply in replies] == [[i] for i in range(8) if i != 3]


def test_a_late_call_is_refused_and_logged_and_one_with_time_to_spare_waits(serve_fake):
    server = serve_fake("--threads", 1)
    with busy(server, seconds=1000) as gate, Caller(server) as caller:
        message = framed(encoded(request(2)) + IdentifyRequest(id=41).SerializeToString())
        refused = caller.call(message, grpc_timeout="60S", traceparent="00-abc" + "d" * 200)
        caller.send(patient := caller.open(grpc_timeout="99H"), message)
        wait_until_queued(server, 1)
        gate.open()
        assert marks(caller.outcome(patient).replies[0]) == [2]
        port = caller.socket.getsockname()[1]
    assert refused.status == 4
    assert refused.headers[b"grpc-message"].startswith(b"refused: this would wait")
    assert metric(server, "dropped_total", model="fake", cause="deadline") == 1
    line = server.wait_for("request_refused", model="fake", code="DEADLINE_EXCEEDED")
    assert (line["peer"], line["request_id"]) == (f"127.0.0.1:{port}", "41")
    assert line["traceparent"] == "00-abc" + "d" * 122
    assert line["cause"].startswith("refused: this would wait")


def test_a_flood_of_refusals_is_logged_at_a_limited_rate_and_hides_no_other(caplog):
    now, call = [0.0], SimpleNamespace(peer="127.0.0.1:1", metadata={})
    log = RefusalLog(lambda: now[0])
    for _ in range(500):
        log.note(call, DeadlineExceededError("late"))
    log.note(call, InvalidArgumentError("wrong"))
    now[0] = 1.0
    for _ in range(500):
        log.note(call, DeadlineExceededError("late"))
    lines = [(record.fields["cause"], record.fields["suppressed"]) for record in caplog.records]
    assert lines == [("late", 0)] * 10 + [("wrong", 0), ("late", 490)]


def test_an_idle_server_runs_what_it_expects_to_take_too_long(serve_fake):
    with Client(serve_fake().address) as client, Gate() as gate:
        gate.open()
        assert marks(client.identify("fake", **gate.request(7, seconds=1e5), timeout=60)) == [7]


@pytest.mark.parametrize("protocol", ["ringserve", "triton"])
def test_a_priority_call_passes_the_work_that_waits(fake_server, protocol):
    target = Target.of("fake", [request(7)], protocol, priority=1)
    with (
        busy(fake_server) as first,
        ThreadPoolExecutor() as pool,
        Client(fake_server.address) as client,
        grpc.insecure_channel(fake_server.address) as channel,
        Gate() as offline,
    ):
        job = pool.submit(client.identify, "fake", **offline.request(1))
        wait_until_queued(fake_server, 1)
        urgent = channel.unary_unary(target.wire.unary).future(target.requests[0])
        wait_until_queued(fake_server, 2)
        first.open()
        assert target.wire.stages(urgent.result(60), streamed=False)["batch_size"] == 1
        offline.reached()
        offline.open()
        assert marks(job.result()) == [1]


def test_a_busy_model_holds_up_neither_the_loop_nor_another_model(fake_server):
    with busy(fake_server), Client(fake_server.address) as client:
        assert marks(client.identify("other", **request(5))) == [5]


def test_a_long_batch_holds_up_no_call_while_a_thread_is_free(serve_fake):
    server = serve_fake("--threads", 2)
    with busy(server, seconds=1000), Client(server.address) as client:
        assert marks(client.identify("fake", **request(5), timeout=60)) == [5]


def test_a_large_request_is_run_in_parts_and_joined_in_order(fake_server):
    counts = {"hit_counts": [0] * 4, "track_counts": [1] * 4}
    with Client(fake_server.address) as client, Gate() as gate:
        gate.open()
        reply = client.identify("fake", **gate.request(4, 3, 2, 1, seconds=0.3), **counts)
    assert (marks(reply), reply.timing.batch_size) == ([4, 3, 2, 1], 3)


def test_a_stream_keeps_its_order_and_goes_on_after_errors(fake_server):
    requests = [
        request(0, seconds=0.01),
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
