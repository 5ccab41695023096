"""What the request path needs of a protocol."""

from typing import Any, Protocol

from ringserve.batch import RingserveError, Signature
from ringserve.server.answer import Answer
from ringserve.server.model import Model


class Codec(Protocol):
    """How one protocol's messages map to the data model."""

    request_type: Any

    def target(self, request: Any) -> tuple[str, int, int, int]:
        """The model, its version, the request's own timeout in µs and its priority; 0 for none."""

    def arguments(self, request: Any, signature: Signature) -> dict[str, Any]: ...

    def without_rows(self, request: Any) -> Any:
        """What the reply needs of it. Only this waits in the queue beside the batch."""

    def reply(self, request: Any, model: Model, answer: Answer) -> bytes: ...

    def stream_reply(self, reply: bytes) -> bytes: ...

    def stream_error(self, request: Any | None, error: RingserveError) -> bytes: ...
