"""The same calls go to both transports, so grpcio's server is the judge of ours."""

import asyncio
import gzip
import random
import socket
import time
import zlib
from contextlib import suppress
from statistics import median

import grpc
import ngh2
import pytest
from fake_caller import STREAM, UNARY, Caller, encoded, framed
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from ringserve.client import Client
from ringserve.client.methods import IDENTIFY
from ringserve.server.launch import ServerProcess
from ringserve.server.memory import MemoryBudget
from ringserve.server.settings import Settings
from ringserve.server.transports.interface import Handler, Method
from ringserve.server.transports.nghttp2.connection import HANDSHAKE_S, Connection
from ringserve.server.transports.nghttp2.listener import Listener
from ringserve.server.transports.security import Credentials

from fake_model import (
    ENVIRONMENT,
    Gate,
    busy,
    eventually,
    marks,
    metric,
    request,
    wait_until_queued,
    write_fake,
)

TRANSPORTS = ["nghttp2", "grpcio"]
GZIP, DEFLATE = grpc.Compression.Gzip, grpc.Compression.Deflate
OK, EXHAUSTED, UNIMPLEMENTED, INTERNAL, UNAVAILABLE = 0, 8, 12, 13, 14


@pytest.fixture(scope="module", params=TRANSPORTS)
def either(request, tmp_path_factory):
    write_fake(models := tmp_path_factory.mktemp("models"))
    options = "--models", models, "--threads", 1, "--max-request-mib", 3
    with ServerProcess(*options, "--transport", request.param, environment=ENVIRONMENT) as server:
        yield server


@pytest.fixture
def channel(either):
    with grpc.insecure_channel(either.address, [("grpc.max_receive_message_length", -1)]) as made:
        yield made


@pytest.mark.parametrize("compression", [None, GZIP, DEFLATE])
@pytest.mark.parametrize("hits", [0, 10_000, 100_000, 300_000])
def test_messages_of_any_size_and_compression_are_answered(channel, hits, compression):
    messages = [encoded(request(mark, hits=hits)) for mark in range(4)]
    replies = [channel.unary_unary(UNARY)(messages[0], compression=compression)]
    replies += channel.stream_stream(STREAM)(iter(messages[1:]), compression=compression)
    found = [IDENTIFY.decode(reply).probabilities.tolist() for reply in replies]
    assert found == [[[mark, hits]] for mark in range(4)]


def test_a_large_reply_and_a_long_stream_arrive_whole_and_leave_no_memory(either):
    with Client(either.address) as client:
        assert marks(client.identify("fake", **request(*range(200_000)))) == list(range(200_000))
        replies = client.identify_stream("fake", (request(i, hits=900) for i in range(400)))
        assert [marks(reply) for reply in replies] == [[i] for i in range(400)]
    eventually(lambda: metric(either, "memory_bytes") == 0)


@pytest.mark.parametrize(
    ("path", "message", "compression", "code", "details"),
    [
        (UNARY, b"\xff\xff", None, "INVALID_ARGUMENT", "not a valid IdentifyRequest"),
        (UNARY, encoded(request(), "é 100%"), None, "NOT_FOUND", r"'\xe9 100%'"),
        ("/ringserve.v1.Inference/Train", b"", None, "UNIMPLEMENTED", "it has ListModels"),
        ("/other.Service/Call", b"", None, "UNIMPLEMENTED", "does not have this service"),
        (UNARY, bytes(5 << 20), None, "RESOURCE_EXHAUSTED", ""),
        (UNARY, bytes(5 << 20), GZIP, "RESOURCE_EXHAUSTED", ""),
    ],
    ids=["garbage", "model", "method", "service", "oversized", "bomb"],
)
def test_a_faulty_call_gets_its_status_and_is_counted(
    either, channel, path, message, compression, code, details
):
    before = metric(either, "errors_total")
    with pytest.raises(grpc.RpcError) as caught:
        channel.unary_unary(path)(message, compression=compression)
    assert caught.value.code().name == code
    assert details in caught.value.details()
    eventually(lambda: metric(either, "errors_total") == before + 1)


def test_health_and_reflection(channel):
    health = health_pb2_grpc.HealthStub(channel)
    ask = health_pb2.HealthCheckRequest
    assert health.Check(ask(service="ringserve.v1.Inference")).status == 1
    assert next(health.Watch(ask(service="absent"))).status == 3
    with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
        health.Check(ask(service="absent"))
    described = ProtoReflectionDescriptorDatabase(channel)
    assert "ringserve.v1.Inference" in described.get_services()
    assert described.FindFileContainingSymbol("ringserve.v1.Inference").package == "ringserve.v1"


