"""One worker's memory budget. A request holds a lease from its first byte until its reply is read.

The budget has four equal shares, so that large requests cannot shut small ones out, and so that a
request that holds memory waits only for a share further on, which rules out a deadlock:

- ``small``, for messages of up to `LARGE_BYTES` and their replies;
- ``arriving``, for larger messages, while they are received and unpacked;
- ``expanded``, for large requests from then on, with their replies;
- a reserve for what callers may send before they are given room.

Use it only from the event loop.
"""

import asyncio
from collections import OrderedDict

from ringserve.server.protocols.parsing import LARGE_BYTES

# What a call holds besides its bytes, so that a flood of empty requests is bounded too.
_CALL_BYTES = 4 << 10
_JAMMED_S = 5.0


class Share:
    """Gives room to its leases in the order in which they asked. An empty one has room for any."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0
        self.line: OrderedDict[Lease, asyncio.Future[None]] = OrderedDict()
        self._head: Lease | None = None
        self._head_since = 0.0

    def is_jammed(self, now: float) -> bool:
        """Whether its line has stood still for long. It must be asked now and then."""
        if (head := next(iter(self.line), None)) is not self._head:
            self._head, self._head_since = head, now
        return head is not None and now - self._head_since > _JAMMED_S

    def fits(self, nbytes: int) -> bool:
        return not self.used or self.used + nbytes <= self.limit

    def serve_line(self) -> None:
        while self.line and self.fits((lease := next(iter(self.line))).nbytes):
            granted = self.line.pop(lease)
            if not granted.cancelled():
                lease.hold(self)
                granted.set_result(None)


class Lease:
    """The memory of one request."""

    __slots__ = ("_held", "awaited", "nbytes", "share")

    def __init__(self, share: Share | None = None, nbytes: int = 0) -> None:
        """With a ``share``, for a message that has come already and so cannot wait."""
        self.nbytes = self._held = nbytes + _CALL_BYTES if share else 0
        """What it holds, or is waiting for."""
        self.share = share
        self.awaited: Share | None = None
        if share:
            share.used += self.nbytes

    def move(self, share: Share, nbytes: int, force: bool = False) -> asyncio.Future[None] | None:
        """Exchange what it holds for ``nbytes`` of ``share``. A future means that it must wait."""
        self.nbytes = nbytes + _CALL_BYTES
        if force or (not share.line and share.fits(self.nbytes)):
            self.hold(share)
            return None
        self.awaited = share
        granted = share.line[self] = asyncio.get_running_loop().create_future()
        return granted

    def resize(self, nbytes: int) -> None:
        """For memory that is in use already, and so cannot wait."""
        if share := self.share:
            self.nbytes = nbytes + _CALL_BYTES
            share.used += self.nbytes - self._held
            self._held = self.nbytes
            if share.line:
                share.serve_line()

    def release(self) -> None:
        if awaited := self.awaited:
            if granted := awaited.line.pop(self, None):
                granted.cancel()
            awaited.serve_line()
        self.hold(None)

    def hold(self, share: Share | None) -> None:
        before, held = self.share, self._held
        self.share, self.awaited, self._held = share, None, self.nbytes
        if share:
            share.used += self.nbytes
        if before:
            before.used -= held
            if before.line:
                before.serve_line()


class MemoryBudget:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._shares = self.small, self.arriving, self.expanded = [
            Share(limit // 4) for _ in range(3)
        ]
        self.unbidden = 0
        """Bytes that have come for messages that have no room yet."""

    def share_for(self, message_bytes: int) -> Share:
        return self.arriving if message_bytes > LARGE_BYTES else self.small

    def jammed(self, now: float) -> list[Share]:
        """The shares in which a caller that stalls harms others."""
        stuck = [share for share in self._shares if share.is_jammed(now)]
        return [*stuck, self.small] if self.exhausted else stuck

    @property
    def used(self) -> int:
        return sum(share.used for share in self._shares) + self.unbidden

    @property
    def waiting(self) -> int:
        """How many requests wait for room."""
        return sum(len(share.line) for share in self._shares)

    @property
    def exhausted(self) -> bool:
        """Whether even the reserve is used up, so that callers must be turned away."""
        return self.small.used + self.unbidden > self.limit // 2
