"""Each method's requests and replies as bytes. Both clients use these, and do only the waiting."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, Generic, TypeVar

from ringserve.batch import InvalidArgumentError, RingserveError
from ringserve.batch.convert import as_counts, as_rows
from ringserve.batch.errors import error_for
from ringserve.client.replies import FilterReply, IdentifyReply, Reply
from ringserve.v1.raw import columns_field, raw_message

R = TypeVar("R", bound=Reply)


class Method(Generic[R]):
    def __init__(
        self, name: str, reply: type[R], inputs: dict[str, str], options: dict[str, type]
    ) -> None:
        self.name = name
        self.stream_name = f"{name}Stream"
        self._reply = reply
        self._request_type, self._reply_type = (
            raw_message(f"{name}Request"),
            raw_message(f"{name}Reply"),
        )
        self._inputs = [(rows, counts, columns_field(counts)) for rows, counts in inputs.items()]
        self._options = options
        self._order = (*inputs, *inputs.values(), *options)
        self._arguments = set(self._order)

    def named(self, *values: Any) -> dict[str, Any]:
        """The rows, their counts and the options, in that order, as `encode` takes them."""
        return dict(zip(self._order, values, strict=True))

    def encode(
        self,
        model: str,
        version: int | None,
        given: Mapping[str, Any],
        timeout: float | None = None,
    ) -> bytes:
        """A request. The server judges it; only what the wire cannot carry is refused here."""
        if not self._arguments.issuperset(given):
            raise InvalidArgumentError(
                f"{self.name} takes no {min(given.keys() - self._arguments)!r}; "
                f"it takes {', '.join(sorted(self._arguments))}"
            )
        request = self._request_type(model=model)
        if version is not None:
            if not (isinstance(version, Integral) and 0 <= int(version) < 1 << 63):
                raise InvalidArgumentError(f"version is {version!r}; send a whole number from 1 up")
            request.version = version
        if timeout is not None:
            request.timeout_us = max(1, round(1e6 * min(timeout, 1e9)))
        for name, counts_name, columns_name in self._inputs:
            if (value := given.get(name)) is None:
                raise InvalidArgumentError(f"{name} is missing; send an array [rows, columns]")
            rows = as_rows(name, value)
            if rows.ndim == 2 and rows.shape[1]:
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
        encoded: bytes = request.SerializeToString()
        return encoded

    def decode(self, data: bytes) -> R:
        return self._reply.of(self._reply_type.FromString(data))

    def decode_streamed(self, data: bytes) -> R | RingserveError:
        message = self._reply_type.FromString(data)
        if message.HasField("error"):
            return error_for(message.error.code, message.error.message)
        return self._reply.of(message)


IDENTIFY = Method("Identify", IdentifyReply, {"hits": "hit_counts", "tracks": "track_counts"}, {})
FILTER_HITS = Method(
    "FilterHits",
    FilterReply,
    {"hits": "hit_counts", "cluster": "cluster_counts"},
    {"efficiency": float, "share_hits": bool},
)


def method_for(arrays: Mapping[str, Any]) -> Method[Any]:
    """The method that carries ``arrays``."""
    return FILTER_HITS if "cluster" in arrays else IDENTIFY
