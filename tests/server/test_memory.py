"""One budget holds what is being received, what waits, and replies that nobody reads."""

import asyncio
from types import SimpleNamespace

import grpc
import pytest
from fake_caller import STREAM, Caller, encoded, framed

from ringserve.batch import Limits
from ringserve.bench.protocols import Target
from ringserve.bench.script import memory_mb
from ringserve.client import Client, RingserveError
from ringserve.detectors.meg2.signature import SIGNATURE as MEG2
from ringserve.server.memory import Lease, MemoryBudget
from ringserve.server.services.expansion import expanded_bytes
from ringserve.server.transports.interface import Handler, Method
from ringserve.server.transports.nghttp2.call import Http2Call
from ringserve.server.transports.status import StalledError

from fake_model import GIVES_NAN, busy, eventually, marks, metric, request, wait_until_queued

MIB = 1 << 20


def test_room_is_given_in_order_and_an_empty_share_takes_anything():
    async def run():
        memory, leases = MemoryBudget(40 * MIB), [Lease() for _ in range(4)]
        sizes = 6, 99, 1, 1
        waits = [each.move(memory.arriving, n * MIB) for each, n in zip(leases, sizes, strict=True)]
        assert (waits[0], memory.waiting) == (None, 3)
        leases[0].release()
        assert [wait.done() for wait in waits[1:]] == [True, False, False]
        leases[2].release()
        assert leases[1].move(memory.expanded, 99 * MIB) is None
        assert (waits[2].cancelled(), waits[3].result()) == (True, None)
        for lease in leases:
            lease.release()
        assert (memory.used, memory.waiting) == (0, 0)

    asyncio.run(run())


def test_shared_rows_count_once_an_event_with_their_outputs():
    given = {"hits": [[0, 0, 0]] * 100, "cluster": [[0] * 4] * 7, "cluster_counts": [1] * 7}
    a_hit = 4 * 3 + 4 * len(MEG2.classes) + 8
    assert expanded_bytes(MEG2, given, Limits()) == 100 * a_hit + 7 * 16
    assert expanded_bytes(MEG2, given | {"share_hits": True}, Limits()) == 700 * a_hit + 112


@pytest.mark.parametrize("hits", [100_000, 200_000])
def test_callers_past_the_budget_wait_unread_while_a_small_call_passes(serve_fake, hits):
    server = serve_fake("--threads", 1, "--queue-mib", 16)
    with busy(server) as gate, grpc.insecure_channel(server.address) as channel:
        call = channel.unary_unary("/ringserve.v1.Inference/Identify")
        calls = [call.future(encoded(request(mark, hits=hits))) for mark in range(20)]
        # Each share of 4 MiB holds five messages of 0.8 MB, or two of 1.6 MB.
        queued = 5 if hits == 100_000 else 2
        wait_until_queued(server, queued)
        eventually(lambda: metric(server, "memory_waiting") == 20 - queued)
        calls.append(call.future(encoded(request(20))))
        wait_until_queued(server, queued + 1)
        assert metric(server, "memory_bytes") < 16 * MIB
        gate.open()
        assert all(each.result() for each in calls)
    assert metric(server, "errors_total") == 0


def test_past_the_reserve_a_call_is_told_to_try_again(serve_fake):
    server = serve_fake("--threads", 1, "--queue-mib", 1)
    with busy(server) as gate, Caller(server) as caller:
        streams = [caller.open() for _ in range(6)]
        for stream in streams:
            caller.send(stream, framed(encoded(request(hits=15_000))))
        refused = caller.outcome(streams[-1])
        assert (refused.status, refused.headers[b"ringserve-retry"]) == (8, b"1")
        gate.open()
        assert [caller.outcome(stream).status for stream in streams[:5]] == [0] * 5
    assert metric(server, "dropped_total", cause="memory") == 1


