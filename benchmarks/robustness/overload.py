"""Offer a server on one core more than its capacity, in requests with a deadline.

It exits with 1 if too few are answered in time.
"""

from statistics import median
from typing import NamedTuple

from ringserve.bench.floods import flood
from ringserve.bench.protocols import Target
from ringserve.bench.report import results_table
from ringserve.bench.script import memory_mb, short_and_prefix, verdict
from ringserve.bench.workload import usual_requests
from ringserve.server.launch import ServerProcess


class Case(NamedTuple):
    model: str
    events_each: int
    times_peak: float
    deadline_s: float
    least_in_time: float


CASES = (
    Case("rich1", 1, 2, 0.020, 0.8),
    Case("rich1", 1, 4, 0.020, 0.5),
    Case("rich1", 10, 2, 0.020, 0.8),
    # The same bytes, for a model whose work outweighs their transport.
    Case("rich1_yolo", 10, 2, 0.150, 0.8),
)


def holds(case: Case, server: ServerProcess, seconds: float, rounds: int) -> bool:
    target = Target.of(case.model, usual_requests("rich1", 8, case.events_each))
    memory = memory_mb(server.process.pid)
    floods = [
        flood(server.address, target, case.times_peak, case.deadline_s, seconds, seed)
        for seed in range(rounds)
    ]
    in_time = [each.in_time for each in floods]
    print(f"{case.events_each} a request, {1e3 * case.deadline_s:.0f} ms")
    print(results_table([each.result for each in floods]))
    print(f"offered: {median(each.offered for each in floods):.2f} times the peak rate")
    print(
        f"answered in time: {median(in_time):.0%} of the peak rate "
        f"({min(in_time):.0%} to {max(in_time):.0%}); it should be {case.least_in_time:.0%}"
    )
    print(f"memory: {memory:.0f} MB before, {memory_mb(server.process.pid, 'VmHWM'):.0f} at most\n")
    return median(in_time) >= case.least_in_time


def main() -> None:
    short, prefix = short_and_prefix(__doc__)
    seconds, rounds = (0.5, 1) if short else (1.6, 7)
    passed = []
    for case in CASES[:2] if short else CASES:
        with ServerProcess("--only", case.model, prefix=prefix) as server:
            passed.append(holds(case, server, seconds, rounds))
    verdict(all(passed), "the server holds its rate under overload")


if __name__ == "__main__":
    main()
