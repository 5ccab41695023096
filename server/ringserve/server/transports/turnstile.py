"""Large messages are unpacked one at a time, since that triples their memory."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ringserve.batch import ResourceExhaustedError


class Turnstile:
    """Holds at most ``max_bytes`` of messages, or one of any size."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._nbytes = 0
        self._lock = asyncio.Lock()

    @asynccontextmanager
    async def turn(self, nbytes: int) -> AsyncIterator[None]:
        if self._nbytes and self._nbytes + nbytes > self._max_bytes:
            raise ResourceExhaustedError(
                f"the queue is full, with {self._nbytes:,} bytes of large messages waiting; "
                "try again shortly, or on another server"
            )
        self._nbytes += nbytes
        try:
            async with self._lock:
                yield
        finally:
            self._nbytes -= nbytes
