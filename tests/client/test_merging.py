import asyncio

import numpy as np
import pytest

from ringserve.client import (
    AsyncClient,
    DeadlineExceededError,
    InternalError,
    InvalidArgumentError,
    NotFoundError,
)

from fake_model import RAISES, Gate, busy, eventually, marks, metric, request


@pytest.fixture
def with_client(fake_server):
    def run(scenario, **options):
        async def connected():
            async with AsyncClient(fake_server.address, **options) as client:
                return await scenario(client)

        return asyncio.run(connected())

    return run


def gathered(requests):
    def scenario(client):
        calls = (client.identify(**{"model": "other"} | each) for each in requests)
        return asyncio.gather(*calls, return_exceptions=True)

    return scenario


@pytest.mark.parametrize(("merge", "messages"), [(True, 1), (False, 20)])
def test_concurrent_calls_share_a_message_and_keep_their_rows(
    with_client, fake_server, merge, messages
):
    sent = [list(range(10 * i, 10 * i + 1 + i % 3)) for i in range(20)]
    before = metric(fake_server, "requests_total")
    requests = [request(*each, hits=i) for i, each in enumerate(sent)]
    replies = with_client(gathered(requests), merge=merge)
    assert [marks(reply) for reply in replies] == sent
    assert [reply.probabilities[0, 1] for reply in replies] == list(range(20))
    assert metric(fake_server, "requests_total") == before + messages


def test_each_call_keeps_its_own_error_with_its_own_row_numbers(with_client):
    requests = [request(i, hits=4) for i in range(10)]
    requests[2]["hits"][1, 0] = np.inf
    requests[5] = request(fault=RAISES)
    requests[7] |= {"model": "absent"}
    requests[8] |= {"hits": np.zeros((2, 3))}
    replies = with_client(gathered(requests))
    errors = {i: type(r) for i, r in enumerate(replies) if isinstance(r, Exception)}
    assert errors == {
        2: InvalidArgumentError,
        5: InternalError,
        7: NotFoundError,
        8: InvalidArgumentError,
    }
    assert "hits row 1 " in str(replies[2])
    assert all(marks(replies[i]) == [i] for i in range(10) if i not in errors)


def test_each_call_keeps_its_own_deadline(with_client):
    async def scenario(client):
        with Gate() as gate:
            requests = [
                gate.request(0),
                request(1) | {"timeout": 0.05},
                request(2) | {"timeout": 99},
            ]
            slow, hasty, patient = (
                asyncio.create_task(client.identify("other", **each)) for each in requests
            )
            with pytest.raises(DeadlineExceededError):
                await hasty
        return await slow, await patient

    assert list(map(marks, with_client(scenario))) == [[0], [2]]


@pytest.mark.parametrize("cancelled", [1, 3])
def test_a_message_is_cancelled_only_when_all_its_callers_have_left(
    with_client, fake_server, cancelled
):
    def cancellations():
        return metric(fake_server, "errors_total", code="CANCELLED") - before

    async def scenario(client):
        with Gate() as gate:
            calls = [
                asyncio.create_task(client.identify("other", **gate.request(i))) for i in range(3)
            ]
            await asyncio.to_thread(gate.reached)
            for call in calls[:cancelled]:
                call.cancel()
            await asyncio.to_thread(eventually, lambda: cancellations() == (cancelled == 3))
        return await asyncio.gather(*calls[cancelled:])

    before = metric(fake_server, "errors_total", code="CANCELLED")
    assert [marks(reply) for reply in with_client(scenario)] == [[0], [1], [2]][cancelled:]
    assert cancellations() == (cancelled == 3)


def test_a_message_refused_for_the_queue_is_not_sent_again_in_parts(with_client, fake_server):
    before = metric(fake_server, "errors_total")
    with busy(fake_server, "other", seconds=1000):
        replies = with_client(gathered([request(i) | {"timeout": 30} for i in range(20)]))
    assert {type(reply) for reply in replies} == {DeadlineExceededError}
    assert metric(fake_server, "errors_total") == before + 1


def test_a_call_is_not_refused_for_the_size_of_its_neighbour(with_client, fake_server):
    async def scenario(client):
        with busy(fake_server, "other"):
            huge, small = (
                asyncio.create_task(client.identify("other", **each, timeout=60))
                for each in (request(0, seconds=10_000), request(1))
            )
            with pytest.raises(DeadlineExceededError) as refusal:
                await huge
        return refusal.value, await small

    refusal, small = with_client(scenario)
    assert refusal.too_large
    assert marks(small) == [1]
