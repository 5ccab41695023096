"""The listening socket of the default transport, and the connections that it has accepted."""

import asyncio
import resource
import socket
from collections import Counter
from contextlib import suppress
from functools import partial
from time import monotonic

from ringserve.batch import UnavailableError
from ringserve.server.memory import MemoryBudget
from ringserve.server.settings import Settings, host_and_port
from ringserve.server.transports.interface import Router
from ringserve.server.transports.nghttp2.connection import HANDSHAKE_S, Connection
from ringserve.server.transports.security import Credentials

_INSPECTION_S = 0.1
# For the probes, the metrics and the models' files.
_SPARE_DESCRIPTORS = 256


class Listener:
    def __init__(
        self, settings: Settings, route: Router, memory: MemoryBudget, credentials: Credentials
    ) -> None:
        self.settings, self.route, self.memory = settings, route, memory
        self.dropped_connections: Counter[str] = Counter()
        self.stopping = False
        self._credentials = credentials
        self._connections: dict[Connection, None] = {}
        """Oldest first."""
        self._handshakes: dict[asyncio.Task[None], None] = {}
        self._all_closed = asyncio.Event()

    @property
    def connections(self) -> int:
        return len(self._connections)

    async def start(self, port: int) -> None:
        host = self.settings.host
        listening = socket.create_server(
            (host, port),
            family=socket.AF_INET6 if ":" in host else socket.AF_INET,
            backlog=socket.SOMAXCONN,
            # With one worker it would let a second server share the port unnoticed.
            reuse_port=self.settings.workers > 1,
            dualstack_ipv6=host == "::",
        )
        listening.setblocking(False)
        self._accepting = asyncio.create_task(self._accept(listening))
        self._inspecting = asyncio.create_task(self._inspect())

    async def stop(self, grace: float) -> None:
        self.stopping = True
        for task in (self._accepting, *self._handshakes):
            task.cancel()
        for connection in list(self._connections):
            connection.retire()
            for call in list(connection.calls.values()):
                call.shut_down()
        with suppress(TimeoutError):
            async with asyncio.timeout(grace):
                while self._connections:
                    self._all_closed.clear()
                    await self._all_closed.wait()
        self._inspecting.cancel()
        for connection in list(self._connections):
            connection.lost_as = UnavailableError
            connection.abort()
        await asyncio.sleep(0)

    def attach(self, connection: Connection) -> None:
        self._connections[connection] = None
        if self.stopping:
            connection.retire()

    def detach(self, connection: Connection) -> None:
        self._connections.pop(connection, None)
        if not self._connections:
            self._all_closed.set()

    async def _accept(self, listening: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        with listening:
            while True:
                try:
                    accepted, address = await loop.sock_accept(listening)
                except OSError:
                    await asyncio.sleep(_INSPECTION_S)  # Out of descriptors, most likely.
                    continue
                if not self._make_room():
                    accepted.close()
                    continue
                task = asyncio.create_task(self._shake_hands(accepted, host_and_port(*address[:2])))
                self._handshakes[task] = None
                task.add_done_callback(self._handshakes.pop)

    def _make_room(self) -> bool:
        """At the limit of open files, a new connection takes the place of the oldest idle one."""
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        limit = max(files - _SPARE_DESCRIPTORS, files // 2)
        if len(self._connections) + len(self._handshakes) < limit:
            return True
        self.dropped_connections["limit"] += 1
        if idle := next((c for c in self._connections if not (c.calls or c.closed)), None):
            idle.abort()
            return True
        return bool(self._handshakes) and next(iter(self._handshakes)).cancel()

    async def _shake_hands(self, accepted: socket.socket, peer: str) -> None:
        tls = self._credentials.tls
        try:
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            accepted.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            await asyncio.get_running_loop().connect_accepted_socket(
                partial(Connection, self, peer),
                accepted,
                ssl=tls.context if tls else None,
                ssl_handshake_timeout=HANDSHAKE_S if tls else None,
            )
        except OSError:
            self.dropped_connections["handshake"] += 1

    async def _inspect(self) -> None:
        while True:
            await asyncio.sleep(_INSPECTION_S)
            jammed = self.memory.jammed(now := monotonic())
            for connection in list(self._connections):
                connection.inspect(now, jammed)
