"""Every error that ringserve raises on purpose."""

from typing import ClassVar


class RingserveError(Exception):
    """Base class. ``code`` names the gRPC status that carries the error over the wire."""

    code: ClassVar[str] = "UNKNOWN"
    server: str | None = None
    """In a client, the address of the server that it came from."""


class InvalidArgumentError(RingserveError, ValueError):
    """The request is malformed. Sending it again will not help."""

    code = "INVALID_ARGUMENT"


class NotFoundError(RingserveError):
    """There is no such model or version."""

    code = "NOT_FOUND"


class ResourceExhaustedError(RingserveError):
    """The server's queue is full, or the message is larger than it accepts."""

    code = "RESOURCE_EXHAUSTED"


class DeadlineExceededError(RingserveError, TimeoutError):
    """The deadline has passed, or the server judged that it would."""

    code = "DEADLINE_EXCEEDED"

    def __init__(self, message: str, too_large: bool = False) -> None:
        super().__init__(message)
        self.too_large = too_large
        """Whether it comes from the request's size, and not from the queue alone."""


class UnavailableError(RingserveError, ConnectionError):
    """The server cannot be reached, or is shutting down."""

    code = "UNAVAILABLE"


class UnauthenticatedError(RingserveError):
    """The bearer token is missing or wrong."""

    code = "UNAUTHENTICATED"


class UnimplementedError(RingserveError):
    """The server does not offer this method."""

    code = "UNIMPLEMENTED"


class InternalError(RingserveError):
    """The model failed on this request."""

    code = "INTERNAL"


class BundleError(RingserveError):
    """A bundle is incomplete, corrupt, or does not reproduce its reference outputs."""


class UsageError(RingserveError):
    """An option, a file or the installation is wrong. The command line prints it as one line."""


_BY_CODE = {
    kind.code: kind for kind in RingserveError.__subclasses__() if kind.code != RingserveError.code
}


def error_for(code: str, message: str) -> RingserveError:
    """The error that the gRPC status named ``code`` stands for."""
    kind = _BY_CODE.get(code)
    return kind(message) if kind else RingserveError(f"{code}: {message}")


def quoted(text: str) -> str:
    """Somebody else's text, made short and printable enough for a message or a log line."""
    return ascii(text if len(text) <= 64 else text[:64] + "...")
