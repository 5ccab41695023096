"""Each method's requests and replies as bytes. Both clients use these, and do only the waiting."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from ringserve.batch import InvalidArgumentError, NotFoundError, UnimplementedError, quoted
from ringserve.batch.convert import as_counts, as_numbers, as_rows
from ringserve.batch.errors import error_for
from ringserve.batch.jagged import Ragged, flattened, without_rows
from ringserve.batch.times import NEAR_NS
from ringserve.client.replies import FilterReply, IdentifyReply, Reply, RunReply
from ringserve.v1.raw import columns_field, raw_message
from ringserve.v1.tensors import write_input

_EXTRAS = ("conditions", "details", "priority")


class Method[R: Reply](ABC):
    def __init__(self, name: str, reply: type[R]) -> None:
        self.name = name
        self.stream_name = f"{name}Stream"
        self.reply = reply
        self.reply_type = raw_message(f"{name}Reply")
        self._request_type = raw_message(f"{name}Request")

    def encode(
        self,
        model: str,
        version: int | None,
        given: Mapping[str, Any],
        timeout: float | None = None,
    ) -> bytes:
        return Request(self, model, version, given, timeout).data

    def decode(self, data: bytes) -> R:
        return self.reply.of(self.reply_type.FromString(data))

    def message(self, model: str, given: Mapping[str, Any]) -> Any:
        """The server judges it. Only what the wire cannot carry is refused here."""
        request = self._request_type()
        request.model = model
        self._write_own_fields(request, given)
        if (conditions := given.get("conditions")) is not None:
            if not isinstance(conditions, Mapping):
                raise InvalidArgumentError("conditions must be a dictionary from names to numbers")
            for name, value in conditions.items():
                if isinstance(value, bool) or not isinstance(value, Real):
                    raise InvalidArgumentError(f"condition {name} is {value!r}; send a number")
                request.conditions[str(name)] = float(value)
        if given.get("details"):
            request.details = True
        if (priority := given.get("priority")) is not None:
            request.priority = _whole("priority", priority)
        return request

    @abstractmethod
    def _write_own_fields(self, request: Any, given: Mapping[str, Any]) -> None: ...


class Request[R: Reply]:
    """One encoded request, and what is needed to make sense of its reply."""

    __slots__ = ("_checksum", "_jagged", "_needs_revision", "data", "method", "pinned")

    def __init__(
        self,
        method: Method[R],
        model: str,
        version: int | None,
        given: Mapping[str, Any],
        timeout: float | None = None,
        checksum: str | None = None,
    ) -> None:
        flat = flattened(given)
        message = method.message(model, flat)
        if version is not None:
            message.version = _whole("version", version)
        if timeout is not None:
            message.timeout_us = max(1, round(1e6 * min(timeout, 1e9)))
        self.method = method
        self.data: bytes = message.SerializeToString()
        self.pinned = bool(version or checksum)
        self._checksum = checksum
        self._jagged = None if flat is given else without_rows(flat)
        self._needs_revision = bool(message.details or message.arrays or flat.get("conditions"))

    def decode(self, data: bytes) -> R:
        """The reply. It raises the error of a stream's reply, and if the wrong model answered."""
        message = self.method.reply_type.FromString(data)
        if message.HasField("error"):
            raise error_for(message.error.code, message.error.message)
        if self._checksum and (model := message.model).checksum != self._checksum:
            raise NotFoundError(
                f"version {model.version} of {model.name} has the checksum {model.checksum}, "
                f"and not {quoted(self._checksum)}"
            )
        if self._needs_revision and not message.model.revision:
            raise UnimplementedError(
                "the server is too old for conditions, details, jagged arrays and float64 times"
            )
        reply = self.method.reply.of(message)
        if self._jagged:
            reply.nest(self._jagged)
        return reply


class RunMethod(Method[RunReply]):
    """The generic call. A single number is an option, and all else an array."""

    def _write_own_fields(self, request: Any, given: Mapping[str, Any]) -> None:
        for name, value in given.items():
            if value is None or name in _EXTRAS:
                continue
            if type(value) is not np.ndarray and isinstance(value, Real | np.bool_):
                request.options[name] = float(value)
            else:
                write_input(request.arrays, name, value)


class TypedMethod[R: Reply](Method[R]):
    """A method with a float32 field for each input."""

    def __init__(
        self, name: str, reply: type[R], inputs: dict[str, str], options: dict[str, type]
    ) -> None:
        super().__init__(name, reply)
        self._inputs = [(rows, counts, columns_field(counts)) for rows, counts in inputs.items()]
        self._options = options
        self._order = (*inputs, *inputs.values(), *options, *_EXTRAS)
        self._arguments = set(self._order)
        self._has_clock = "cluster" in inputs

    def named(self, *values: Any) -> dict[str, Any]:
        """The rows, their counts, the options, conditions, details and priority, in that order."""
        return dict(zip(self._order, values, strict=True))

    def _write_own_fields(self, request: Any, given: Mapping[str, Any]) -> None:
        if not self._arguments.issuperset(given):
            raise InvalidArgumentError(
                f"{self.name} takes no {min(given.keys() - self._arguments)!r}; "
                f"it takes {', '.join(sorted(self._arguments))}"
            )
        for name, counts_name, columns_name in self._inputs:
            if (value := given.get(name)) is None:
                raise InvalidArgumentError(f"{name} is missing; send an array [rows, columns]")
            if type(value) is Ragged or (self._has_clock and _needs_float64(name, value)):
                write_input(request.arrays, name, value)
            elif (rows := as_rows(name, value)).ndim == 2 and rows.shape[1]:
                setattr(request, name, rows.tobytes())
                setattr(request, columns_name, rows.shape[1])
            elif rows.shape not in ((0,), (0, 0)):
                raise InvalidArgumentError(
                    f"{name} has shape {list(rows.shape)}; send an array [rows, columns]"
                )
            if (value := given.get(counts_name)) is not None:
                counts = as_counts(counts_name, value)
                setattr(request, counts_name, counts.tobytes())
                request.no_events |= not len(counts)
        for name, kind in self._options.items():
            if (value := given.get(name)) is not None:
                if not isinstance(value, Real):
                    raise InvalidArgumentError(f"{name} is {value!r}; send a {kind.__name__}")
                setattr(request, name, kind(value))


def _needs_float64(name: str, value: Any) -> bool:
    """Whether rounding could spoil times, whose origin only the server knows how to subtract."""
    rows = as_numbers(name, value)
    return bool(rows.dtype != np.float32 and rows.size and np.abs(rows).max() > NEAR_NS)


def _whole(name: str, value: Any) -> int:
    if not (isinstance(value, Integral) and 0 <= int(value) < 1 << 63):
        raise InvalidArgumentError(f"{name} is {value!r}; send a whole number from 1 up")
    return int(value)


IDENTIFY = TypedMethod(
    "Identify", IdentifyReply, {"hits": "hit_counts", "tracks": "track_counts"}, {}
)
FILTER_HITS = TypedMethod(
    "FilterHits",
    FilterReply,
    {"hits": "hit_counts", "cluster": "cluster_counts"},
    {"efficiency": float, "share_hits": bool},
)
RUN = RunMethod("Run", RunReply)