@pytest.mark.parametrize("path", [UNARY, STREAM])
def test_cancelled_work_is_dropped_and_its_neighbours_are_answered(either, channel, path):
    before = metric(either, "dropped_total", cause="caller_left")
    with busy(either) as gate:
        send = channel.stream_unary(path).future
        calls = [send(iter([encoded(request(mark))])) for mark in range(6)]
        wait_until_queued(either, 6)
        for call in calls[::2]:
            call.cancel()
        wait_until_queued(either, 3)
        gate.open()
        replies = [IDENTIFY.decode(call.result()) for call in calls[1::2]]
    assert [marks(reply) for reply in replies] == [[1], [3], [5]]
    assert replies[0].timing.batch_size == 3
    assert metric(either, "dropped_total", cause="caller_left") == before + 3


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_stop_answers_what_was_accepted_and_ends_open_streams(serve_fake, transport):
    server = serve_fake("--transport", transport)
    with Gate() as gate, Caller(server) as caller:
        caller.send(unary := caller.open(), framed(encoded(gate.request(1))))
        gate.reached()
        caller.send(stream := caller.open(STREAM), framed(encoded(request(2))), end=False)
        caller.send(watch := caller.open("/grpc.health.v1.Health/Watch"), framed(b""))
        wait_until_queued(server, 1)
        caller.until(lambda: caller.outcomes[watch].body)
        server.process.terminate()
        caller.until(lambda: watch in caller.goaways)
        gate.open()
        outcomes = [caller.outcome(each) for each in (unary, stream, watch)]
    assert [each.status for each in outcomes] == [OK, UNAVAILABLE, OK]
    assert [marks(each.replies[0]) for each in outcomes[:2]] == [[1], [2]]
    assert outcomes[2].body == framed(b"\x08\x01") + framed(b"\x08\x02")
    assert server.process.wait(60) == 0


async def unwatched(settings, route=None):
    """A listener, a connection that ages only when the test inspects it, and its peer's socket."""
    listener = Listener(settings, route, MemoryBudget(1 << 20), Credentials(settings))
    ours, theirs = socket.socketpair()
    _, connection = await asyncio.get_running_loop().connect_accepted_socket(
        lambda: Connection(listener, "peer"), ours
    )
    return listener, connection, theirs


def test_an_old_connection_is_retired_and_loses_no_call():
    async def run():
        held = asyncio.Queue()
        hold = Method(lambda call: held.put_nowait(call) or Handler())
        _, connection, theirs = await unwatched(Settings(max_connection_age=1e4), lambda _: hold)
        with await asyncio.to_thread(Caller, theirs) as caller:
            caller.send(stream := caller.open(), framed(b""))
            call = await held.get()
            connection.inspect(time.monotonic() + 0.8e4, [])
            await asyncio.to_thread(caller.settle)
            assert caller.goaways == []
            connection.inspect(time.monotonic() + 1.2e4, [])
            await asyncio.to_thread(caller.until, lambda: stream in caller.goaways)
            call.answer(b"held")
            outcome = await asyncio.to_thread(caller.outcome, stream)
            assert (outcome.status, outcome.body) == (OK, framed(b"held"))
            assert await asyncio.to_thread(theirs.recv, 1) == b""
        connection.abort()

    asyncio.run(run())


def test_calls_that_came_together_share_batches_and_none_is_lost(fake_server):
    with Caller(fake_server) as caller:
        streams = [caller.open() for _ in range(1500)]
        for mark, stream in enumerate(streams):
            caller.h2.send_data(stream, framed(encoded(request(mark))), end_stream=True)
        replies = [caller.outcome(stream).replies[0] for stream in streams]
    assert [marks(reply) for reply in replies] == [[i] for i in range(1500)]
    assert median(reply.timing.batch_requests for reply in replies) >= 2


@pytest.mark.parametrize(
    ("data", "headers", "status"),
    [
        (b"", {}, INTERNAL),
        (framed(b"abc")[:-1], {}, INTERNAL),
        (framed(b"abc", 2), {}, INTERNAL),
        (framed(b"abc", 1), {}, INTERNAL),
        (framed(b"abc", 1), {"grpc_encoding": "gzip"}, INTERNAL),
        (framed(gzip.compress(b"abc")[:-3], 1), {"grpc_encoding": "gzip"}, INTERNAL),
        (framed(b"abc", 1), {"grpc_encoding": "snappy"}, UNIMPLEMENTED),
        (b"\0\xff\xff\xff\xff", {}, EXHAUSTED),
        (framed(b""), {"grpc_timeout": "-1S"}, INTERNAL),
        (framed(b""), {"content_type": "text/plain"}, INTERNAL),
    ],
)
def test_a_call_that_breaks_grpcs_rules_harms_no_other(fake_server, data, headers, status):
    before = metric(fake_server, "errors_total", model="")
    with Caller(fake_server) as caller:
        assert caller.call(data, **headers).status == status
        assert marks(caller.call(framed(encoded(request(7)))).replies[0]) == [7]
    assert metric(fake_server, "errors_total", model="") == before + 1


def test_a_message_that_never_comes_ends_at_its_deadline(fake_server):
    with Caller(fake_server) as caller:
        caller.send(stream := caller.open(grpc_timeout="1n"), framed(bytes(99))[:50], end=False)
        assert caller.outcome(stream).status == 4
        caller.until(lambda: caller.outcomes[stream].closed)


