"""One gRPC channel to one server, and what is known of that server's health."""

import ipaddress
from time import monotonic
from types import ModuleType
from typing import Any

import grpc

from ringserve.batch import DeadlineExceededError, RingserveError, UnavailableError
from ringserve.batch.errors import error_for
from ringserve.client.security import Tls
from ringserve.v1.raw import SERVICE, TOO_LARGE_TRAILER

_UNREACHABLE_S = 1.0
_MISSES_ALLOWED = 1
_FIRST_REST_S, _LONGEST_REST_S = 5.0, 60.0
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


class Server:
    """One address. Its connections share this record."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.resting_until = 0.0
        """Until then it is out of the rotation, if there is any other."""
        self.misses = 0
        """Deadlines missed in a row."""
        self._rest_s = _FIRST_REST_S

    def error(self, failure: Any) -> RingserveError:
        """A failed call as one of our errors, which names this server. It counts against it."""
        if isinstance(failure, RingserveError):
            error = type(failure)(f"{failure} (server {self.address})")
        elif (code := failure.code()) in _UNREACHABLE:
            self.resting_until = monotonic() + _UNREACHABLE_S
            error = UnavailableError(
                f"no answer from a server at {self.address}: {failure.details()}"
            )
        else:
            error = error_for(code.name, f"{failure.details()} (server {self.address})")
            if isinstance(error, DeadlineExceededError):
                error.too_large = has_trailer(failure, TOO_LARGE_TRAILER)
                if not error.too_large:
                    self._missed()
        error.server = self.address
        return error

    def _missed(self) -> None:
        """A rest, which doubles each time that the first call after it misses too."""
        self.misses += 1
        if self.misses <= _MISSES_ALLOWED:
            self._rest_s = _FIRST_REST_S
        elif (now := monotonic()) >= self.resting_until:
            self.resting_until = now + self._rest_s
            self._rest_s = min(2 * self._rest_s, _LONGEST_REST_S)


class Connection:
    """One channel, with a callable for each method."""

    def __init__(self, library: ModuleType, server: Server, tls: Tls | None) -> None:
        options: list[tuple[str, int | str]] = list(_OPTIONS)
        if is_local(server.address):
            options.append(("grpc.enable_http_proxy", 0))
        if tls and tls.server_name:
            options.append(("grpc.ssl_target_name_override", tls.server_name))
        self.server = server
        self.channel = (
            library.secure_channel(server.address, tls.credentials(), options)
            if tls
            else library.insecure_channel(server.address, options)
        )
        self.methods: dict[str, Any] = {}
        for name in ("Identify", "FilterHits", "Run", "ListModels"):
            self.methods[name] = self.channel.unary_unary(
                f"/{SERVICE}/{name}", _registered_method=True
            )
        for name in ("IdentifyStream", "FilterHitsStream", "RunStream"):
            self.methods[name] = self.channel.stream_stream(f"/{SERVICE}/{name}")

    def error(self, failure: Any) -> RingserveError:
        return self.server.error(failure)


def has_trailer(failure: Any, name: str) -> bool:
    return any(key == name for key, _ in failure.trailing_metadata() or ())


def is_one_host(address: str) -> bool:
    """Whether it cannot be a name with several servers behind it."""
    return is_local(address) or _ip(address) is not None


def is_local(address: str) -> bool:
    return address.rpartition(":")[0] == "localhost" or bool(
        (ip := _ip(address)) and ip.is_loopback
    )


def _ip(address: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(address.rpartition(":")[0].strip("[]"))
    except ValueError:
        return None
