"""One request on its way, as a unary call or on a stream."""

import itertools
from collections.abc import Callable

from ringserve.bench.channel import Channel, ClientCall
from ringserve.bench.protocols import Target
from ringserve.server.transports.nghttp2.framing import prefix
from ringserve.server.transports.nghttp2.session import Headers

Done = Callable[[str, bytes], None]
"""Takes the name of the request's status, and its reply."""
Send = Callable[[Done], None]
"""Sends the target's next request."""


def unary_sender(channel: Channel, target: Target, headers: Headers) -> Send:
    requests = itertools.cycle([prefix(request) + request for request in target.requests])

    def send(done: Done) -> None:
        replies = [b""]
        call = ClientCall(replies.append, lambda status: done(status, replies[-1]))
        channel.start(call, headers)
        call.write(next(requests), last=True)

    return send


class StreamSender:
    """Many callers on one stream. Replies are matched by id, since Triton's come in any order."""

    def __init__(self, channel: Channel, target: Target, headers: Headers) -> None:
        self._channel, self._wire, self._headers = channel, target.wire, headers
        self._requests = itertools.cycle(target.requests)
        self._numbers = itertools.count(1)
        self._waiting: dict[str, Done] = {}
        self._call: ClientCall | None = None

    def __call__(self, done: Done) -> None:
        if not self._call:
            self._call = ClientCall(self._on_message, self._on_end)
            self._channel.start(self._call, self._headers)
        self._waiting[str(number := next(self._numbers))] = done
        request = self._wire.numbered(next(self._requests), number)
        self._call.write(prefix(request) + request)

    def _on_message(self, reply: bytes) -> None:
        number, status = self._wire.stream_outcome(reply)
        done = self._waiting.pop(number or next(iter(self._waiting)))
        done("REFUSED" if status == "DEADLINE_EXCEEDED" else status, reply)

    def _on_end(self, status: str) -> None:
        waiting, self._waiting, self._call = self._waiting, {}, None
        for done in waiting.values():
            done("UNAVAILABLE" if status == "OK" else status, b"")
