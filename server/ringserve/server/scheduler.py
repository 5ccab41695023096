"""Batching for one model. It knows neither gRPC nor physics.

A batch is whatever queued up while the model was busy, or came close behind another request. A lone
request never waits. Each model has its own lane and threads, so a flood on one cannot hold up
another. Call a lane only from the event loop. Every caller gets an answer or an error.
"""

import asyncio
import copy
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from time import monotonic

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Batch, RingserveError, concatenate, edges_within
from ringserve.runtime import Pipeline
from ringserve.server.answer import Answer
from ringserve.server.deadlines import check_wait, check_work
from ringserve.server.execution import Execution, execute
from ringserve.server.gathering import Arrivals
from ringserve.server.pace import Pace
from ringserve.server.priority import give_way
from ringserve.server.queue import Entry, Queue
from ringserve.server.tally import Tally

# Requests that cost about as little as a gRPC call run on the loop, a short batch at a time. That
# saves two thread wake-ups, and a flood of them would fill the loop anyway.
INLINE_S = 500e-6
_INLINE_BATCH_S = 2e-3
# On a crowded loop, a reply waits about this long for its turn to leave.
_CROWDED_REPLY_S = 2e-3
# Less work than this waits for a running batch to end. A further thread would halve the batches,
# and cost more in passing the GIL around than it gains.
THREAD_S = 1e-3


