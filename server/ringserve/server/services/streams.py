"""Bidirectional streams: requests overlap, replies keep their order, and an error is a reply."""

from collections import deque
from functools import partial

from ringserve.batch import RingserveError
from ringserve.server.answer import Answer
from ringserve.server.memory import Lease
from ringserve.server.services.calls import Calls
from ringserve.server.services.codec import Codec
from ringserve.server.services.inference import Request
from ringserve.server.services.queries import SHUTTING_DOWN
from ringserve.server.transports.interface import Call, Handler, Message, Method
from ringserve.server.transports.status import CallerLeftError


def stream_method(calls: Calls, codec: Codec) -> Method:
    return Method(partial(_Stream, calls, codec), streaming=True)


class _Stream(Handler):
    def __init__(self, calls: Calls, codec: Codec, call: Call) -> None:
        self.calls, self.codec, self.call = calls, codec, call
        self._pending: deque[_StreamedRequest] = deque()
        self._ended = False
        self._status: RingserveError | None = None

    def on_message(self, message: Message, lease: Lease) -> None:
        self._pending.append(request := _StreamedRequest(self))
        request.on_message(message, lease)

    def on_end(self) -> None:
        self._ended = True
        self.send_in_order()

    def on_shutdown(self) -> None:
        if not self._ended:
            self.call.stop_reading()
            self._status = SHUTTING_DOWN
            self.on_end()

    def on_abort(self, error: RingserveError) -> None:
        unanswered = [request for request in self._pending if request.reply is None]
        self._pending.clear()
        for request in unanswered:
            request.on_abort(error)
        # To leave a stream that owes nothing is only a way of closing it.
        if not unanswered and not isinstance(error, CallerLeftError):
            self.calls.report(self.call, error)

    def send_in_order(self) -> None:
        pending = self._pending
        while pending and (reply := pending[0].reply) is not None:
            pending.popleft()
            self.call.send(reply)
        if self._ended and not pending:
            self.call.finish(self._status)


class _StreamedRequest(Request):
    def __init__(self, stream: _Stream) -> None:
        super().__init__(stream.calls, stream.codec, stream.call)
        self._stream = stream
        self.reply: bytes | None = None

    def _encode(self, parts: list[Answer]) -> tuple[Answer, bytes]:
        answer, reply = super()._encode(parts)
        return answer, self._codec.stream_reply(reply)

    def _send(self, reply: bytes) -> None:
        self.reply = reply
        self._stream.send_in_order()

    def _send_error(self, error: RingserveError) -> None:
        self._send(self._codec.stream_error(self._request, error))