@pytest.mark.parametrize(("tracks", "taken"), [(1, 64), (70_000, 8)])
def test_a_stream_is_read_no_faster_than_its_replies(serve_fake, tracks, taken):
    server, sent = serve_fake(), taken + 12
    with Caller(server, reads=False) as caller:
        caller.send(stream := caller.open(STREAM), sent * framed(encoded(request(*range(tracks)))))
        eventually(lambda: caller.settle() or metric(server, "requests_total") >= taken)
        caller.settle()
        # Replies are a third longer than requests, so it depends on when each was answered.
        assert taken <= metric(server, "requests_total") <= taken + 2 * (tracks > 1)
        caller.h2.set_local_window_size(1 << 30)
        caller.h2.update_settings({4: 1 << 30})
        assert len(caller.outcome(stream).replies) == sent


def test_a_caller_that_stalls_loses_its_room_only_when_others_want_it():
    ended, memory = [], MemoryBudget(64 * MIB)

    class Connection(SimpleNamespace):
        def __getattr__(self, _):
            return lambda *_, **__: 0

    handler = Handler()
    handler.on_abort = ended.append
    connection = Connection(memory=memory, max_message_bytes=64 * MIB, blocked=False)
    call = Http2Call(connection, 1, {b"content-type": b"application/grpc"})
    call.open(Method(lambda _: handler))
    call.receive(framed(bytes(8 * MIB))[:100], ended=False)

    def inspect(*times):
        for now in times:
            call.inspect(now, memory.jammed(now))
        return [type(error) for error in ended]

    async def run():
        assert inspect(0, 99) == []
        granted = Lease().move(memory.arriving, 10 * MIB)
        assert inspect(100, 104) == []
        call.receive(bytes(2 * MIB), ended=False)
        assert inspect(106, 115) == []
        assert (inspect(117), granted.done()) == ([StalledError], True)

    asyncio.run(run())


@pytest.mark.parametrize(("protocol", "hits"), [("ringserve", 400_000), ("triton", 100_000)])
def test_a_waiting_request_holds_its_rows_only_once(serve_fake, protocol, hits):
    server = serve_fake("--threads", 1)
    target = Target.of("fake", [request(hits=hits)], protocol)
    count = 100_000_000 // len(target.requests[0])
    with busy(server), grpc.insecure_channel(server.address) as channel:
        before, calls = memory_mb(server.process.pid), []
        # A few at a time, so that those on their way do not count.
        for sent in range(1, count + 1):
            calls.append(channel.unary_unary(target.wire.unary).future(target.requests[0]))
            if not sent % (count // 10) or sent == count:
                wait_until_queued(server, sent)
        assert 80 < memory_mb(server.process.pid) - before < 150


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("model", "change"),
    [("absent", {}), ("fake", {"tracks": [[1, 2]]}), ("fake", {"tracks": [[0, 0, GIVES_NAN]]})],
    ids=["unknown", "malformed", "failed"],
)
@pytest.mark.parametrize("hits", [100_000, 200_000])
def test_a_failed_request_is_freed_at_once(fake_server, model, change, stream, hits):
    failing = request(hits=hits) | change

    def memory_after(count):
        for _ in range(count):
            if stream:
                (error,) = client.identify_stream(model, [failing])
                assert isinstance(error, RingserveError)
            else:
                with pytest.raises(RingserveError):
                    client.identify(model, **failing)
        return memory_mb(fake_server.process.pid)

    with Client(fake_server.address) as client:
        before = memory_after(5)
        assert memory_after(30) - before < 15


def test_cancelled_requests_are_freed_at_once(serve_fake):
    server = serve_fake("--threads", 1)

    def memory_after(rounds):
        for _ in range(rounds):
            streams = [caller.open(), caller.open(), caller.open(STREAM)]
            for stream, hits in zip(streams, (100_000, 200_000, 100_000), strict=True):
                caller.send(stream, framed(encoded(request(hits=hits))), end=False)
            eventually(lambda: caller.settle() or not caller.h2.queued_body_size())
            for stream in streams:
                caller.h2.reset_stream(stream)
            caller.settle()
        return memory_mb(server.process.pid)

    with busy(server) as gate, Caller(server) as caller:
        before = memory_after(5)
        assert memory_after(15) - before < 15
        gate.open()
        assert marks(caller.call(framed(encoded(request(7)))).replies[0]) == [7]
