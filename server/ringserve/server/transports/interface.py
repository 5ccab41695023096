"""All that a service knows of a transport, and a transport of a service.

Everything here happens on the event loop, by callbacks: a usual call needs no task.
"""

import asyncio
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

from ringserve.batch import RingserveError
from ringserve.server.memory import Lease, MemoryBudget

Message = bytes | bytearray | memoryview

# With this much unanswered or unread, a stream is no longer read, which slows its sender down.
STREAM_REQUESTS = 64
STREAM_BYTES = 8 << 20


class Handler:
    """What a service does with one call."""

    def on_message(self, message: Message, lease: Lease) -> None:
        """The caller has sent ``message``. Its lease lasts until the reply to it has gone."""

    def on_end(self) -> None:
        """The caller will send no more. A unary call gets this only if it had no message."""

    def on_abort(self, error: RingserveError) -> None:
        """The call is over, by no act of the service's. Nothing more can be sent."""

    def on_shutdown(self) -> None:
        """The server is stopping. A call that could go on for ever must now come to an end."""


class Call(ABC):
    """One gRPC call. Each message in is answered by one message out, in order, or by `finish`."""

    def __init__(
        self, metadata: Mapping[bytes, bytes], deadline: float, peer: str, memory: MemoryBudget
    ) -> None:
        self.metadata = metadata
        self.deadline = deadline
        """On the `time.monotonic` clock, and infinite if there is none."""
        self.peer = peer
        """The caller's address and port, which also tell one connection from another."""
        self.memory = memory
        self._leases: list[Lease] = []

    @abstractmethod
    def send(self, message: bytes) -> None: ...

    @abstractmethod
    def finish(self, error: RingserveError | None = None) -> None:
        """End the call after what has been sent, with the status of ``error`` or with OK."""

    def answer(self, message: bytes) -> None:
        """Send the only message of a unary call, and finish."""
        self.send(message)
        self.finish()

    @abstractmethod
    def stop_reading(self) -> None:
        """Deliver no more messages."""

    @abstractmethod
    def read_on(self) -> None:
        """A request has been given its room, so a stream that was full may be so no longer."""

    def _is_full(self) -> bool:
        if not (leases := self._leases):
            return False
        # A later request must not take the room of an earlier one, whose reply it has to follow.
        memory, last = self.memory, leases[-1]
        if last.awaited or last.share is memory.arriving or len(leases) >= STREAM_REQUESTS:
            return True
        if memory.small.used + memory.expanded.used < STREAM_BYTES:
            return False  # All the callers together hold less, which saves the sum.
        return sum([lease.nbytes for lease in leases]) >= STREAM_BYTES

    def _release(self, keep: int = 0) -> None:
        """Give back the leases of all but the ``keep`` oldest messages."""
        while len(self._leases) > keep:
            self._leases.pop().release()

    def _replied(self) -> None:
        if self._leases:
            self._leases.pop(0).release()


class Method(NamedTuple):
    open: Callable[[Call], Handler]
    """It may finish the call at once."""
    streaming: bool = False


Router = Callable[[bytes], Method]
"""The method at a path such as ``b"/package.Service/Method"``."""


class Transport(Protocol):
    dropped_connections: Counter[str]
    """By cause."""

    @property
    def connections(self) -> int: ...

    async def start(self, port: int) -> None:
        """Listen, or raise OSError."""

    async def stop(self, grace: float) -> None:
        """Take no new calls, and give those accepted ``grace`` seconds."""


_tasks: set[asyncio.Future[None]] = set()


def kept(task: asyncio.Future[None]) -> asyncio.Future[None]:
    """Keep ``task`` alive until it ends, since the loop does not."""
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task
