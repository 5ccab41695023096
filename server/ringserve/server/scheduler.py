"""Batching for one model. It knows neither gRPC nor physics.

A batch is whatever queued up while the model was busy, or came in the same turn of the event loop.
A lone request never waits. Each model has its own batcher and threads, so a flood on one cannot
hold up another. Call a batcher only from the event loop. Every job is ended, once.
"""

import asyncio
import os
import sys
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from time import monotonic

from ringserve.batch import DeadlineExceededError, RingserveError
from ringserve.runtime import Pipeline
from ringserve.server.costs import CostModel, refusal
from ringserve.server.execution import Execution, execute
from ringserve.server.job import Job, rank_of
from ringserve.server.queue import Queue
from ringserve.server.stats import ModelStats

# Less work than this is not worth waking a thread for, nor passing the GIL around.
_THREAD_S = 1e-3
_LONGEST_ON_LOOP_S = 2e-3
# A backlog of calls that each take the model this long goes faster with the loop free to read.
_BACKLOG_CALL_S = 2e-4


class Batcher:
    """The queue and the threads of one pipeline."""

    def __init__(
        self,
        pipeline: Pipeline,
        costs: CostModel,
        stats: ModelStats,
        threads: int,
        clock: Callable[[], float] = monotonic,
    ) -> None:
        self.queue = Queue(costs, pipeline.batch_cost, threads)
        self._pipeline, self._costs, self._stats = pipeline, costs, stats
        self._threads, self._clock = threads, clock
        # Its threads start on demand, and end once the batcher is collected.
        self._pool = ThreadPoolExecutor(threads, pipeline.bundle.name, give_way)
        self._lock = threading.Lock()
        """Guards the queue and the count of threads that are awake."""
        self._awake = 0
        self._dispatch_due = False
        self._last_settled = 0.0

    def screen(self, deadline: float, priority: int, caller: Hashable) -> RingserveError | None:
        """The refusal that a request would get whatever its rows, and so before they are read."""
        with self._lock:
            wait_s = self.queue.wait_s(rank_of(priority), (caller, False))
        return refusal(wait_s, 0.0, deadline - self._clock())

    def submit(self, job: Job) -> None:
        with self._lock:
            error = self.queue.admit(job, self._clock())
        if error:
            return job.end(error)
        self._dispatch_soon()

    def withdraw(self, job: Job) -> None:
        """Drop a job whose caller has left."""
        job.done = None
        with self._lock:
            self.queue.withdraw(job)

    def gauges(self) -> dict[str, float]:
        """What waits in the queue. Any thread may ask."""
        with self._lock:
            jobs = self.queue.jobs()
        arrays = [array for job in jobs for array in job.batch.arrays.values()]
        rows, nbytes = sum(map(len, arrays)), sum(array.nbytes for array in arrays)
        return {"depth": len(jobs), "rows": rows, "nbytes": nbytes}

    def _dispatch_soon(self) -> None:
        # The loop first reads every socket that is ready, so calls that came together run together.
        if not self._dispatch_due:
            self._dispatch_due = True
            asyncio.get_running_loop().call_soon(self._dispatch)

    def _dispatch(self) -> None:
        self._dispatch_due = False
        with self._lock:
            if self._awake or not self._suits_loop():
                return self._wake_threads()
            budget = _LONGEST_ON_LOOP_S / self._costs.running.seconds
            budget = min(budget, self._pipeline.batch_cost)
            parts, late = self.queue.take(budget, self._clock(), at_least_one=False)
            if not (parts or late):
                return self._wake_threads()
            self.queue.just_run = sum([part.cost for part in parts])
        self._settle(execute(self._pipeline, parts, self._clock) if parts else [], late)

    def _suits_loop(self) -> bool:
        """The loop must never wait for a device, which may be busy with another model."""
        # Not the present rate: work is slower on a thread, and would never find its way back.
        seconds = self.queue.cost * self._costs.at_load
        each_s = _THREAD_S / min(self._threads, 2)
        if self._threads > 1 and seconds > _LONGEST_ON_LOOP_S:
            each_s = _BACKLOG_CALL_S
        return seconds < each_s * self.queue.depth and not self._pipeline.offloaded

    def _wake_threads(self) -> None:
        queue, wanted = self.queue, self.queue.depth
        queue.just_run = 0.0
        if wanted and not self._pipeline.offloaded:
            worth_a_thread = _THREAD_S / self._costs.running.seconds
            soon_free = self._awake and sum(queue.running) < worth_a_thread
            wanted = int(queue.cost / worth_a_thread) or not soon_free
        for _ in range(min(wanted, self._threads - self._awake)):
            self._awake += 1
            self._pool.submit(self._work, asyncio.get_running_loop())

    def _work(self, loop: asyncio.AbstractEventLoop) -> None:
        """A thread takes its own next batch, so that it never waits for a busy loop."""
        queue, go_on = self.queue, True
        while go_on:
            with self._lock:
                # Leave the other idle threads their share.
                share = queue.cost / (self._awake - len(queue.running)) + 1
                budget = min(share, self._pipeline.batch_cost)
                parts, late = queue.take(budget, self._clock(), at_least_one=True)
                queue.running.append(cost := sum([part.cost for part in parts]))
            executions = execute(self._pipeline, parts, self._clock) if parts else []
            with self._lock:
                queue.running.remove(cost)
                go_on = queue.depth > 0 and not self._suits_loop()
                self._awake -= not go_on
            loop.call_soon_threadsafe(self._settle, executions, late)

    def _settle(self, executions: list[Execution], late: list[Job]) -> None:
        for job in late:
            waited = f"after {1e3 * (self._clock() - job.arrived):.1f} ms in the queue"
            remedy = "allow more time, or use another server"
            job.end(DeadlineExceededError(f"refused: {waited}, too little time is left; {remedy}"))
        for done in executions:
            if isinstance(done.outcome, RingserveError):
                done.parts[0].job.end(done.outcome)
                self.withdraw(done.parts[0].job)
            else:
                for part, answer in zip(done.parts, done.outcome, strict=True):
                    part.job.answer(part, answer)
        for done in executions:
            self._learn_from(done)
        asyncio.get_running_loop().call_soon(self._stats.sum_answers)
        if self.queue.depth:
            self._dispatch_soon()

    def _learn_from(self, done: Execution) -> None:
        if isinstance(done.outcome, RingserveError):
            self._stats.busy_s += done.seconds
            return
        cost = sum([part.cost for part in done.parts])
        since, now = max(self._last_settled, done.parts[0].job.arrived), self._clock()
        self._costs.running.observe(cost, done.seconds)
        self._costs.draining.observe(cost, now - since)
        self._last_settled = now
        self._stats.count_batch(done.events, done.seconds, done.outputs, done.trace)


def give_way() -> None:
    """Let the event loop go before this thread. Only on Linux is niceness a thread's own."""
    if sys.platform == "linux":
        # Nicer still would starve the models whenever another program is busy.
        os.nice(5)
