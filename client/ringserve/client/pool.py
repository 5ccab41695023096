"""A client's connections: whose turn it is, and whether and when to try again.

gRPC's round robin spreads calls over the addresses behind one name. Its retry policy cannot move a
call to another name and stops at five attempts, so that part is here.
"""

import asyncio
import itertools
import os
import random
import threading
from collections.abc import Callable, Collection, Sequence
from time import monotonic
from types import ModuleType
from typing import Any

import grpc

from ringserve.batch import (
    DeadlineExceededError,
    NotFoundError,
    ResourceExhaustedError,
    UnavailableError,
    UsageError,
)
from ringserve.client.connection import Connection, Server, has_trailer, is_local, is_one_host
from ringserve.client.security import Tls, checked_token
from ringserve.v1.raw import RETRY_TRAILER

DEFAULT_ADDRESS = "localhost:8001"
DEFAULT_RETRIES = 8
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.01, 1.0


class Pool:
    """Thread-safe. ``library`` is ``grpc`` or ``grpc.aio``.

    A channel belongs to the process and the event loop that opened it. So none is opened before
    the first call, and a call from another process or loop opens its own.
    """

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
        if token is not None and not tls and not all(map(is_local, names)):
            raise UsageError("without TLS the token would cross the network in the clear; pass tls")
        self.headers = (
            None if token is None else (("authorization", f"Bearer {checked_token(token)}"),)
        )
        if tls:
            tls.credentials()  # A wrong file is an error now, and not at the first call.
        self.servers = [Server(name) for name in names]
        self.retries = retries
        self._library, self._tls, self._each = library, tls, connections
        self._owner: Callable[[], object] = (
            asyncio.get_running_loop if library is grpc.aio else os.getpid
        )
        self._open: dict[object, list[Connection]] = {}
        self._opening = threading.Lock()
        # A random start, or a farm of short jobs would all pick the first server.
        self._turns = itertools.count(random.randrange(len(names) * connections))

    @property
    def connections(self) -> list[Connection]:
        if found := self._open.get(owner := self._owner()):
            return found
        with self._opening:
            for gone in [key for key in self._open if _is_closed_loop(key)]:
                del self._open[gone]
            if owner not in self._open:
                self._open[owner] = [
                    Connection(self._library, server, self._tls)
                    for server in self.servers * self._each
                ]
            return self._open[owner]

    def release(self) -> list[Connection]:
        """The connections that this process or loop opened, for it to close."""
        return self._open.pop(self._owner(), [])

    def pick(self, without: Collection[Server] = ()) -> Connection:
        """The next in turn, passing over servers that are resting."""
        connections = self.connections
        if len(connections) == 1:
            return connections[0]
        now = monotonic()
        left = [each for each in connections if each.server not in without] or connections
        healthy = [each for each in left if each.server.resting_until <= now] or left
        return healthy[next(self._turns) % len(healthy)]


class Retries:
    """The further attempts of one call. Inference has no side effects, so each is safe."""

    def __init__(self, pool: Pool, deadline: float | None, pinned: bool) -> None:
        self._pool, self._deadline, self._pinned = pool, deadline, pinned
        self._attempts = 0
        self._declined: set[Server] = set()
        """Servers that lack the model, or that have no time for this call."""

    def pause_after(self, connection: Connection, failure: Any) -> float:
        """Seconds until the next attempt. Raises the call's error if there is to be none."""
        error, now = connection.error(failure), monotonic()
        pause = self._pause(connection.server, error, failure, now) if self._pool.retries else None
        if pause is None or (self._deadline is not None and now + pause >= self._deadline):
            raise error from None
        return pause

    def pick(self) -> Connection:
        return self._pool.pick(self._declined)

    def _pause(self, server: Server, error: Exception, failure: Any, now: float) -> float | None:
        if isinstance(error, NotFoundError | DeadlineExceededError):
            self._declined.add(server)
        others = [each for each in self._pool.servers if each not in self._declined]
        any_healthy = any(each.resting_until <= now for each in others)
        if isinstance(error, NotFoundError) and others:
            return 0.0
        full = isinstance(error, ResourceExhaustedError) and has_trailer(failure, RETRY_TRAILER)
        # A caller with no deadline would rather wait for room than fail.
        patient = full and self._deadline is None
        if (attempt := self._attempts) >= self._pool.retries and not patient:
            return None
        self._attempts += 1
        if isinstance(error, NotFoundError):
            return 0.0 if self._pinned and not is_one_host(server.address) else None
        if isinstance(error, DeadlineExceededError):
            return 0.0 if any_healthy and not error.too_large else None
        if isinstance(error, UnavailableError) and any_healthy:
            return 0.0
        if full or isinstance(error, UnavailableError):
            pause = min(_FIRST_PAUSE_S * 2.0 ** min(attempt, 16), _LONGEST_PAUSE_S)
            return pause * random.uniform(0.7, 1.3)
        return None


def _is_closed_loop(owner: object) -> bool:
    return isinstance(owner, asyncio.AbstractEventLoop) and owner.is_closed()


def deadline_in(timeout: float | None) -> float | None:
    return None if timeout is None or timeout > 1e9 else monotonic() + timeout


def time_left(deadline: float | None) -> float | None:
    return None if deadline is None else deadline - monotonic()
