"""HTTP/2 on one socket. This is the only file that knows the ``ngh2`` binding."""

import asyncio
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import ngh2

Headers = Sequence[tuple[bytes, bytes]]

NO_ERROR, CANCEL, ENHANCE_YOUR_CALM = 0x0, 0x8, 0xB
MAX_STREAMS = 1000
_LARGEST_WINDOW = (1 << 31) - 1
_FRAME_BYTES = 256 << 10
# A longer reply leaves in several turns of the loop.
_WRITE_BYTES = 1 << 20
# A burst, and a rate a second. A client resets each call that it cancels or that runs out of time,
# so the library's own 33 a second would throw an honest one off.
_RESETS = (20_000, 5_000)
_GONE = ngh2.StreamProtocolError, ngh2.ConnectionStateError


@cache
def _read_buffer(thread: int) -> memoryview:
    """All the sessions of a loop share one, since the library copies what it keeps."""
    return memoryview(bytearray(_FRAME_BYTES))


class Session(asyncio.BufferedProtocol):
    """A subclass acts on the ``on_*`` events. All that it sends in one turn is one write.

    Sending on a stream that has ended does nothing, since the event that says so may be yet to
    come. A server's streams get more window only through `acknowledge` and `widen`.
    """

    def __init__(self, is_server: bool, stream_window: int) -> None:
        limits = ngh2.Configuration(
            auto_window_update=not is_server,
            stream_reset_rate_limit=_RESETS,
            glitch_rate_limit=_RESETS,
        )
        self._h2 = ngh2.Connection(ngh2.Role.SERVER if is_server else ngh2.Role.CLIENT, limits)
        self._h2.initiate_connection(
            {
                ngh2.Setting.INITIAL_WINDOW_SIZE: stream_window,
                ngh2.Setting.MAX_FRAME_SIZE: _FRAME_BYTES,
                ngh2.Setting.MAX_CONCURRENT_STREAMS: MAX_STREAMS,
            }
        )
        # Only streams are held back. One that waits must not use up the window of the others.
        self._h2.set_local_window_size(_LARGEST_WINDOW)
        self._loop = asyncio.get_running_loop()
        self._buffer = _read_buffer(threading.get_ident())
        self._flush_due = False
        self.greeted = self.closed = False
        self.blocked = False
        """Whether the socket takes no more."""

    def on_headers(self, stream: int, headers: Headers, ended: bool) -> None: ...

    def on_data(self, stream: int, data: bytes, ended: bool) -> None: ...

    def on_stream_closed(self, stream: int) -> None: ...

    def on_pong(self) -> None: ...

    def on_flushed(self) -> None: ...

    def on_fault(self) -> None:
        """The peer has broken HTTP/2's rules or passed a limit, and the connection is closing."""

    def connection_made(self, transport: Any) -> None:
        self._socket: asyncio.Transport = transport
        if transport.can_write_eof():
            # uvloop would otherwise keep a reply until the end of its turn, behind the next batch.
            transport.set_write_buffer_limits(0)
        self.flush_soon()

    def connection_lost(self, error: Exception | None) -> None:
        self.closed = True

    def pause_writing(self) -> None:
        self.blocked = True

    def resume_writing(self) -> None:
        self.blocked = False
        self.flush_soon()

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        try:
            self._h2.receive_data(self._buffer[:nbytes])
        except ngh2.ConnectionStateError:
            return  # The last GOAWAY has been sent.
        except ngh2.NGH2Error:
            self.on_fault()
            return self.abort()
        self._dispatch()
        self.flush_soon()

    def request(self, headers: Headers) -> int | None:
        """Open a stream, unless the connection is closing."""
        try:
            return self._h2.send_request(headers)
        except ngh2.NGH2Error:
            return None

    def send(
        self,
        stream: int,
        headers: Headers = (),
        body: bytes = b"",
        trailers: Headers = (),
        end: bool = False,
    ) -> None:
        """Those that are given, in that order. ``end`` ends the stream where no trailers do."""
        try:
            if headers:
                self._h2.send_response(stream, headers, end_stream=end)
            if body:
                self._h2.send_data(stream, body, end_stream=end)
            if trailers:
                self._h2.send_trailers(stream, trailers)
        except _GONE:
            return
        if not self._flush_due:
            self.flush_soon()

    def reset(self, stream: int, code: int) -> None:
        self._act(self._h2.reset_stream, stream, code)

    def acknowledge(self, stream: int, nbytes: int) -> None:
        """Let the peer send as much again. It is owed for every byte, of closed streams too."""
        try:
            self._h2.acknowledge_received_data(nbytes, stream)
        except _GONE:
            return
        if not self._flush_due:
            self.flush_soon()

    def widen(self, stream: int, window: int) -> None:
        self._act(self._h2.set_local_window_size, window, stream_id=stream)

    def unsent(self, stream: int) -> int:
        """Bytes that wait for the peer's window or for the socket."""
        return 0 if self.closed else self._h2.queued_body_size(stream)

    def announce_shutdown(self) -> None:
        """Ask the peer to open no more streams. By `on_pong`, those on their way have come."""
        self._act(self._h2.send_shutdown_notice)
        self._flush()  # The library would put the ping first.
        self._act(self._h2.ping)

    def go_away(self) -> None:
        """Accept no more streams, and close once the present ones have ended."""
        self._act(self._h2.send_goaway)

    def abort(self) -> None:
        self.closed = True
        self._socket.abort()

    def flush_soon(self) -> None:
        if not self._flush_due:
            self._flush_due = True
            self._loop.call_soon(self._flush)

    def _act(self, action: Any, *arguments: Any, **options: Any) -> None:
        with suppress(*_GONE):
            action(*arguments, **options)
            self.flush_soon()

    def _flush(self) -> None:
        self._flush_due = False
        if self.blocked or self.closed or self._socket.is_closing():
            return
        if data := self._h2.data_to_send(_WRITE_BYTES):
            self._socket.write(data)
        # What these events cause is worth no write of its own, unless `on_flushed` asks for one.
        self._flush_due = True
        self._dispatch()
        self._flush_due = False
        if len(data) == _WRITE_BYTES or (not self.closed and self._wants_write()):
            self.flush_soon()
        self.on_flushed()

    def _wants_write(self) -> bool:
        try:
            return self._h2.want_write
        except ngh2.ConnectionStateError:
            return False

    def _dispatch(self) -> None:
        """A stream's frames of one read are handed on together, which is usually a whole call."""
        frames: dict[int, list[bytes]] = {}
        event: Any
        for event in self._h2.events():
            kind = type(event)
            if kind is ngh2.DataReceived:
                if not event.end_stream:
                    frames.setdefault(event.stream_id, []).append(event.data)
                elif earlier := frames.pop(event.stream_id, None):
                    self.on_data(event.stream_id, b"".join([*earlier, event.data]), True)
                else:
                    self.on_data(event.stream_id, event.data, True)
            elif kind is ngh2.RequestReceived or kind is ngh2.ResponseReceived:
                self.on_headers(event.stream_id, event.headers, event.end_stream)
            elif kind is ngh2.StreamClosed or kind is ngh2.TrailersReceived:
                if earlier := frames.pop(event.stream_id, None):
                    self.on_data(event.stream_id, b"".join(earlier), False)
                if kind is ngh2.StreamClosed:
                    self.on_stream_closed(event.stream_id)
                else:
                    self.on_headers(event.stream_id, event.headers, True)
            elif kind is ngh2.SettingsReceived:
                self.greeted = True
            elif kind is ngh2.PingAcknowledged:
                self.on_pong()
            elif kind is ngh2.ConnectionClosed:
                self._close(event.error_code)
        for stream, earlier in frames.items():
            self.on_data(stream, b"".join(earlier), False)

    def _close(self, code: int) -> None:
        self.closed = True
        if code:
            self.on_fault()
        # Closing with input unread would reset the socket, and could destroy the last replies.
        with suppress(OSError):
            if self._socket.can_write_eof():
                self._socket.write_eof()
            else:
                self._socket.close()
