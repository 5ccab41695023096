"""Who goes next: the highest priority, and within a priority each caller in turn.

Nothing here reads a clock or takes a lock. The batcher does both.
"""

import math
from collections import OrderedDict

from ringserve.batch import RingserveError
from ringserve.server.costs import CostModel, refusal
from ringserve.server.job import Job, Part, Turn


class _Line(OrderedDict[Job, None]):
    """The jobs that share a `Turn`, oldest first."""

    def __init__(self, rank: int, turn: Turn) -> None:
        super().__init__()
        self.rank, self.turn, self.cost = rank, turn, 0.0


class Queue:
    """The work that one model has accepted. A turn is one batch, of at most ``batch_cost``."""

    def __init__(self, costs: CostModel, batch_cost: float, threads: int) -> None:
        self._costs, self._batch_cost, self._threads = costs, batch_cost, threads
        self._ranks: dict[int, OrderedDict[Turn, _Line]] = {}
        self.depth = 0
        self.cost = 0.0
        self.running: list[float] = []
        """The cost of each batch that is on a thread."""
        self.just_run = 0.0
        """That of the last batch on the event loop, during which calls waited unread."""
        self._last_served: _Line | None = None
        """It goes to the back only when its turn is over, behind whoever came meanwhile."""

    def jobs(self) -> list[Job]:
        return [job for lines in self._ranks.values() for line in lines.values() for job in line]

    def wait_s(self, rank: int, turn: Turn, cost: float = 0.0) -> float:
        """How long other work would hold up a job of ``cost`` that came now."""
        # On average, a batch that is under way is half done.
        ahead = sum(self.running) / 2 if len(self.running) >= self._threads else 0.0
        for other_rank, lines in self._ranks.items():
            if other_rank <= rank:
                # Each other line of this rank gets as many turns as ours needs.
                ours = cost + (lines[turn].cost if turn in lines else 0.0)
                turns = ours // self._batch_cost + 1 if other_rank == rank else math.inf
                for line in lines.values():
                    behind_ours = line is self._last_served and line.turn != turn
                    most = (turns - behind_ours) * self._batch_cost
                    ahead += line.cost if line.cost < most else most
        return (ahead + self.just_run if ahead else 0.0) * self._costs.draining.seconds

    def admit(self, job: Job, now: float) -> RingserveError | None:
        """Take ``job``, or say why not."""
        if job.deadline < math.inf:
            wait_s = self.wait_s(job.rank, job.turn, job.cost)
            own_s = job.cost * self._costs.running.seconds / min(self._threads, len(job.costs))
            if error := refusal(wait_s, own_s, job.deadline - now):
                return error
            job.came_first = not wait_s
        if (lines := self._ranks.get(job.rank)) is None:
            lines = self._ranks[job.rank] = OrderedDict()
        if (line := lines.get(job.turn)) is None:
            line = lines[job.turn] = _Line(job.rank, job.turn)
        line[job] = None
        line.cost += job.cost
        job.arrived, job.queued = now, True
        self.cost += job.cost
        self.depth += 1
        return None

    def withdraw(self, job: Job) -> None:
        """Forget whatever of ``job`` still waits."""
        if not job.queued:
            return
        lines = self._ranks[job.rank]
        line = lines[job.turn]
        del line[job]
        line.cost -= job.cost
        if not line:
            del lines[job.turn]
            if not lines:
                del self._ranks[job.rank]
        job.queued = False
        self.depth -= 1
        self.cost = self.cost - job.cost if self.depth else 0.0

    def take(self, budget: float, now: float, at_least_one: bool) -> tuple[list[Part], list[Job]]:
        """The next batch, and the jobs that it is now too late for.

        A batch holds one rank and one group, and as much as fits without making any of it late.
        """
        taken: list[Part] = []
        late: list[Job] = []
        cost, earliest, rate = 0.0, math.inf, self._costs.running.seconds
        if last := self._last_served:
            self._ranks[last.rank].move_to_end(last.turn)
        lines = self._ranks[min(self._ranks)] if self._ranks else OrderedDict()
        while lines:
            line = next(iter(lines.values()))
            job = next(iter(line))
            its_cost = job.costs[job.taken]
            if now + (0.0 if job.came_first else rate * its_cost) > job.deadline:
                self.withdraw(job)
                late.append(job)
                continue
            cost += its_cost
            earliest = job.deadline if job.deadline < earliest else earliest
            if taken:
                mixed = job.group != taken[0].job.group
                if cost > budget or now + rate * cost > earliest or mixed:
                    break
            elif cost > budget and not at_least_one:
                break
            taken.append(job.next_part())
            self._last_served = line
            line.cost -= its_cost
            self.cost -= its_cost
            if job.taken == len(job.costs):
                self.withdraw(job)
        return taken, late
