"""A validated request on its way through a model's queue."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from ringserve.batch import Batch, RingserveError, concatenate, edges_within
from ringserve.runtime import Pipeline
from ringserve.server.answer import Answer
from ringserve.server.costs import CALL_COST

Turn = tuple[Hashable, bool]
"""A caller, and whether the job is in parts: a small request overtakes its caller's large one."""
Outcome = list[Answer] | RingserveError
"""An answer for each part, in order, or why there is none."""

_LOWEST_PRIORITY = 100


def rank_of(priority: int) -> int:
    """Priority 1 goes first. As in Triton, 0 stands for the default, which goes last."""
    return _LOWEST_PRIORITY + 1 if priority <= 0 else min(priority, _LOWEST_PRIORITY)


class Job:
    """A large one runs in parts, so that it takes turns, uses several threads and can stop early.

    It may be built on any thread. ``done`` is called once, on the event loop.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        batch: Batch,
        deadline: float,
        priority: int,
        caller: Hashable,
        done: Callable[[Outcome], None],
    ) -> None:
        self.batch, self.arrived = batch, 0.0
        self.queued = False
        self.came_first = False
        """Whether nothing was ahead of it. It then runs whatever the forecast."""
        self.taken = 0
        """How many of its parts have left the queue."""
        costs = pipeline.cost(batch)
        self.cost: float = sum(costs.tolist()) + CALL_COST
        """Of the parts that have not been taken."""
        self.costs = [self.cost]
        self._parts: Iterator[Batch] = iter((batch,))
        if batch.events > 1 and self.cost > pipeline.batch_cost:
            edges = edges_within(costs, pipeline.batch_cost)
            self.costs = (np.add.reduceat(costs, edges[:-1]) + CALL_COST).tolist()
            self.cost, self._parts = sum(self.costs), batch.cut(edges)
        self.deadline, self.rank, self.group = deadline, rank_of(priority), batch.group
        self.turn: Turn = caller, len(self.costs) > 1
        self.done: Callable[[Outcome], None] | None = done
        self._answers: dict[int, Answer] = {}

    def next_part(self) -> "Part":
        part = Part(self, self.taken, next(self._parts), self.costs[self.taken])
        self.taken += 1
        self.cost -= part.cost
        return part

    def answer(self, part: "Part", answer: Answer) -> None:
        if len(self.costs) == 1:
            return self.end([answer])
        answers = self._answers
        answers[part.number] = answer
        if len(answers) == len(self.costs):
            self.end([answers[number] for number in range(len(answers))])

    def end(self, outcome: Outcome) -> None:
        done, self.done = self.done, None
        if done:
            done(outcome)


@dataclass(slots=True)
class Part:
    job: Job
    number: int
    batch: Batch
    cost: float


def joined(parts: list[Answer]) -> Answer:
    """The answer to a whole job."""
    if len(parts) == 1:
        return parts[0]
    return Answer(
        concatenate([part.outputs for part in parts]),
        parts[0].queue_s,
        sum(part.features_s for part in parts),
        sum(part.inference_s for part in parts),
        max(part.batch_size for part in parts),
        max(part.batch_requests for part in parts),
    )
