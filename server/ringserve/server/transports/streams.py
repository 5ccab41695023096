"""Bidirectional streams: requests overlap, replies keep their order, and nothing piles up."""

import asyncio
from collections import deque

import grpc

from ringserve.batch import UnavailableError
from ringserve.server.transports.calls import Calls, Codec, Context, Handler, deadline_of, refuse

# With this much unanswered or unsent, a stream is no longer read, and gRPC slows its sender down.
WINDOW_REQUESTS = 64
WINDOW_BYTES = 8 << 20


class Streams:
    """Every open stream, so that a shutdown can end them once their accepted work is answered."""

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._readers: set[asyncio.Task[None]] = set()
        self._closing = False

    def handler(self, codec: Codec) -> Handler:
        async def handle(_: object, context: Context) -> None:
            await self._serve(_Stream(self._calls, codec, context), context)

        return grpc.stream_stream_rpc_method_handler(handle)

    def close(self) -> None:
        """Take no more requests on any stream."""
        self._closing = True
        for reader in self._readers:
            reader.cancel()

    async def _serve(self, stream: "_Stream", context: Context) -> None:
        reader = asyncio.create_task(stream.read())
        reader.add_done_callback(stream.end_of_requests)
        reader.add_done_callback(self._readers.discard)
        self._readers.add(reader)
        if self._closing:
            reader.cancel()
        try:
            await asyncio.shield(stream.write())
            if reader.cancelled():
                refuse(context, UnavailableError("the server is shutting down; open a new stream"))
        finally:
            stream.abandon()


class _Stream:
    """When its caller leaves, the read and write under way are left to end by themselves.

    grpc.aio never frees one that is cancelled, nor the message in it. No other may begin after
    `abandon`, as the call is then gone.
    """

    def __init__(self, calls: Calls, codec: Codec, context: Context) -> None:
        self._calls, self._codec, self._context = calls, codec, context
        self._pending: deque[tuple[asyncio.Task[bytes], int]] = deque()
        self._deadline = deadline_of(context)
        self._nbytes = 0
        self._ended = self._abandoned = False
        self._has_work, self._has_room = asyncio.Event(), asyncio.Event()

    async def read(self) -> None:
        while not self._abandoned:
            data = await self._context.read()
            if self._abandoned or not isinstance(data, bytes):
                return
            reply = self._calls.answer(self._codec, data, self._deadline, on_stream=True)
            self._pending.append((asyncio.create_task(reply), len(data)))
            self._nbytes += len(data)
            del data, reply
            self._has_work.set()
            while self._is_full() and not self._abandoned:
                self._has_room.clear()
                await self._has_room.wait()

    def _is_full(self) -> bool:
        return len(self._pending) >= WINDOW_REQUESTS or self._nbytes >= WINDOW_BYTES

    def end_of_requests(self, reader: asyncio.Task[None]) -> None:
        if not reader.cancelled():
            reader.exception()  # Raised only by a call that has ended, and not worth a log line.
        self._ended = True
        self._has_work.set()

    async def write(self) -> None:
        while self._pending or not self._ended:
            if not self._pending:
                self._has_work.clear()
                await self._has_work.wait()
                continue
            reply, nbytes = self._pending[0]
            data = await reply
            if self._abandoned:
                return
            try:
                await self._context.write(data)
            except grpc.aio.InternalError:
                return  # The caller has gone.
            self._pending.popleft()
            self._nbytes -= nbytes
            self._has_room.set()

    def abandon(self) -> None:
        self._abandoned = True
        self._has_room.set()
        for reply, _ in self._pending:
            reply.cancel()
