"""A gRPC client for the load generator. grpc.aio's spends more on a call than the server does."""

import asyncio
import ssl
from collections.abc import Callable

from ringserve.batch import UnavailableError, UsageError
from ringserve.client import Tls
from ringserve.server.transports.nghttp2 import framing
from ringserve.server.transports.nghttp2.session import CANCEL, Headers, Session

_STATUS_NAMES = {number: name for name, number in framing.STATUS_NUMBERS.items()}
_REPLY_WINDOW = 16 << 20
_CONNECT_S = 10.0


class ClientCall:
    """``on_end`` is given the name of the call's status."""

    def __init__(self, on_message: Callable[[bytes], None], on_end: Callable[[str], None]) -> None:
        self.on_message, self.on_end = on_message, on_end
        self.reader = framing.MessageReader()
        self._link: _Link | None = None
        self._stream = 0
        self._held: list[tuple[bytes, bool]] = []

    def write(self, framed: bytes, last: bool = False) -> None:
        if self._link:
            self._link.send(self._stream, body=framed, end=last)
        else:
            self._held.append((framed, last))

    def begin(self, link: "_Link", headers: Headers) -> bool:
        if link.closed or (stream := link.request(headers)) is None:
            return False
        self._link, self._stream, link.calls[stream] = link, stream, self
        while self._held:
            self.write(*self._held.pop(0))
        return True


class _Link(Session):
    def __init__(self) -> None:
        super().__init__(is_server=False, stream_window=_REPLY_WINDOW)
        self.calls: dict[int, ClientCall] = {}

    def on_headers(self, stream: int, headers: Headers, ended: bool) -> None:
        if ended and (call := self.calls.pop(stream, None)):
            fields = dict(headers)
            status = _STATUS_NAMES.get(fields.get(b"grpc-status", b""), "UNKNOWN")
            # An early no from the server and a deadline that has passed share a code.
            if fields.get(b"grpc-message", b"").startswith(b"refused"):
                status = "REFUSED"
            if status != "OK" and self.unsent(stream):
                self.reset(stream, CANCEL)
            call.on_end(status)

    def on_data(self, stream: int, data: bytes, ended: bool) -> None:
        if call := self.calls.get(stream):
            reader = call.reader
            reader.buffer += data
            while reader.next_size() is not None and (message := reader.take()) is not None:
                call.on_message(bytes(message))

    def on_stream_closed(self, stream: int) -> None:
        if call := self.calls.pop(stream, None):
            call.on_end("UNAVAILABLE")

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        for stream in list(self.calls):
            self.on_stream_closed(stream)


class Channel:
    """One connection to ``HOST:PORT``, made anew whenever the server ends it."""

    def __init__(self, address: str, tls: Tls | None) -> None:
        self._address = address.removeprefix("dns:///")
        host, _, port = self._address.rpartition(":")
        if not (host and port.isdecimal()):
            raise UsageError(f"{address} is not HOST:PORT")
        self._host, self._port = host.strip("[]"), int(port)
        self._context = _context(tls) if tls else None
        self._name = (tls.server_name or self._host) if tls else None
        self._links: list[_Link] = []
        self._waiting: list[tuple[ClientCall, Headers]] = []
        self._connecting: asyncio.Task[None] | None = None

    def headers(self, path: str, token: str | None, timeout: float | None) -> Headers:
        fields = {
            ":method": "POST",
            ":scheme": "https" if self._context else "http",
            ":path": path,
            ":authority": self._name or self._address,
            "content-type": framing.CONTENT_TYPE.decode(),
            "te": "trailers",
        }
        if timeout:
            microseconds = round(1e6 * timeout)
            fields["grpc-timeout"] = f"{microseconds}u" if timeout < 99 else f"{round(timeout)}S"
        if token:
            fields["authorization"] = f"Bearer {token}"
        return [(name.encode(), value.encode()) for name, value in fields.items()]

    async def connect(self) -> None:
        try:
            async with asyncio.timeout(_CONNECT_S):
                _, link = await asyncio.get_running_loop().create_connection(
                    _Link, self._host, self._port, ssl=self._context, server_hostname=self._name
                )
        except OSError as error:
            raise UnavailableError(f"no answer from {self._address}: {error}") from error
        self._links.append(link)

    def start(self, call: ClientCall, headers: Headers) -> None:
        if not call.begin(self._links[-1], headers):
            self._waiting.append((call, headers))
            self._connecting = self._connecting or asyncio.create_task(self._reconnect())

    def close(self) -> None:
        if self._connecting:
            self._connecting.cancel()
        for link in self._links:
            link.calls.clear()
            link.abort()

    async def _reconnect(self) -> None:
        try:
            await self.connect()
        except UnavailableError:
            await asyncio.sleep(0.01)
        waiting, self._waiting, self._connecting = self._waiting, [], None
        for call, headers in waiting:
            if not call.begin(self._links[-1], headers):
                call.on_end("UNAVAILABLE")


def _context(tls: Tls) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=tls.ca)
    context.set_alpn_protocols(["h2"])
    if tls.certificate:
        context.load_cert_chain(tls.certificate, tls.key)
    return context