def test_a_plain_http_request_is_no_success(fake_server):
    with Caller(fake_server) as caller:
        assert caller.call(b"", "/", content_type="text/html").headers[b":status"] == b"415"


def test_a_peer_that_never_greets_is_dropped():
    async def run():
        listener, connection, theirs = await unwatched(Settings())
        with theirs:
            connection.inspect(time.monotonic() + HANDSHAKE_S + 1, [])
            await asyncio.sleep(0)
        return listener.connections, listener.dropped_connections

    assert asyncio.run(run()) == (0, {"handshake": 1})


@pytest.mark.parametrize(("resets", "dropped"), [(9, {}), (11, {"protocol": 1})])
def test_a_peer_may_cancel_only_so_many_calls(monkeypatch, resets, dropped):
    def cancel(caller):
        for _ in range(resets):
            caller.send(stream := caller.open(), b"", end=False)
            caller.h2.reset_stream(stream)
        with suppress(AssertionError, OSError, ngh2.NGH2Error):
            caller.settle()
            caller.settle()

    async def run():
        listener, connection, theirs = await unwatched(Settings(), lambda _: ignore)
        with await asyncio.to_thread(Caller, theirs) as caller:
            await asyncio.to_thread(cancel, caller)
        connection.abort()
        return listener.dropped_connections

    ignore = Method(lambda _: Handler())
    monkeypatch.setattr("ringserve.server.transports.nghttp2.session._RESETS", (10, 0))
    assert asyncio.run(run()) == dropped


def test_headers_past_the_limit_close_only_their_own_connection(fake_server):
    before, message = metric(fake_server, "connections_dropped_total"), framed(encoded(request(7)))
    with Caller(fake_server) as caller, Caller(fake_server) as other:
        assert caller.call(message, note="n" * 60_000).status == OK
        with pytest.raises((AssertionError, OSError)):
            # A repeated field takes one byte on the wire, and all its length in the server.
            caller.h2.send_request(caller.fields(UNARY) + [(b"note", b"n" * 1000)] * 70)
            caller.until(lambda: False)
        assert marks(other.call(message).replies[0]) == [7]
    assert metric(fake_server, "connections_dropped_total") == before + 1


def test_pings_are_answered_however_often_they_come(fake_server):
    with Caller(fake_server) as caller:
        for _ in range(200):
            caller.settle()
        assert caller.goaways == []


def test_a_peer_that_speaks_no_http2_is_dropped_and_counted(fake_server):
    before = metric(fake_server, "connections_dropped_total", cause="protocol")
    with socket.create_connection(("127.0.0.1", fake_server.port)) as peer:
        peer.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        eventually(
            lambda: metric(fake_server, "connections_dropped_total", cause="protocol") == before + 1
        )


def test_messages_may_be_split_at_any_byte(fake_server):
    first, second = encoded(request(1, hits=2)), encoded(request(2))
    data = framed(first) + framed(zlib.compress(second), 1)
    with Caller(fake_server) as caller:
        for cut in range(len(data) + 1):
            caller.send(stream := caller.open(STREAM, grpc_encoding="deflate"), data[:cut], False)
            caller.send(stream, data[cut:])
            outcome = caller.outcome(stream)
            assert (outcome.status, list(map(marks, outcome.replies))) == (OK, [[1], [2]])


def test_fuzzed_framing_always_ends_the_call_and_frees_its_memory(serve_fake):
    server, rng = serve_fake("--max-request-mib", 1), random.Random(0)

    def message():
        # For a model that is not served, since the fake would obey a changed byte.
        plain = encoded(request(hits=rng.choice([0, 3, 3, 20_000, 140_000])), "absent")
        return framed(gzip.compress(plain, 1), 1) if rng.random() < 0.3 else framed(plain)

    with Caller(server) as caller:
        for _ in range(300):
            data = bytearray(b"".join(message() for _ in range(rng.randrange(4))))
            for _ in range(rng.choice([0, 0, 1, 3]) if data else 0):
                data[rng.randrange(min(len(data), rng.choice([5, 40, 1 << 30])))] = rng.randrange(
                    256
                )
            end = rng.choice([len(data), len(data), rng.randint(0, len(data))])
            cuts = sorted(rng.randint(0, min(end, rng.choice([9, end]))) for _ in range(4))
            stream = caller.open(rng.choice([UNARY, STREAM]), grpc_encoding="gzip")
            for first, last in zip([0, *cuts], [*cuts, end], strict=True):
                caller.send(stream, bytes(data[first:last]), end=False)
            if rng.random() < 0.2:
                caller.h2.reset_stream(stream)
            else:
                caller.send(stream, b"")
                assert caller.outcome(stream).status is not None
        assert marks(caller.call(framed(encoded(request(7)))).replies[0]) == [7]
    eventually(lambda: metric(server, "memory_bytes") == 0)
    assert [line for line in server.log if line.get("level") not in ("info", "warning")] == []
