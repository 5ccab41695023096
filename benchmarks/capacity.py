"""One core's rate, served and in process, and the served tail at 60% of capacity."""

from functools import partial

import numpy as np

from ringserve.bench.generator import measure
from ringserve.bench.load import Load
from ringserve.bench.protocols import Target
from ringserve.bench.results import Result
from ringserve.bench.script import short_and_prefix
from ringserve.bench.table import table
from ringserve.bench.timing import in_turn, median_seconds
from ringserve.bench.workload import usual_requests
from ringserve.runtime import load
from ringserve.server.launch import ServerProcess

EVENTS_A_MESSAGE = {
    "rich1": (1, 10, 32),
    "rich1_likelihood": (32,),
    "rich1_yolo": (1, 8),
    "pfrich": (256,),
    "meg2": (1, 8),
}


def figures(address: str, model: str, events: int, seconds: float, seed: int) -> list[float]:
    requests, pipeline = usual_requests(model, max(4, 32 // events), events), load(model)

    def under(load: Load) -> Result:
        return measure(address, [Target.of(model, requests)], load)[0]

    direct = in_turn([partial(pipeline.run, **request) for request in requests])
    (each_s,) = median_seconds({"in process": direct}, seconds / 2).values()
    full = under(Load(8, seconds=max(seconds, 16 * each_s), warm_up=0.1))
    idle = under(Load(1, seconds=max(seconds / 2, 16 * each_s), warm_up=0.05))
    rate = 0.6 * full.in_time_per_s
    busy = under(Load(rate=rate, seconds=max(3 * seconds, 200 / rate), warm_up=0.1, seed=seed))
    if not (busy.p99_ms and idle.p50_ms):
        raise SystemExit(f"{model} went unanswered")
    rates = [events / each_s, full.events_per_s, 100 * full.in_time_per_s * each_s]
    return [*rates, idle.p50_ms, busy.p99_ms, busy.p99_ms / idle.p50_ms]


def main() -> None:
    short, prefix = short_and_prefix(__doc__)
    seconds, rounds = (0.2, 1) if short else (0.8, 5)
    head = ["model", "events a message", "in process /s", "served /s", "%", "idle p50 ms"]
    cases = [(model, events) for model, sizes in EVENTS_A_MESSAGE.items() for events in sizes]
    with ServerProcess("--threads", 1, prefix=prefix) as server:
        # Rounds lie far apart, so that one bad minute of the machine spoils no row.
        found = [
            [figures(server.address, *case, seconds, seed) for case in cases]
            for seed in range(rounds)
        ]
    medians = np.median(found, axis=0).tolist()
    rows = [[*case, *row] for case, row in zip(cases, medians, strict=True)]
    print(table([[*head, "p99 ms at 60%", "ratio"], *rows]))


if __name__ == "__main__":
    main()
