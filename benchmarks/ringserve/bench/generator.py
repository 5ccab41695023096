"""Closed-loop and open-loop load, from one event loop."""

import asyncio
import itertools
import random
import time
from collections.abc import Iterator, Sequence
from time import perf_counter

import grpc
import numpy as np
import uvloop

from ringserve.bench.load import Load
from ringserve.bench.protocols import Target
from ringserve.bench.results import Result, Sample, summarise
from ringserve.bench.senders import Send, StreamSender, unary_sender
from ringserve.client import Tls
from ringserve.client.pool import Pool
from ringserve.server.heap import settle_heap

# An open loop holds no more than this in flight, nor waits longer for it after the last send.
_MAX_IN_FLIGHT = 5000
_STRAGGLERS_S = 10.0
_REPLIES_KEPT = 2000


def measure(
    address: str,
    targets: Sequence[Target],
    load: Load,
    tls: Tls | None = None,
    token: str | None = None,
) -> list[Result]:
    """Apply ``load`` to the server, and give a result for each target. Nothing is retried."""

    async def run() -> list[Result]:
        pool = Pool(grpc.aio, address, tls, token, load.connections, retries=0)
        try:
            return await _Run(pool, targets, load).results()
        finally:
            for connection in pool.connections:
                await connection.channel.close()

    settle_heap()
    return uvloop.run(run())


class _Run:
    def __init__(self, pool: Pool, targets: Sequence[Target], load: Load) -> None:
        self._targets, self._load = targets, load
        self._senders = [
            itertools.cycle([self._sender(pool, c.channel, t) for c in pool.connections])
            for t in targets
        ]
        self._requests = [itertools.cycle(target.requests) for target in targets]
        weights = [target.weight for target in targets]
        self._turns: Iterator[int] = itertools.cycle(
            random.Random(load.seed).choices(range(len(targets)), weights, k=10_000)
        )
        self._samples: list[list[Sample]] = [[] for _ in targets]
        self._in_flight: set[asyncio.Task[None]] = set()
        self._begin = perf_counter() + load.warm_up
        self._end = self._begin + load.seconds

    async def results(self) -> list[Result]:
        load, began, cpu = self._load, perf_counter(), time.process_time()
        if load.rate is None:
            self._in_flight = {asyncio.create_task(self._caller()) for _ in range(load.callers)}
            await asyncio.wait(self._in_flight, timeout=self._end - perf_counter())
        else:
            await asyncio.to_thread(self._keep_time, asyncio.get_running_loop(), load.rate)
        busy = (time.process_time() - cpu) / (perf_counter() - began)
        if self._in_flight:
            await asyncio.wait(self._in_flight, timeout=_STRAGGLERS_S)
        for task in self._in_flight:
            task.cancel()
        await asyncio.gather(*self._in_flight, return_exceptions=True)
        return [
            summarise(target, samples, load, (self._begin, self._end), busy)
            for target, samples in zip(self._targets, self._samples, strict=True)
        ]

    def _sender(self, pool: Pool, channel: grpc.aio.Channel, target: Target) -> Send:
        if self._load.stream:
            return StreamSender(channel, target.wire, pool.headers())
        timeout = self._load.deadline
        headers = pool.headers(target.model, None, timeout)
        return unary_sender(channel, target.wire.unary, timeout, headers)

    async def _caller(self) -> None:
        while (now := perf_counter()) < self._end:
            await self._send(now)

    def _keep_time(self, loop: asyncio.AbstractEventLoop, rate: float) -> None:
        """Poisson arrivals. On a thread, because the loop's timers are no finer than 1 ms."""
        gaps = np.random.default_rng(self._load.seed).exponential
        due = self._begin - self._load.warm_up
        while (due := due + gaps(1 / rate)) < self._end:
            if (early := due - perf_counter()) > 0:
                time.sleep(early)
            loop.call_soon_threadsafe(self._arrive, due)

    def _arrive(self, due: float) -> None:
        if len(self._in_flight) >= _MAX_IN_FLIGHT:
            now = perf_counter()
            self._samples[next(self._turns)].append(Sample(due, now, now, "NOT_SENT", b""))
            return
        task = asyncio.create_task(self._send(due))
        self._in_flight.add(task)
        task.add_done_callback(self._in_flight.discard)

    async def _send(self, due: float) -> None:
        turn, sent = next(self._turns), perf_counter()
        samples, status, reply = self._samples[turn], "UNANSWERED", b""
        try:
            status, reply = await next(self._senders[turn])(next(self._requests[turn]))
        finally:
            # The stage times of a thinning sample of the replies are read afterwards.
            keep = len(samples) % (1 + len(samples) // _REPLIES_KEPT) == 0 and len(reply) < 1 << 20
            samples.append(Sample(due, sent, perf_counter(), status, reply if keep else b""))
        if status == "UNAVAILABLE":
            await asyncio.sleep(0.001)
