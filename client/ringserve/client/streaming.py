"""What both clients remember about a stream between sending a request and reading its reply."""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ringserve.batch import InvalidArgumentError, RingserveError
from ringserve.client.connection import Connection
from ringserve.client.methods import Method, Request
from ringserve.client.replies import Reply


class Outbox[R: Reply]:
    def __init__(
        self,
        method: Method[R],
        model: str,
        version: int | None,
        checksum: str | None,
        timeout: float | None,
        priority: int | None,
    ) -> None:
        self.method = method
        self._model, self._version, self._checksum = model, version, checksum
        self._timeout, self._priority = timeout, priority
        self._sent: deque[Request[R] | InvalidArgumentError] = deque()
        self._source_error: Exception | None = None

    def encode(self, given: Mapping[str, Any]) -> bytes:
        if self._priority is not None:
            given = {"priority": self._priority, **given}
        try:
            request = Request(
                self.method, self._model, self._version, given, self._timeout, self._checksum
            )
        except InvalidArgumentError as error:
            # An empty message keeps its place in line, so that its error comes out in order.
            self._sent.append(error)
            return b""
        data, request.data = request.data, b""
        self._sent.append(request)
        return data

    def decode(self, connection: Connection, reply: bytes) -> R | RingserveError:
        if isinstance(request := self._sent.popleft(), InvalidArgumentError):
            return request
        try:
            return request.decode(reply)
        except RingserveError as error:
            return connection.error(error)

    @contextmanager
    def keeping_errors(self) -> Iterator[None]:
        """Keep an exception of the caller's iterator, which gRPC would turn into a cancellation."""
        try:
            yield
        except Exception as error:
            self._source_error = error

    def finish(self) -> None:
        if self._source_error:
            raise self._source_error
