"""The bounded queue of one model, and how a batch is taken from it."""

from asyncio import Future
from collections import deque
from dataclasses import dataclass

from ringserve.batch import Batch, DeadlineExceededError, ResourceExhaustedError
from ringserve.server.answer import Answer
from ringserve.server.pace import Pace

# What a waiting call holds besides its rows, so that a flood of empty requests is bounded too.
_CALL_BYTES = 8 << 10


@dataclass(slots=True, eq=False)
class Entry:
    """A request, or a part of a large one. Times are on the `time.monotonic` clock."""

    batch: Batch
    cost: float
    arrived: float
    deadline: float
    answer: Future[Answer]
    rows: int = 0
    nbytes: int = 0
    waiting: bool = False


class Queue:
    """First in, first out. Not thread-safe: its lane holds a lock around it."""

    def __init__(self, max_rows: int, max_bytes: int) -> None:
        self._max_rows, self._max_bytes = max_rows, max_bytes
        self._entries: deque[Entry] = deque()
        self.depth = self.rows = self.nbytes = 0
        self.cost = 0.0

    def push(self, entries: list[Entry]) -> None:
        """Add all the parts of a request or none. An empty queue takes any request."""
        rows, nbytes = self.rows, self.nbytes
        for entry in entries:
            entry.rows = sum(map(len, entry.batch.arrays.values()))
            entry.nbytes = entry.batch.nbytes + _CALL_BYTES
            rows += entry.rows
            nbytes += entry.nbytes
        if self.depth and (rows > self._max_rows or nbytes > self._max_bytes):
            raise ResourceExhaustedError(
                f"the queue is full, with {self.rows:,} rows and {self.nbytes:,} bytes waiting; "
                "try again shortly, or on another server"
            )
        self.rows, self.nbytes = rows, nbytes
        for entry in entries:
            entry.waiting = True
            self.depth += 1
            self.cost += entry.cost
        self._entries.extend(entries)

    def withdraw(self, entry: Entry) -> None:
        """Give back the room of an entry whose caller has left."""
        if entry.waiting:
            self._release(entry)
            # Sweeping now and then frees the rows without a search for each entry.
            if len(self._entries) > 2 * self.depth:
                self._entries = deque(other for other in self._entries if other.waiting)

    def take(self, budget: float, pace: Pace, now: float, at_least_one: bool = True) -> list[Entry]:
        """The next batch: as many as fit in ``budget`` without making one of them late."""
        taken: list[Entry] = []
        cost, earliest = 0.0, float("inf")
        while self._entries:
            entry = self._entries[0]
            if entry.waiting and not entry.answer.done():
                if now + pace.predict(entry.cost) > entry.deadline:
                    entry.answer.get_loop().call_soon_threadsafe(_refuse, entry, now)
                else:
                    cost, earliest = cost + entry.cost, min(earliest, entry.deadline)
                    full = cost > budget or now + pace.predict(cost) > earliest
                    if full and (taken or not at_least_one):
                        break
                    taken.append(entry)
            self._entries.popleft()
            if entry.waiting:
                self._release(entry)
        return taken

    def _release(self, entry: Entry) -> None:
        entry.waiting = False
        self.depth -= 1
        self.rows -= entry.rows
        self.nbytes -= entry.nbytes
        self.cost = self.cost - entry.cost if self.depth else 0.0


def _refuse(entry: Entry, now: float) -> None:
    if not entry.answer.done():
        entry.answer.set_exception(
            DeadlineExceededError(
                f"refused: after {1e3 * (now - entry.arrived):.1f} ms in the queue, too little "
                "time is left; allow more time, or use another server"
            )
        )
