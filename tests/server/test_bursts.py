"""Calls that wait in gRPC, are refused before they are read, or are large."""

import asyncio
import math
import signal
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import grpc
import pytest

from ringserve.batch import UNLIMITED, DeadlineExceededError
from ringserve.bench.protocols import Target
from ringserve.bench.script import memory_mb
from ringserve.client import (
    AsyncClient,
    Client,
    NotFoundError,
    ResourceExhaustedError,
    RingserveError,
)
from ringserve.client.methods import IDENTIFY
from ringserve.runtime import load
from ringserve.server.gathering import Arrivals
from ringserve.server.model import Model
from ringserve.server.settings import Settings
from ringserve.server.transports.turnstile import Turnstile

from fake_model import behind_a_busy_model, eventually, marks, metric, request

PATH = "/ringserve.v1.Inference/Identify"


def burst(server, count, **options):
    """The outcomes of cheap calls that were all sent while the server stood still."""

    async def run():
        async with AsyncClient(server.address, merge=False, **options) as client:
            await client.models()
            server.process.send_signal(signal.SIGSTOP)
            try:
                calls = (client.identify("fake", **request(i)) for i in range(count))
                outcomes = asyncio.gather(*calls, return_exceptions=True)
                await asyncio.sleep(0.3)
            finally:
                server.process.send_signal(signal.SIGCONT)
            return await outcomes

    return asyncio.run(run())


def test_a_burst_of_cheap_calls_shares_batches_and_loses_none(fake_server):
    replies = burst(fake_server, 1500, retries=0)
    assert [marks(reply) for reply in replies] == [[i] for i in range(1500)]
    assert median(reply.timing.batch_requests for reply in replies) >= 4


def test_calls_past_the_pending_limit_are_dropped_and_can_be_retried(serve_fake):
    server = serve_fake("--pending-calls", 8)
    dropped = [each for each in burst(server, 100, retries=0) if isinstance(each, RingserveError)]
    assert dropped
    assert {error.code for error in dropped} == {"UNAVAILABLE"}
    assert [marks(reply) for reply in burst(server, 30)] == [[i] for i in range(30)]


def test_a_message_that_never_comes_holds_up_no_other(fake_server):
    async def run():
        async with grpc.aio.insecure_channel(fake_server.address) as channel:
            whole, silent = channel.unary_unary(PATH), channel.stream_unary(PATH)
            for mark in range(30):
                call = whole(IDENTIFY.encode("fake", None, request(mark)), timeout=30)
                stalled = silent()
                assert marks(IDENTIFY.decode(await call)) == [mark]
                stalled.cancel()

    asyncio.run(run())


def while_busy(server, scenario):
    """As `behind_a_busy_model`, with a bare channel in place of the client."""

    async def on_a_channel(_):
        async with grpc.aio.insecure_channel(server.address) as channel:
            await channel.channel_ready()
            return await scenario(channel)

    return behind_a_busy_model(server, on_a_channel, seconds=0.9)


@pytest.mark.parametrize("header", ["fake", "fake/1"])
def test_a_late_call_that_names_its_model_is_refused_unread(fake_server, header):
    async def scenario(channel):
        call = channel.stream_unary(PATH)(timeout=0.5, metadata=[("ringserve-model", header)])
        return await call.code(), await call.details()

    def refusals():
        return metric(fake_server, "errors_total", model="fake", code="DEADLINE_EXCEEDED")

    before = refusals()
    code, details = while_busy(fake_server, scenario)
    assert code is grpc.StatusCode.DEADLINE_EXCEEDED
    assert details.startswith("refused: this would wait")
    eventually(lambda: refusals() == before + 1)


@pytest.mark.parametrize("header", ["other", "absent", "fake/9", "fake/x", "/"])
def test_a_wrong_header_does_not_get_a_call_past_the_check(fake_server, header):
    async def scenario(channel):
        message = IDENTIFY.encode("fake", None, request(1))
        call = channel.unary_unary(PATH)(
            message, timeout=0.5, metadata=[("ringserve-model", header)]
        )
        return await call.details()

    assert while_busy(fake_server, scenario).startswith("refused: this would wait")


