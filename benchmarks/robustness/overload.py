"""Offer a server on one core twice its capacity, in requests of ten events with a deadline."""

from statistics import median

from ringserve.bench.generator import measure
from ringserve.bench.load import Load
from ringserve.bench.protocols import Target
from ringserve.bench.report import results_table
from ringserve.bench.script import cpu_seconds, memory_mb, short_and_prefix
from ringserve.bench.workload import usual_requests
from ringserve.server.launch import ServerProcess

# Both get the same bytes, so the second shows a model whose work outweighs their transport.
DEADLINES_S = {"rich1": 0.020, "rich1_yolo": 0.150}
REQUESTS = usual_requests("rich1", 8, events_each=10)


def flood(server: ServerProcess, model: str, seconds: float, rounds: int) -> None:
    """Each flood is judged by the peak just before it, as a machine's speed drifts."""
    pid, address, targets = server.process.pid, server.address, [Target.of(model, REQUESTS)]
    memory, floods, offered, in_time = memory_mb(pid), [], [], []
    for seed in range(rounds):
        closed = (measure(address, targets, Load(n, None, seconds, seconds / 8)) for n in (2, 8))
        peak = max(result.in_time_per_s for (result,) in closed)
        load = Load(1, 2 * peak, 2 * seconds, seconds / 4, DEADLINES_S[model], seed=seed)
        floods += measure(address, targets, load)
        offered.append(floods[-1].offered_per_s / peak)
        in_time.append(floods[-1].in_time_per_s / peak)
    print(results_table(floods))
    print(f"offered: {median(offered):.2f} times the peak rate")
    print(f"the generator took {median(each.generator_cores for each in floods):.2f} cores")
    print(
        f"answered in time: {median(in_time):.0%} of the peak rate "
        f"({min(in_time):.0%} to {max(in_time):.0%})"
    )
    print(f"memory: {memory:.0f} MB before the floods, {memory_mb(pid, 'VmHWM'):.0f} MB at most\n")


def refusal_us(server: ServerProcess, seconds: float) -> float:
    """The server's processor time for a request that names no model: reading it, and no more."""
    before = cpu_seconds(server.process.pid)
    (result,) = measure(server.address, [Target.of("", REQUESTS)], Load(4, None, seconds, 0))
    return 1e6 * (cpu_seconds(server.process.pid) - before) / result.sent


def main() -> None:
    short, prefix = short_and_prefix(__doc__)
    seconds, rounds = (0.4, 1) if short else (1.0, 9)
    with ServerProcess("--only", *DEADLINES_S, prefix=prefix) as server:
        for model in DEADLINES_S:
            flood(server, model, seconds, rounds)
        print(f"gRPC's own cost of a refusal: {refusal_us(server, seconds):.0f} us")


if __name__ == "__main__":
    main()
