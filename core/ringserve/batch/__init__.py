"""The data model: named ragged arrays, signatures, validation and errors."""

from ringserve.batch.errors import (
    BundleError,
    DeadlineExceededError,
    InternalError,
    InvalidArgumentError,
    NotFoundError,
    ResourceExhaustedError,
    RingserveError,
    UnauthenticatedError,
    UnavailableError,
    UnimplementedError,
    UsageError,
    quoted,
)
from ringserve.batch.likelihoods import dll
from ringserve.batch.limits import UNLIMITED, Limits
from ringserve.batch.ragged import (
    Arrays,
    Batch,
    Floats,
    Ints,
    concatenate,
    edges_within,
    merge,
    offsets,
    read_only,
    split,
)
from ringserve.batch.settings import required, section, setting
from ringserve.batch.signature import Condition, Input, Option, Output, Signature, Status
from ringserve.batch.validation import validate

__all__ = [
    "UNLIMITED",
    "Arrays",
    "Batch",
    "BundleError",
    "Condition",
    "DeadlineExceededError",
    "Floats",
    "Input",
    "InternalError",
    "Ints",
    "InvalidArgumentError",
    "Limits",
    "NotFoundError",
    "Option",
    "Output",
    "ResourceExhaustedError",
    "RingserveError",
    "Signature",
    "Status",
    "UnauthenticatedError",
    "UnavailableError",
    "UnimplementedError",
    "UsageError",
    "concatenate",
    "dll",
    "edges_within",
    "merge",
    "offsets",
    "quoted",
    "read_only",
    "required",
    "section",
    "setting",
    "split",
    "validate",
]
