"""grpc.aio never frees a cancelled read. Over a socket that race is too rare for a short test."""

import asyncio

import grpc
import pytest

from ringserve.server.protocols.triton_infer import TritonCodec
from ringserve.server.settings import Settings
from ringserve.server.transports.calls import Calls
from ringserve.server.transports.streams import Streams


class Waiting:
    """The context of a call whose message has yet to come."""

    def __init__(self):
        self.begun, self.message = asyncio.Event(), asyncio.Future()

    def time_remaining(self):
        return None

    async def read(self):
        self.begun.set()
        return await self.message


@pytest.mark.parametrize("stream", [False, True])
def test_a_read_is_left_to_end_when_its_caller_leaves(stream):
    calls, codec = Calls(None, Settings()), TritonCodec()
    handle = (
        Streams(calls).handler(codec).stream_stream if stream else calls.unary(codec).stream_unary
    )

    async def run():
        context = Waiting()
        call = asyncio.create_task(handle(None, context))
        await context.begun.wait()
        call.cancel()
        await asyncio.wait([call])
        assert call.cancelled()
        assert not context.message.cancelled()
        context.message.set_result(grpc.aio.EOF)
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    asyncio.run(run())
