"""Call a ringserve server with NumPy arrays."""

from ringserve.batch import (
    DeadlineExceededError,
    InternalError,
    InvalidArgumentError,
    NotFoundError,
    ResourceExhaustedError,
    RingserveError,
    Status,
    UnauthenticatedError,
    UnavailableError,
    UnimplementedError,
)
from ringserve.client.aio import AsyncClient
from ringserve.client.blocking import Client
from ringserve.client.replies import (
    FilterReply,
    IdentifyReply,
    ModelInfo,
    Provenance,
    RunReply,
    Timing,
)
from ringserve.client.security import Tls

__all__ = [
    "AsyncClient",
    "Client",
    "DeadlineExceededError",
    "FilterReply",
    "IdentifyReply",
    "InternalError",
    "InvalidArgumentError",
    "ModelInfo",
    "NotFoundError",
    "Provenance",
    "ResourceExhaustedError",
    "RingserveError",
    "RunReply",
    "Status",
    "Timing",
    "Tls",
    "UnauthenticatedError",
    "UnavailableError",
    "UnimplementedError",
]