@pytest.mark.parametrize("model", ["é", "a\r\nb: c", "fake/1", "é" * 20_000], ids=range(4))
def test_any_name_can_go_in_the_header(fake_server, model):
    with Client(fake_server.address) as client, pytest.raises(NotFoundError):
        client.identify(model, **request(), timeout=30)


def test_both_clients_name_the_model_of_a_call_with_a_deadline():
    seen = []

    def record(_, context):
        seen.append(dict(context.invocation_metadata()).get("ringserve-model"))
        context.abort(grpc.StatusCode.NOT_FOUND, "only a recorder")

    methods = {"Identify": grpc.unary_unary_rpc_method_handler(record)}
    handler = grpc.method_handlers_generic_handler("ringserve.v1.Inference", methods)
    recorder = grpc.server(ThreadPoolExecutor(1), [handler])
    address = f"127.0.0.1:{recorder.add_insecure_port('127.0.0.1:0')}"
    recorder.start()

    async def awaited(options):
        async with AsyncClient(address) as client:
            await client.identify("rich1", **request(), **options)

    for options in ({}, {"timeout": 30}, {"timeout": 30, "version": 2}):
        with Client(address) as client, pytest.raises(NotFoundError):
            client.identify("rich1", **request(), **options)
        with pytest.raises(NotFoundError):
            asyncio.run(awaited(options))
    recorder.stop(0)
    assert seen == [None, None, "rich1", "rich1", "rich1/2", "rich1/2"]


def test_a_large_call_that_is_refused_unread_still_gets_the_reason(fake_server):
    def call():
        with Client(fake_server.address) as client, pytest.raises(RingserveError) as caught:
            client.identify("fake", **request(hits=1_000_000), timeout=0.6)
        return str(caught.value)

    assert while_busy(fake_server, lambda _: asyncio.to_thread(call)).startswith("refused")


@pytest.mark.parametrize("protocol", ["ringserve", "triton"])
@pytest.mark.parametrize("hits", [100_000, 400_000])
def test_a_waiting_request_holds_its_rows_only_once(serve_fake, protocol, hits):
    server = serve_fake("--threads", 1)
    target = Target.of("fake", [request(hits=hits)], protocol)
    count = 100_000_000 // len(target.requests[0])

    async def growth_mb():
        async with grpc.aio.insecure_channel(server.address) as channel:
            calls = [channel.unary_unary(PATH)(IDENTIFY.encode("fake", None, request(seconds=60)))]
            await asyncio.sleep(0.2)
            before = memory_mb(server.process.pid)
            # One by one, so that gRPC's own buffers do not count.
            for sent in range(1, count + 1):
                calls.append(channel.unary_unary(target.wire.unary)(target.requests[0]))
                while metric(server, "queue_depth") < sent:
                    await asyncio.sleep(0.001)
            return memory_mb(server.process.pid) - before

    try:
        assert 80 < asyncio.run(asyncio.wait_for(growth_mb(), 50)) < 150
    finally:
        server.process.kill()


def test_large_messages_wait_to_be_unpacked_only_up_to_a_limit():
    async def run():
        turnstile, inside = Turnstile(10), []

        async def unpack(nbytes):
            async with turnstile.turn(nbytes):
                inside.append(nbytes)
                await asyncio.sleep(0)
                return [inside.pop(), *inside]

        together = await asyncio.gather(*map(unpack, (6, 5, 4)), return_exceptions=True)
        return *together, await unpack(99)

    first, refused, fitting, alone = asyncio.run(run())
    assert (first, fitting, alone) == ([6], [4], [99])
    assert isinstance(refused, ResourceExhaustedError)


def test_a_rush_counts_as_waiting_for_only_as_long_as_it_lasts(fake_models):
    pipeline = load(fake_models)
    lane, batch = Model(pipeline, Settings()).lane, pipeline.admit(request(7), UNLIMITED)

    class Rush(Arrivals):
        under_way, over = True, asyncio.Event()

        async def pause(self):
            await self.over.wait()

    async def run():
        rush = Rush()
        held = asyncio.create_task(lane.submit(batch, math.inf, rush))
        await asyncio.sleep(0.1)
        with pytest.raises(DeadlineExceededError, match="would wait"):
            lane.screen(0.05, rush)
        rush.over.set()
        answer = await held
        lane.screen(0.001, rush)
        return answer.outputs["probabilities"][0, 0]

    assert asyncio.run(run()) == 7
