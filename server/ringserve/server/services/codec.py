"""What the request path needs of a protocol."""

from typing import Any, Protocol

from ringserve.batch import RingserveError, Signature
from ringserve.server.answer import Answer, Asked
from ringserve.server.model import Model


class Codec(Protocol):
    """How one protocol's messages map to the data model."""

    request_type: Any

    def target(self, request: Any) -> tuple[str, int, int, int]:
        """The model, its version, the request's own timeout in µs and its priority; 0 for none."""

    def read(self, request: Any, signature: Signature) -> tuple[dict[str, Any], Asked]:
        """The model's arguments, and all else that is needed once the request has been freed."""

    def reply(self, asked: Asked, model: Model, answer: Answer) -> bytes: ...

    def stream_reply(self, reply: bytes) -> bytes: ...

    def stream_error(self, request: Any | None, error: RingserveError) -> bytes:
        """``request`` is the message or its `Asked`, or None if it could not be parsed."""
