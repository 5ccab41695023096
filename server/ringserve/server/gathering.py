"""Let requests that come close behind one another share a batch.

gRPC hands calls over one at a time, and none while a batch runs on the event loop. So however many
are waiting there, each would find the queue empty and run alone.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from ringserve.server.queue import Queue

T = TypeVar("T")

LONGEST_S = 3e-3
# The next call shows itself within this many turns of the loop, of a few microseconds each.
_TURNS = 4


class Arrivals:
    """The requests that a transport has begun to read."""

    def __init__(self) -> None:
        self.under_way = False
        """Whether the newest is still being read. An older one may have a slow sender."""
        self._begun = 0
        self._ended = asyncio.Event()

    async def of(self, reading: Awaitable[T]) -> T:
        self._begun = number = self._begun + 1
        self.under_way = True
        try:
            return await reading
        finally:
            if number == self._begun:
                self.under_way = False
            self._ended.set()

    async def next(self) -> None:
        """Wait until a read ends, if one is under way."""
        if self.under_way:
            self._ended.clear()
            await self._ended.wait()


async def gather(arrivals: Arrivals, queue: Queue, can_wait: Callable[[], bool]) -> None:
    """Wait for as long as each request that arrives joins ``queue``."""
    depth = 0
    with suppress(TimeoutError):
        async with asyncio.timeout(LONGEST_S):
            while queue.depth > depth and can_wait():
                depth = queue.depth
                for _ in range(_TURNS):
                    await asyncio.sleep(0)
                if queue.depth == depth:
                    await arrivals.next()
