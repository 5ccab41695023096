"""Methods that answer at once: those that describe the server, and those that only refuse."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ringserve.batch import RingserveError, UnavailableError
from ringserve.server.memory import Lease
from ringserve.server.services.calls import Calls, for_caller
from ringserve.server.transports.interface import Call, Handler, Message, Method
from ringserve.server.transports.status import MalformedError

NO_MESSAGE = MalformedError("the call ended without a message")
SHUTTING_DOWN = UnavailableError("the server is shutting down; open a new stream")

Respond = Callable[[bytes], Any]
"""From a request's bytes to the reply, a protobuf message."""


def query(calls: Calls, respond: Respond, streaming: bool = False) -> Method:
    return Method(partial(_Query, calls, respond, streaming), streaming)


def refusal(calls: Calls, error: RingserveError) -> Method:
    """Ends a call of any kind with ``error``, without reading it."""

    def refuse(call: Call) -> Handler:
        call.finish(error)
        calls.report(call, error)
        return Handler()

    return Method(refuse, streaming=True)


class _Query(Handler):
    def __init__(self, calls: Calls, respond: Respond, streaming: bool, call: Call) -> None:
        self._calls, self._respond, self._streaming, self._call = calls, respond, streaming, call

    def on_message(self, message: Message, lease: Lease) -> None:
        try:
            reply = self._respond(bytes(message)).SerializeToString()
        except Exception as cause:
            return self._call.finish(for_caller(cause))
        lease.resize(len(reply))
        self._call.send(reply)
        if not self._streaming:
            self._call.finish()

    def on_end(self) -> None:
        self._call.finish(None if self._streaming else NO_MESSAGE)

    def on_abort(self, error: RingserveError) -> None:
        self._calls.report(self._call, error)

    def on_shutdown(self) -> None:
        if self._streaming:
            self._call.finish(SHUTTING_DOWN)
