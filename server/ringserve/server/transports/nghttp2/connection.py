"""One caller's connection: its calls, its age, and its graceful end."""

import math
import random
from time import monotonic
from typing import TYPE_CHECKING

from ringserve.batch import RingserveError
from ringserve.server.memory import Share
from ringserve.server.transports.nghttp2.call import FIRST_WINDOW, Http2Call
from ringserve.server.transports.nghttp2.session import Headers, Session
from ringserve.server.transports.status import CallerLeftError

if TYPE_CHECKING:
    from ringserve.server.transports.nghttp2.listener import Listener

HANDSHAKE_S = 10.0
# For the peer to answer a GOAWAY's ping, and then to close its side of the socket.
_FAREWELL_S = 0.5


class Connection(Session):
    def __init__(self, listener: "Listener", peer: str) -> None:
        super().__init__(is_server=True, stream_window=FIRST_WINDOW)
        self.peer, self.memory = peer, listener.memory
        self.max_message_bytes = listener.settings.max_message_bytes
        self.calls: dict[int, Http2Call] = {}
        self.sending: set[Http2Call] = set()
        """The streaming calls that have replies to get out."""
        self.lost_as: type[RingserveError] = CallerLeftError
        """How the calls end if the socket closes under them."""
        self._listener, self._route = listener, listener.route
        self._born = monotonic()
        # Spread, or a farm that connected together would come back together.
        age = listener.settings.max_connection_age * random.uniform(0.9, 1.1)
        self._retire_at = self._born + (age or math.inf)
        self._go_away_at = self._abort_at = math.inf
        self._retiring = False

    def connection_made(self, transport: object) -> None:
        super().connection_made(transport)
        self._listener.attach(self)

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        self.sending.clear()
        while self.calls:
            self.calls.popitem()[1].closed(self.lost_as)
        self._listener.detach(self)

    def on_headers(self, stream: int, headers: Headers, ended: bool) -> None:
        if (call := self.calls.get(stream)) is None:
            metadata = dict(headers)
            call = self.calls[stream] = Http2Call(self, stream, metadata)
            call.open(self._route(metadata.get(b":path", b"")))
            if self._listener.stopping:
                call.shut_down()
        if ended:
            call.receive(b"", True)

    def on_data(self, stream: int, data: bytes, ended: bool) -> None:
        if call := self.calls.get(stream):
            call.receive(data, ended)
        else:
            self.acknowledge(stream, len(data))

    def on_stream_closed(self, stream: int) -> None:
        if call := self.calls.pop(stream, None):
            self.sending.discard(call)
            call.closed(CallerLeftError)

    def on_flushed(self) -> None:
        for call in list(self.sending):
            if not call.flushed():
                self.sending.discard(call)

    def on_pong(self) -> None:
        if self._go_away_at < math.inf:
            self._go_away_at = math.inf
            self.go_away()

    def on_fault(self) -> None:
        self._listener.dropped_connections["protocol"] += 1

    def retire(self) -> None:
        """Send the caller elsewhere for its new calls, and close after the present ones."""
        if not self._retiring:
            self._retiring, self._go_away_at = True, monotonic() + _FAREWELL_S
            self.announce_shutdown()

    def inspect(self, now: float, jammed: list[Share]) -> None:
        if self.closed:
            patience = HANDSHAKE_S if self.blocked else _FAREWELL_S
            self._abort_at = min(self._abort_at, now + patience)
            if now > self._abort_at:
                self.abort()
            return
        if not self.greeted and now > self._born + HANDSHAKE_S:
            self._listener.dropped_connections["handshake"] += 1
            return self.abort()
        if now > self._retire_at:
            self.retire()
        if now > self._go_away_at:
            self.on_pong()
        for call in list(self.calls.values()):
            call.inspect(now, jammed)
