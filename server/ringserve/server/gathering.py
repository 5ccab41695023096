"""Take in the calls that are waiting in gRPC before a batch runs on the event loop.

gRPC hands calls over one at a time, and none during such a batch. Left there, each would find the
queue empty and run alone, while a backlog grew that no limit or deadline check could see.
"""

import asyncio
from collections.abc import Awaitable
from time import monotonic
from typing import TypeVar

T = TypeVar("T")

# Even a flood that never pauses leaves the model some turns.
_LONGEST_S = 10e-3
_SLOW_READ_S = 1e-3
# The next call shows itself within this many turns of the loop, of a few microseconds each.
_TURNS = 4


class Arrivals:
    """The requests that come by one method."""

    def __init__(self) -> None:
        self.count = 0
        """Those for models that run on the loop. A flood on another is not worth waiting out."""
        self._newest: object = None
        self._read = asyncio.Event()

    @property
    def under_way(self) -> bool:
        """Whether the newest is still being read. An older one may have a slow sender."""
        return self._newest is not None

    async def read(self, reading: Awaitable[T]) -> T:
        self._newest = reading
        try:
            return await reading
        finally:
            if self._newest is reading:
                self._newest = None
            self._read.set()

    async def pause(self) -> None:
        """Wait until no request comes close behind the last."""
        seen, give_up = -1, monotonic() + _LONGEST_S
        while seen != self.count and monotonic() < give_up:
            seen = self.count
            for _ in range(_TURNS):
                await asyncio.sleep(0)
            if self.under_way:
                await self._end_of_a_read()

    async def _end_of_a_read(self) -> None:
        self._read.clear()
        try:
            async with asyncio.timeout(_SLOW_READ_S):
                await self._read.wait()
        except TimeoutError:
            self._newest = None
