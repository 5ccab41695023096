"""The ways in which a transport ends a call, and what the caller and the metrics are told."""

from ringserve.batch import (
    DeadlineExceededError,
    InternalError,
    ResourceExhaustedError,
    RingserveError,
    UnavailableError,
)
from ringserve.v1.raw import RETRY_TRAILER, TOO_LARGE_TRAILER


class CallerLeftError(RingserveError):
    code = "CANCELLED"


class MalformedError(InternalError):
    """The call breaks gRPC's own rules."""


class NoRoomError(ResourceExhaustedError):
    """More calls wait for memory than flow control can hold back."""

    def __init__(self) -> None:
        super().__init__("the server's queue is full; try again shortly, or on another server")


class StalledError(ResourceExhaustedError):
    """The caller holds memory that others wait for, and neither sends nor reads."""


_DROP_CAUSES: dict[type[RingserveError], str] = {
    CallerLeftError: "caller_left",
    DeadlineExceededError: "deadline",
    MalformedError: "malformed",
    NoRoomError: "memory",
    ResourceExhaustedError: "too_large",
    StalledError: "stalled",
    UnavailableError: "shutdown",
}


def drop_cause(error: RingserveError) -> str:
    """Why the call was given up, or nothing if its request was found faulty."""
    return _DROP_CAUSES.get(type(error), "")


def marker_trailer(error: RingserveError) -> str | None:
    """The trailer that tells a client how another attempt could succeed."""
    if isinstance(error, DeadlineExceededError):
        return TOO_LARGE_TRAILER if error.too_large else None
    return RETRY_TRAILER if isinstance(error, NoRoomError) else None
