"""Small calls made in the same turn of the event loop share one message.

A gRPC call costs several times what a ring does. Nothing waits for company: a message leaves as
soon as the loop has run the callers that were ready. Each call keeps its own deadline,
cancellation and error.
"""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Mapping
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from ringserve.batch import DeadlineExceededError, Floats, InternalError, InvalidArgumentError
from ringserve.batch.convert import as_rows
from ringserve.batch.jagged import flattened
from ringserve.client.replies import IdentifyReply

_SMALL_BYTES = 48 << 10
# Beyond these a message gains little, and the server would idle while it is put together.
_MAX_CALLS = 50
_MAX_BYTES = 256 << 10

Send = Callable[
    [str, int | None, str | None, Mapping[str, Any], float | None], Awaitable[IdentifyReply]
]


class Route(NamedTuple):
    """What the calls in one message must have in common."""

    model: str
    version: int | None
    checksum: str | None
    details: bool
    priority: int | None


_Key = tuple[Route, int, int]


class _Call(NamedTuple):
    hits: Floats
    tracks: Floats
    deadline: float | None
    reply: asyncio.Future[IdentifyReply]


def small_event(hits: Any, tracks: Any) -> tuple[Floats, Floats] | None:
    """The rows, if they are one event that is worth merging."""
    if type(hits) is not np.ndarray or type(tracks) is not np.ndarray:
        given = {"hits": hits, "tracks": tracks}
        if flattened(given) is not given:
            return None
    hits, tracks = as_rows("hits", hits), as_rows("tracks", tracks)
    small = hits.ndim == tracks.ndim == 2 and hits.nbytes + tracks.nbytes <= _SMALL_BYTES
    return (hits, tracks) if small else None


class Merger:
    """Collects single events for `identify`."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._waiting: dict[asyncio.AbstractEventLoop, dict[_Key, list[_Call]]] = {}
        self._in_flight: set[asyncio.Task[None]] = set()

    def add(
        self, route: Route, hits: Floats, tracks: Floats, deadline: float | None
    ) -> asyncio.Future[IdentifyReply]:
        loop = asyncio.get_running_loop()
        if (waiting := self._waiting.get(loop)) is None:
            waiting = self._waiting[loop] = {}
            loop.call_soon(self._flush, loop)
        reply = loop.create_future()
        key = route, hits.shape[1], tracks.shape[1]
        waiting.setdefault(key, []).append(_Call(hits, tracks, deadline, reply))
        return reply

    def _flush(self, loop: asyncio.AbstractEventLoop) -> None:
        for key, calls in self._waiting.pop(loop).items():
            first = nbytes = 0
            for last, call in enumerate(calls, 1):
                nbytes += call.hits.nbytes + call.tracks.nbytes
                if last == len(calls) or last - first == _MAX_CALLS or nbytes >= _MAX_BYTES:
                    self._start(key, calls[first:last])
                    first, nbytes = last, 0

    def _start(self, key: _Key, calls: list[_Call]) -> None:
        if not (calls := [call for call in calls if not call.reply.done()]):
            return
        task = asyncio.create_task(self._exchange(key, calls))
        self._in_flight.add(task)
        task.add_done_callback(self._in_flight.discard)
        _cancel_when_abandoned(task, calls)

    async def _exchange(self, key: _Key, calls: list[_Call]) -> None:
        deadlines = [call.deadline for call in calls if call.deadline is not None]
        latest = max(deadlines) if len(deadlines) == len(calls) else None
        timers = _own_timers(calls, latest)
        route = key[0]
        try:
            given = _joined(calls) | {"details": route.details, "priority": route.priority}
            merged = await self._send(route.model, route.version, route.checksum, given, latest)
        except asyncio.CancelledError:
            for call in calls:
                call.reply.cancel()
            raise
        except Exception as error:
            self._recover(key, calls, error)
        else:
            first = 0
            for call in calls:
                last = first + len(call.tracks)
                if not call.reply.done():
                    call.reply.set_result(merged.rows(first, last))
                first = last
        finally:
            for timer in timers:
                timer.cancel()

    def _recover(self, key: _Key, calls: list[_Call], error: Exception) -> None:
        if len(calls) > 1 and _halves_may_pass(error):
            self._start(key, calls[: len(calls) // 2])
            self._start(key, calls[len(calls) // 2 :])
            return
        for call in calls:
            if not call.reply.done():
                call.reply.set_exception(copy.copy(error))


def _halves_may_pass(error: Exception) -> bool:
    """Whether it may be one call's own, or come from the size. An overload would only grow."""
    if isinstance(error, DeadlineExceededError):
        return error.too_large
    return isinstance(error, InvalidArgumentError | InternalError)


def _joined(calls: list[_Call]) -> dict[str, Any]:
    if len(calls) == 1:
        return {"hits": calls[0].hits, "tracks": calls[0].tracks}
    hits, tracks = [call.hits for call in calls], [call.tracks for call in calls]
    return {
        "hits": np.concatenate(hits),
        "tracks": np.concatenate(tracks),
        "hit_counts": np.array(list(map(len, hits))),
        "track_counts": np.array(list(map(len, tracks))),
    }


def _own_timers(calls: list[_Call], latest: float | None) -> list[asyncio.TimerHandle]:
    """Timers for the calls that are due before the message is, beyond the loop's 1 ms tick."""
    loop, now = asyncio.get_running_loop(), monotonic()
    return [
        loop.call_later(call.deadline - now, _expire, call.reply)
        for call in calls
        if call.deadline is not None and (latest is None or call.deadline < latest - 1e-3)
    ]


def _expire(reply: asyncio.Future[IdentifyReply]) -> None:
    if not reply.done():
        reply.set_exception(DeadlineExceededError("the deadline passed before the reply came"))


def _cancel_when_abandoned(task: asyncio.Task[None], calls: list[_Call]) -> None:
    """Cancel the message once no caller waits for it, watching one caller at a time."""
    if task.done():
        return
    if waiting := next((call for call in calls if not call.reply.done()), None):
        waiting.reply.add_done_callback(lambda _: _cancel_when_abandoned(task, calls))
    else:
        task.cancel()
