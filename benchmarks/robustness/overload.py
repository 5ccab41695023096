"""Offer a server on one core more than its capacity, in requests with a deadline."""

from statistics import median
from typing import NamedTuple

from ringserve.bench.generator import measure
from ringserve.bench.load import Load
from ringserve.bench.protocols import Target
from ringserve.bench.report import results_table
from ringserve.bench.script import cpu_seconds, memory_mb, short_and_prefix
from ringserve.bench.workload import usual_requests
from ringserve.server.launch import ServerProcess


class Flood(NamedTuple):
    model: str
    events_each: int
    times_peak: float
    deadline_s: float
    options: tuple[object, ...] = ()


FLOODS = (
    Flood("rich1", 10, 2, 0.020),
    # The same bytes, for a model whose work outweighs their transport.
    Flood("rich1_yolo", 10, 2, 0.150),
    # For these, gRPC's share of the work outweighs the model's.
    Flood("rich1", 1, 1.15, 0.020),
    Flood("rich1", 1, 1.5, 0.020),
    Flood("rich1", 1, 1.5, 0.020, ("--pending-calls", 8)),
)


def apply(flood: Flood, server: ServerProcess, seconds: float, rounds: int) -> None:
    """Each round is judged by the peak just before it, as a machine's speed drifts."""
    pid, address = server.process.pid, server.address
    targets = [Target.of(flood.model, usual_requests("rich1", 8, flood.events_each))]
    memory, floods, offered, in_time = memory_mb(pid), [], [], []
    for seed in range(rounds):
        closed = (measure(address, targets, Load(n, None, seconds, seconds / 8)) for n in (4, 16))
        peak = max(result.in_time_per_s for (result,) in closed)
        rate = flood.times_peak * peak
        load = Load(1, rate, 2 * seconds, seconds / 4, flood.deadline_s, seed=seed)
        floods += measure(address, targets, load)
        offered.append(floods[-1].offered_per_s / peak)
        in_time.append(floods[-1].in_time_per_s / peak)
    print(f"{flood.events_each} a request, {1e3 * flood.deadline_s:.0f} ms", *flood.options)
    print(results_table(floods))
    print(f"offered: {median(offered):.2f} times the peak rate")
    print(f"the generator took {median(each.generator_cores for each in floods):.2f} cores")
    print(
        f"answered in time: {median(in_time):.0%} of the peak rate "
        f"({min(in_time):.0%} to {max(in_time):.0%})"
    )
    print(f"memory: {memory:.0f} MB before the floods, {memory_mb(pid, 'VmHWM'):.0f} MB at most")


def refusal_us(flood: Flood, server: ServerProcess, seconds: float) -> float:
    """The server's processor time for a request that names no model: reading it, and no more."""
    nameless = Target.of("", usual_requests("rich1", 8, flood.events_each))
    before = cpu_seconds(server.process.pid)
    (result,) = measure(server.address, [nameless], Load(4, None, seconds, 0))
    return 1e6 * (cpu_seconds(server.process.pid) - before) / result.sent


def main() -> None:
    short, prefix = short_and_prefix(__doc__)
    seconds, rounds = (0.4, 1) if short else (0.8, 9)
    for flood in FLOODS[:1] if short else FLOODS:
        with ServerProcess("--only", flood.model, *flood.options, prefix=prefix) as server:
            apply(flood, server, seconds, rounds)
            print(f"gRPC's own cost of a refusal: {refusal_us(flood, server, seconds):.0f} us\n")


if __name__ == "__main__":
    main()
