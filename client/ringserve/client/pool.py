"""A client's connections: whose turn it is, and whether and when to try again.

gRPC's round robin spreads calls over the addresses behind one name. Its retry policy cannot move a
call to another name and stops at five attempts, so that part is here.
"""

import ipaddress
import itertools
import random
from collections.abc import Sequence
from functools import lru_cache
from time import monotonic
from types import ModuleType
from typing import Any
from urllib.parse import quote

import grpc

from ringserve.batch import DeadlineExceededError, RingserveError, UnavailableError, UsageError
from ringserve.batch.errors import error_for
from ringserve.client.security import Tls, checked_token
from ringserve.v1.raw import MODEL_HEADER, RETRY_TRAILER, SERVICE, TOO_LARGE_TRAILER

Headers = tuple[tuple[str, str], ...]

DEFAULT_ADDRESS = "localhost:8001"
DEFAULT_RETRIES = 8
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.01, 1.0
_SHUNNED_S = 1.0
# A server that is shutting down cancels the calls that it had not yet accepted.
_UNREACHABLE = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
_OPTIONS = (
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.max_receive_message_length", -1),
    # Without this, channels to one address share a connection, and so one worker.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    # A server that vanishes with no word would hold a call without a timeout for ever.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.enable_retries", 0),
    ("grpc.enable_channelz", 0),
)


class Connection:
    """One channel, with a callable for each method."""

    def __init__(self, library: ModuleType, address: str, tls: Tls | None) -> None:
        options: list[tuple[str, int | str]] = list(_OPTIONS)
        if _is_local(address):
            options.append(("grpc.enable_http_proxy", 0))
        if tls and tls.server_name:
            options.append(("grpc.ssl_target_name_override", tls.server_name))
        self.address = address
        self.shunned_until = 0.0
        self.channel = (
            library.secure_channel(address, tls.credentials(), options)
            if tls
            else library.insecure_channel(address, options)
        )
        self.methods: dict[str, Any] = {}
        for name in ("Identify", "FilterHits", "ListModels"):
            self.methods[name] = self.channel.unary_unary(
                f"/{SERVICE}/{name}", _registered_method=True
            )
        for name in ("IdentifyStream", "FilterHitsStream"):
            self.methods[name] = self.channel.stream_stream(f"/{SERVICE}/{name}")

    def error(self, failure: Any) -> RingserveError:
        """A failed call as one of our errors."""
        code, details = failure.code(), failure.details()
        if code is grpc.StatusCode.DEADLINE_EXCEEDED:
            trailers = dict(failure.trailing_metadata() or ())
            return DeadlineExceededError(details, TOO_LARGE_TRAILER in trailers)
        if code not in _UNREACHABLE:
            return error_for(code.name, details)
        self.shunned_until = monotonic() + _SHUNNED_S
        return UnavailableError(f"no answer from a server at {self.address}: {details}")


class Pool:
    """Thread-safe. ``library`` is ``grpc`` or ``grpc.aio``."""

    def __init__(
        self,
        library: ModuleType,
        addresses: str | Sequence[str],
        tls: Tls | None,
        token: str | None,
        connections: int,
        retries: int,
    ) -> None:
        listed = addresses.split(",") if isinstance(addresses, str) else addresses
        names = [address.strip() for address in listed if address.strip()]
        if not names or connections < 1:
            raise UsageError("a client needs at least one address and one connection")
        if url := next((n for n in names if n.startswith(("http://", "https://"))), None):
            raise UsageError(f"{url} is a URL; give the gRPC port as HOST:PORT")
        if token is not None and not tls and not all(map(_is_local, names)):
            raise UsageError("without TLS the token would cross the network in the clear; pass tls")
        self._token: Headers = (
            () if token is None else (("authorization", f"Bearer {checked_token(token)}"),)
        )
        self.connections = [Connection(library, n, tls) for _ in range(connections) for n in names]
        self._retries = retries
        # A random start, or a farm of short jobs would all pick the first server.
        self._turns = itertools.count(random.randrange(len(self.connections)))

    def headers(
        self, model: str = "", version: int | None = None, deadline: float | None = None
    ) -> Headers | None:
        """Those of a call. Only one with a deadline can be refused, and so names its model."""
        if deadline is None:
            return self._token or None
        return (*self._token, _model_header(model, version))

    def pick(self) -> Connection:
        """The next in turn, passing over those that have just failed."""
        connections = self.connections
        if len(connections) == 1:
            return connections[0]
        now = monotonic()
        healthy = [each for each in connections if each.shunned_until <= now] or connections
        return healthy[next(self._turns) % len(healthy)]

    def pause_after(
        self, connection: Connection, failure: Any, attempt: int, deadline: float | None
    ) -> float:
        """Seconds until the next attempt. Raises the call's error if there is to be none."""
        error = connection.error(failure)
        if attempt < self._retries and _may_pass(failure):
            if failure.code() in _UNREACHABLE and self._any_healthy():
                return 0.0
            pause = min(_FIRST_PAUSE_S * 2.0**attempt, _LONGEST_PAUSE_S) * random.uniform(0.7, 1.3)
            if deadline is None or monotonic() + pause < deadline:
                return pause
        raise error from None

    def _any_healthy(self) -> bool:
        return any(each.shunned_until <= monotonic() for each in self.connections)


def deadline_in(timeout: float | None) -> float | None:
    return None if timeout is None or timeout > 1e9 else monotonic() + timeout


def time_left(deadline: float | None) -> float | None:
    return None if deadline is None else deadline - monotonic()


@lru_cache(maxsize=64)
def _model_header(model: str, version: int | None) -> tuple[str, str]:
    """A name that a header cannot carry matches no model, and the request's own then counts."""
    return MODEL_HEADER, quote(model[:256], safe="") + (f"/{int(version)}" if version else "")


def _may_pass(failure: Any) -> bool:
    """Whether another attempt could succeed. Inference has no side effects, so one is safe."""
    if failure.code() is grpc.StatusCode.RESOURCE_EXHAUSTED:
        return any(key == RETRY_TRAILER for key, _ in failure.trailing_metadata() or ())
    return failure.code() in _UNREACHABLE


def _is_local(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
