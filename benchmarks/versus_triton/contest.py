"""Find each side's best set-up, then time the sides in turn."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from math import isnan
from statistics import median
from time import perf_counter
from typing import NamedTuple

import numpy as np

from ringserve.batch import Arrays
from ringserve.runtime import Pipeline

Call = Callable[[Arrays], Awaitable[Arrays]]
Trial = Callable[[float], Awaitable[float]]
"""Runs one set-up for about that many seconds, and gives its figure, or NaN if it failed."""

_FINALISTS = 2
_ROUNDS = 3
_TOLERANCE = 1e-3
# Another order of rounding may take a row to another leaf of a tree.
_MAY_DIFFER = 0.01


class Best(NamedTuple):
    figure: float
    setup: str


class Row(NamedTuple):
    """One line of the report. ``ratio`` is above 1 where ringserve is the faster."""

    what: str
    unit: str
    ours: Best
    theirs: Best
    ratio: float
    goal: float | None


@dataclass(frozen=True)
class Contest:
    seconds: float
    """The length of a turn in the final."""
    prefix: Sequence[str]
    """The command that puts a server on its cores."""
    verbose: bool = False

    async def decide(
        self, *sides: Mapping[str, Trial], lower_wins: bool = False
    ) -> tuple[Best, ...]:
        """Each side's best set-up, by its median over turns that alternate with the others'."""
        finalists = [await self._qualify(side, lower_wins) for side in sides]
        figures: list[dict[str, list[float]]] = [{name: [] for name in f} for f in finalists]
        for _ in range(_ROUNDS):
            for side, found in zip(sides, figures, strict=True):
                for setup, values in found.items():
                    if not isnan(figure := await self._run(side, setup, self.seconds)):
                        values.append(figure)
        pick = min if lower_wins else max
        return tuple(pick(Best(median(v), setup) for setup, v in f.items() if v) for f in figures)

    async def _qualify(self, side: Mapping[str, Trial], lower_wins: bool) -> list[str]:
        if len(side) <= _FINALISTS:
            return list(side)
        heats = {setup: await self._run(side, setup, self.seconds / 2) for setup in side}
        finished = [setup for setup, figure in heats.items() if not isnan(figure)]
        return sorted(finished, key=heats.__getitem__, reverse=not lower_wins)[:_FINALISTS]

    async def _run(self, side: Mapping[str, Trial], setup: str, seconds: float) -> float:
        figure = await side[setup](seconds)
        if self.verbose:
            print(f"{figure:12,.1f}  {setup}", file=sys.stderr)
        return figure


def closed_loop[T](
    call: Callable[[T], Awaitable[object]], requests: Sequence[T], callers: int, each: int = 1
) -> Trial:
    """Events a second, at ``each`` a request, from callers who wait for every reply."""

    async def trial(seconds: float) -> float:
        supply, answered, began = cycle(requests), 0, perf_counter()

        async def caller() -> None:
            nonlocal answered
            while perf_counter() < began + seconds:
                await call(next(supply))
                answered += each

        # Until the last reply, so that a long batch is neither lost nor had for nothing.
        await asyncio.gather(*(caller() for _ in range(callers)))
        return answered / (perf_counter() - began)

    return trial


async def checked(
    calls: dict[str, Call], requests: Sequence[Arrays], pipeline: Pipeline
) -> dict[str, Call]:
    """``calls``, once each has given the pipeline's answers, which also warms its server up."""
    expected = np.concatenate([pipeline.run(**request)["probabilities"] for request in requests])
    for setup, call in calls.items():
        replies = await asyncio.gather(*map(call, requests))
        errors = np.abs(np.concatenate([reply["probabilities"] for reply in replies]) - expected)
        wrong = np.count_nonzero(~(errors.max(axis=1) <= _TOLERANCE))
        if wrong > 1 + _MAY_DIFFER * len(expected):
            raise RuntimeError(f"{setup}: {wrong} of {len(expected)} rows differ from ours")
    return calls