class Lane:
    """The queue and the threads of one pipeline."""

    def __init__(self, pipeline: Pipeline, pace: Pace, queue: Queue, threads: int) -> None:
        self.queue = queue
        self.tally = Tally()
        self._pipeline = pipeline
        self._pace = pace
        self._queue_pace = copy.copy(pace)
        """How fast the queue moves, with the time that the loop gives to arrivals."""
        self._threads = threads
        # The loop must never wait for a device, which may be busy with another model.
        self._inline_s = 0.0 if pipeline.offloaded else INLINE_S
        self._thread_s = 1e-6 if pipeline.offloaded else THREAD_S
        # Its threads start on demand, and end once the lane is collected.
        self._pool = ThreadPoolExecutor(self._threads, pipeline.bundle.name, give_way)
        self._lock = threading.Lock()
        """Guards the queue and the three counts below."""
        self._awake = 0
        self._running = 0
        self._running_cost = 0.0
        self._dispatch_due = self._crowded = self._on_loop = False
        self._gathering: asyncio.Task[None] | None = None
        self._gathering_since = 0.0

    async def submit(self, batch: Batch, deadline: float, arrivals: Arrivals) -> Answer:
        """Answer ``batch`` by ``deadline``, on the `time.monotonic` clock, or refuse it at once."""
        costs = self._pipeline.cost(batch)
        cost, now = sum(costs.tolist()), monotonic()
        self._refuse_if_late(cost, deadline - now)
        whole = cost <= self._pipeline.batch_cost or batch.events == 1
        parts = [(batch, cost)] if whole else _parts(batch, costs, self._pipeline.batch_cost)
        future = asyncio.get_running_loop().create_future
        entries = [Entry(part, its_cost, now, deadline, future()) for part, its_cost in parts]
        with self._lock:
            self.queue.push(entries)
        self._dispatch_soon(arrivals)
        try:
            if len(entries) == 1:
                return await entries[0].answer
            return _joined([await entry.answer for entry in entries])
        except BaseException:
            for entry in entries:
                with self._lock:
                    self.queue.withdraw(entry)
                if not entry.answer.cancel() and not entry.answer.cancelled():
                    entry.answer.exception()  # Or asyncio logs it as never retrieved.
            # The traceback holds this frame; leave no way from it back to the error.
            del entries, entry
            raise

    def screen(self, remaining_s: float, arrivals: Arrivals) -> None:
        """Note a request, and refuse it if the queue is too long whatever it holds."""
        if self._on_loop:
            arrivals.count += 1
        if remaining_s < math.inf:
            check_wait(self._wait_s(), remaining_s)

    def _refuse_if_late(self, cost: float, remaining_s: float) -> None:
        if remaining_s < math.inf:
            parts = min(self._threads, max(1, cost // self._pipeline.batch_cost))
            wait_s, own_s = self._wait_s(), self._pace.predict(cost / parts)
            if not wait_s and own_s > remaining_s:
                self._pace.doubt()
            check_work(wait_s, own_s, remaining_s)

    def _wait_s(self) -> float:
        ahead = self.queue.cost + self._running_cost
        threads = 1 if self._on_loop else self._threads
        # The longer a rush of calls has lasted, the longer it is likely to go on.
        return self._held_s() + (self._queue_pace.predict(ahead / threads) if ahead else 0.0)

    def _held_s(self) -> float:
        return monotonic() - self._gathering_since if self._gathering else 0.0

    def _dispatch_soon(self, arrivals: Arrivals) -> None:
        if not self._dispatch_due:
            self._dispatch_due = True
            asyncio.get_running_loop().call_soon(self._dispatch, arrivals)

    def _dispatch(self, arrivals: Arrivals) -> None:
        if (self._crowded or arrivals.under_way) and self._suits_loop():
            self._gathering_since = monotonic()
            self._gathering = asyncio.create_task(self._gather_and_start(arrivals))
        else:
            self._start(arrivals)

    async def _gather_and_start(self, arrivals: Arrivals) -> None:
        await arrivals.pause()
        self._start(arrivals)

    def _start(self, arrivals: Arrivals) -> None:
        held_s, self._gathering, self._dispatch_due = self._held_s(), None, False
        with self._lock:
            entries = self._take_for_loop(held_s) if self._suits_loop() else []
            self._on_loop = bool(entries) or (self._on_loop and not self.queue.depth)
            self._crowded = len(entries) + self.queue.depth > 1
            if not entries:
                self._wake_threads()
                return
        self._settle(execute(self._pipeline, entries), held_s)
        if self.queue.depth:
            self._dispatch_soon(arrivals)

    def _suits_loop(self) -> bool:
        if self._awake or not (depth := self.queue.depth):
            return False
        # Not the present pace: work is slower on a thread, and would never find its way back.
        return self._pace.when_calm(self.queue.cost / depth) < self._inline_s

    def _take_for_loop(self, held_s: float) -> list[Entry]:
        budget = min(self._pace.cost_within(_INLINE_BATCH_S), self._pipeline.batch_cost)
        spare_s = min(held_s, _CROWDED_REPLY_S)
        return self.queue.take(budget, self._pace, monotonic() + spare_s, at_least_one=False)

    def _wake_threads(self) -> None:
        worth = int(self._pace.predict(self.queue.cost) / self._thread_s) or int(not self._awake)
        for _ in range(min(worth, self.queue.depth, self._threads - self._awake)):
            self._awake += 1
            self._pool.submit(self._empty_queue, asyncio.get_running_loop())

    def _empty_queue(self, loop: asyncio.AbstractEventLoop) -> None:
        """A thread takes its own next batch, so that it never waits for a busy loop."""
        while True:
            with self._lock:
                # Leave the other idle threads their share.
                share = self.queue.cost / (self._awake - self._running) + 1
                entries = self.queue.take(
                    min(share, self._pipeline.batch_cost), self._pace, monotonic()
                )
                if not entries:
                    self._awake -= 1
                    return
                cost = sum([entry.cost for entry in entries])
                self._running += 1
                self._running_cost += cost
            executions = execute(self._pipeline, entries)
            with self._lock:
                self._running -= 1
                self._running_cost = self._running_cost - cost if self._running else 0.0
            loop.call_soon_threadsafe(self._settle, executions)

    def _settle(self, executions: list[Execution], held_s: float = 0.0) -> None:
        tally = self.tally
        for done in executions:
            tally.busy_s += done.seconds
            if isinstance(done.outcomes, RingserveError):
                if not done.entries[0].answer.done():
                    done.entries[0].answer.set_exception(done.outcomes)
                continue
            tally.batch.observe(done.events)
            for momentum_bin, rows in done.trace.counts.items():
                tally.bins[momentum_bin] += rows
            cost = 0.0
            for entry, answer in zip(done.entries, done.outcomes, strict=True):
                cost += entry.cost
                if not entry.answer.done():
                    entry.answer.set_result(answer)
            self._pace.observe(cost, done.seconds)
            self._queue_pace.observe(cost, done.seconds + held_s / len(executions))


def _parts(batch: Batch, costs: NDArray[np.float64], budget: float) -> list[tuple[Batch, float]]:
    """In parts, a large request can use several threads, and stop early if its caller leaves."""
    edges = edges_within(costs, budget)
    return list(zip(batch.cut(edges), np.add.reduceat(costs, edges[:-1]).tolist(), strict=True))


def _joined(parts: list[Answer]) -> Answer:
    return Answer(
        concatenate([part.outputs for part in parts]),
        parts[0].queue_s,
        sum(part.features_s for part in parts),
        sum(part.inference_s for part in parts),
        max(part.batch_size for part in parts),
        max(part.batch_requests for part in parts),
    )
