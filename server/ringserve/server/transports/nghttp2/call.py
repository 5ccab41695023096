"""One call on one HTTP/2 stream. Flow control holds its caller back until there is room."""

import asyncio
import math
from collections.abc import Mapping
from time import monotonic
from typing import TYPE_CHECKING

from ringserve.batch import DeadlineExceededError, RingserveError
from ringserve.server.memory import Lease, Share
from ringserve.server.protocols.parsing import LARGE_BYTES
from ringserve.server.transports.interface import Call, Handler, Message, Method, kept
from ringserve.server.transports.nghttp2 import framing
from ringserve.server.transports.nghttp2.session import ENHANCE_YOUR_CALM, NO_ERROR
from ringserve.server.transports.status import MalformedError, NoRoomError, StalledError

if TYPE_CHECKING:
    from ringserve.server.transports.nghttp2.connection import Connection

FIRST_WINDOW = 128 << 10
"""What any call may send unasked. It holds a busy RICH1 event, which so needs no round trip."""
_STREAM_WINDOW = 1 << 20
# A caller that moves less than this in that time loses its memory, if others are waiting for it.
_STALL_BYTES, _STALL_S = 1 << 20, 10.0
_NOBODY = Handler()


class Http2Call(Call):
    def __init__(
        self, connection: "Connection", stream: int, metadata: Mapping[bytes, bytes]
    ) -> None:
        super().__init__(metadata, math.inf, connection.peer, connection.memory)
        self._connection, self._stream = connection, stream
        self._reader = framing.MessageReader()
        self._handler = _NOBODY
        self._streaming = self._responded = self._finished = self._caller_ended = False
        self._reading = True
        self._lease: Lease | None = None
        """That of the message which is being received."""
        self._waiting: asyncio.Future[None] | None = None
        self._received = self._acknowledged = self._unbidden = self._sent = 0
        self._quiet_until = 0
        """Until this much has been received, there is nothing to do but to keep it."""
        self._reply_ends: list[int] = []
        self._progress: tuple[int, float] | None = None
        self._lingered = False

    def open(self, method: Method) -> None:
        self._streaming = method.streaming
        is_grpc = self.metadata.get(b"content-type", b"").startswith(framing.CONTENT_TYPE)
        if not is_grpc:
            # Any status but 200 keeps a plain HTTP client from taking this for a success.
            self._connection.send(self._stream, [(b":status", b"415")])
            self._responded = True
        self._handler = method.open(self)
        if not is_grpc:
            return self.abort(MalformedError("this port speaks only gRPC"))
        if timeout := self.metadata.get(b"grpc-timeout"):
            try:
                self.deadline = monotonic() + framing.timeout_seconds(timeout)
            except MalformedError as error:
                return self.abort(error)
        if self._streaming and self._reading:
            self._connection.widen(self._stream, _STREAM_WINDOW)

    def receive(self, data: bytes, ended: bool) -> None:
        first, self._caller_ended = not self._received, ended
        self._received += len(data)
        if not self._reading:
            return self._acknowledge(self._received)
        usual = first and ended and not (self._streaming or self.memory.exhausted)
        if usual and (message := framing.only_message(data)) is not None:
            self._reading = False
            self._leases.append(lease := Lease(self.memory.small, len(message)))
            return self._handler.on_message(message, lease)
        self._reader.buffer += data
        if ended or self._received >= self._quiet_until:
            self.read_on()

    def read_on(self) -> None:
        try:
            while self._reading and not self._waiting:
                if not self._lease:
                    size = self._reader.next_size()
                    if size is None or (self._streaming and self._is_full()):
                        break
                    self._claim(size)
                elif (message := self._reader.take()) is None:
                    break
                else:
                    self._unpack(message, self._lease)
            if self._reading and (self._caller_ended or self._received >= self._quiet_until):
                self._await_more()
        except RingserveError as error:
            self.abort(error)

    def stop_reading(self) -> None:
        self._reading = False
        self._reader.buffer.clear()
        if self._waiting:
            self._waiting.cancel()
        if self._lease:
            self._leases.pop().release()
        self.memory.unbidden -= self._unbidden
        self._lease, self._waiting, self._unbidden = None, None, 0

    def send(self, message: bytes) -> None:
        if self._finished:
            return
        connection, prefix = self._connection, framing.prefix(message)
        headers, self._responded = () if self._responded else framing.RESPONSE_HEADERS, True
        if len(message) > LARGE_BYTES:
            connection.send(self._stream, headers, prefix)
            connection.send(self._stream, body=message)
        else:
            connection.send(self._stream, headers, prefix + message)
        self._sent += len(prefix) + len(message)
        self._reply_ends.append(self._sent)
        if self._streaming:
            connection.sending.add(self)

    def answer(self, message: bytes) -> None:
        if len(message) > LARGE_BYTES:
            return super().answer(message)
        self._finished, framed = True, framing.prefix(message) + message
        self._connection.send(self._stream, framing.RESPONSE_HEADERS, framed, framing.OK_TRAILERS)

    def finish(self, error: RingserveError | None = None) -> None:
        if self._finished:
            return
        self._finished = True
        if self._reading:
            self.stop_reading()
        trailers = framing.trailers(error) if error else framing.OK_TRAILERS
        if self._responded:
            self._connection.send(self._stream, trailers=trailers)
        else:
            self._connection.send(self._stream, framing.RESPONSE_HEADERS + trailers, end=True)
        if error:
            self._release(keep=len(self._reply_ends))

    def abort(self, error: RingserveError) -> None:
        if not self._finished:
            self.finish(error)
            self._handler.on_abort(error)

    def shut_down(self) -> None:
        if not self._finished:
            self._handler.on_shutdown()

    def closed(self, why: type[RingserveError]) -> None:
        """The stream is gone. ``why`` is the error of a call that had not finished."""
        if not self._finished:
            self.abort(why("the call ended before its reply"))
        self._handler = _NOBODY
        self._release()
        self._acknowledge(self._received)

    def flushed(self) -> bool:
        """Make room for as many requests as replies have left. True if some have yet to."""
        gone, ends = self._sent - self._connection.unsent(self._stream), self._reply_ends
        while ends and ends[0] <= gone:
            ends.pop(0)
            self._replied()
        self.read_on()
        return bool(ends)

    def inspect(self, now: float, jammed: list[Share]) -> None:
        """End what has run out of time. This is cheaper than a timer for each call."""
        connection = self._connection
        unsent = connection.unsent(self._stream)
        if now > self.deadline:
            self.abort(DeadlineExceededError("the deadline passed before the call was answered"))
        if self._finished and not (unsent or self._caller_ended or connection.blocked):
            # The caller has had its status for a while, and has not closed its side.
            if self._lingered:
                connection.reset(self._stream, NO_ERROR)
            self._lingered = True
        moved = self._received + self._sent - unsent
        callers_turn = unsent or (self._lease and not self._waiting)
        if not (callers_turn and self._progress) or moved - self._progress[0] >= _STALL_BYTES:
            self._progress = moved, now
        elif now - self._progress[1] > _STALL_S and any(x.share in jammed for x in self._leases):
            self._evict(unsent)

    def _evict(self, unsent: int) -> None:
        error = StalledError(f"the caller stalled for {_STALL_S:.0f} s while others needed memory")
        self.finish(error)
        self._handler.on_abort(error)
        if self._connection.blocked:
            self._connection.abort()
        elif unsent:
            self._connection.reset(self._stream, ENHANCE_YOUR_CALM)

    def _claim(self, size: int) -> None:
        memory, limit = self.memory, self._connection.max_message_bytes
        if size > limit:
            raise framing.too_large(limit)
        if self._reader.compressed > 1:
            raise MalformedError("a message's first byte must be 0, or 1 if it is compressed")
        # The caller needs no leave to send this much, so making it wait would save nothing.
        unasked = size < FIRST_WINDOW - framing.PREFIX_BYTES and not self._leases
        if unasked and memory.exhausted:
            raise NoRoomError
        lease = self._lease = Lease()
        self._leases.append(lease)
        nbytes = limit if self._reader.compressed and size > LARGE_BYTES else size
        if granted := lease.move(memory.share_for(size), nbytes, force=unasked):
            self._wait_for(granted, size)
        elif not unasked:
            self._invite(size)
        elif not self._streaming:
            self._quiet_until = framing.PREFIX_BYTES + size

    def _invite(self, size: int) -> None:
        if not self._streaming:
            self._connection.widen(self._stream, size + FIRST_WINDOW)

    def _wait_for(self, future: asyncio.Future[None], size: int = 0) -> None:
        def resume(_: object) -> None:
            if self._reading:
                self._waiting = None
                self._invite(size)
                self.read_on()

        self._waiting = future
        future.add_done_callback(resume)

    def _unpack(self, message: Message, lease: Lease) -> None:
        if self._reader.compressed:
            encoding = self.metadata.get(b"grpc-encoding")
            small = lease.share is self.memory.small
            contents = framing.inflate(message, encoding, LARGE_BYTES) if small else None
            if contents is None:
                inflating = self._inflate_on_thread(message, encoding, lease)
                return self._wait_for(kept(asyncio.create_task(inflating)))
            lease.resize(len(message := contents))
        self._deliver(message, lease)

    async def _inflate_on_thread(self, data: Message, encoding: bytes | None, lease: Lease) -> None:
        arriving, limit = self.memory.arriving, self._connection.max_message_bytes
        if lease.share is not arriving and (granted := lease.move(arriving, limit)):
            await granted
        try:
            message = await asyncio.to_thread(framing.inflate, data, encoding, limit)
        except RingserveError as error:
            return self.abort(error)
        if message is None:
            return self.abort(framing.too_large(limit))
        lease.resize(len(message))
        self._deliver(message, lease)

    def _deliver(self, message: Message, lease: Lease) -> None:
        self._lease = None
        if not self._streaming:
            self._waiting = None
            self.stop_reading()
        self._handler.on_message(message, lease)

    def _await_more(self) -> None:
        """Give window for the bytes that have room, and see whether the input has ended."""
        buffered = len(self._reader.buffer)
        unbidden = buffered if self._waiting or not self._lease else 0
        grown, self._unbidden = unbidden - self._unbidden, unbidden
        self.memory.unbidden += grown
        if grown > 0 and self.memory.exhausted:
            raise NoRoomError
        self._acknowledge(self._received - unbidden)
        held_back = self._waiting or (not self._lease and self._reader.next_size() is not None)
        if self._caller_ended and not held_back:
            if buffered:
                raise MalformedError("the call ended in the middle of a message")
            self.stop_reading()
            self._handler.on_end()

    def _acknowledge(self, up_to: int) -> None:
        if up_to > self._acknowledged:
            self._connection.acknowledge(self._stream, up_to - self._acknowledged)
            self._acknowledged = up_to
