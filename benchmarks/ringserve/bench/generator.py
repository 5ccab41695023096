"""Closed-loop and open-loop load, from one event loop."""

import asyncio
import itertools
import random
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from time import perf_counter

import uvloop

from ringserve.bench.channel import Channel
from ringserve.bench.load import Load
from ringserve.bench.protocols import Target
from ringserve.bench.results import Result, Sample, summarise
from ringserve.bench.senders import Send, StreamSender, unary_sender
from ringserve.client import Client, Tls
from ringserve.server.heap import settle_heap

# An open loop holds no more than this in flight, nor waits longer for it after the last send.
_MAX_IN_FLIGHT = 5000
_STRAGGLERS_S = 10.0
_REPLIES_KEPT = 2000
# Arrivals that are closer than this leave together, since each waking of the loop costs time.
_TICK_S = 100e-6


def measure(
    address: str,
    targets: Sequence[Target],
    load: Load,
    tls: Tls | None = None,
    token: str | None = None,
) -> list[Result]:
    """Apply ``load`` to the server, and give a result for each target. Nothing is retried."""
    # The client's own checks: above all, that no token crosses a network in the clear.
    Client(address, tls=tls, token=token).close()
    addresses = [each.strip() for each in address.split(",") if each.strip()]

    async def run() -> list[Result]:
        channels = [Channel(each, tls) for each in addresses * load.connections]
        try:
            for channel in channels:
                await channel.connect()
            return await _Run(channels, targets, load, token).results()
        finally:
            for channel in channels:
                channel.close()

    settle_heap()
    return uvloop.run(run())


class _Run:
    def __init__(
        self, channels: list[Channel], targets: Sequence[Target], load: Load, token: str | None
    ) -> None:
        self._targets, self._load = targets, load
        self._senders = [
            itertools.cycle([_sender(channel, target, load, token) for channel in channels])
            for target in targets
        ]
        weights = [target.weight for target in targets]
        self._turns: Iterator[int] = itertools.cycle(
            random.Random(load.seed).choices(range(len(targets)), weights, k=10_000)
        )
        self._samples: list[list[Sample]] = [[] for _ in targets]
        self._numbers = itertools.count()
        self._in_flight: dict[int, tuple[int, float, float]] = {}
        """Each request's target, and when it was due and sent."""
        self._all_back = asyncio.Event()
        self._due: deque[float] = deque()
        self._begin = perf_counter() + load.warm_up
        self._end = self._begin + load.seconds

    async def results(self) -> list[Result]:
        load, began, cpu = self._load, perf_counter(), time.process_time()
        if load.rate is None:
            for _ in range(load.callers):
                self._send(perf_counter())
            await asyncio.sleep(self._end - perf_counter())
        else:
            await asyncio.to_thread(self._keep_time, asyncio.get_running_loop(), load.rate)
            self._arrive()  # A thread that ends at once is awaited with no turn of the loop.
        busy = (time.process_time() - cpu) / (perf_counter() - began)
        with suppress(TimeoutError):
            async with asyncio.timeout(_STRAGGLERS_S):
                while self._in_flight:
                    self._all_back.clear()
                    await self._all_back.wait()
        for number in list(self._in_flight):
            self._done(number, "UNANSWERED", b"")
        return [
            summarise(target, samples, load, (self._begin, self._end), busy)
            for target, samples in zip(self._targets, self._samples, strict=True)
        ]

    def _keep_time(self, loop: asyncio.AbstractEventLoop, rate: float) -> None:
        """Poisson arrivals. On a thread, because the loop's timers are no finer than 1 ms."""
        gap = partial(random.Random(self._load.seed).expovariate, rate)
        due = self._begin - self._load.warm_up + gap()
        while due < self._end:
            if (early := due - perf_counter()) > 0:
                time.sleep(max(early, _TICK_S))
            now = min(perf_counter(), self._end)
            while due < now:
                self._due.append(due)
                due += gap()
            loop.call_soon_threadsafe(self._arrive)

    def _arrive(self) -> None:
        while self._due:
            due = self._due.popleft()
            if len(self._in_flight) < _MAX_IN_FLIGHT:
                self._send(due)
            else:
                now = perf_counter()
                self._samples[next(self._turns)].append(Sample(due, now, now, "NOT_SENT", b""))

    def _send(self, due: float) -> None:
        turn, number = next(self._turns), next(self._numbers)
        self._in_flight[number] = turn, due, perf_counter()
        next(self._senders[turn])(partial(self._done, number))

    def _done(self, number: int, status: str, reply: bytes) -> None:
        if not (flight := self._in_flight.pop(number, None)):
            return
        (turn, due, sent), now = flight, perf_counter()
        samples = self._samples[turn]
        # The stage times of a thinning sample of the replies are read afterwards.
        keep = len(samples) % (1 + len(samples) // _REPLIES_KEPT) == 0 and len(reply) < 1 << 20
        samples.append(Sample(due, sent, now, status, reply if keep else b""))
        if self._load.rate is None and now < self._end:
            self._send(now)
        elif not self._in_flight:
            self._all_back.set()


def _sender(channel: Channel, target: Target, load: Load, token: str | None) -> Send:
    if load.stream:
        return StreamSender(channel, target, channel.headers(target.wire.stream, token, None))
    return unary_sender(channel, target, channel.headers(target.wire.unary, token, load.deadline))
