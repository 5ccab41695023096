"""The latency of rich1 on an idle server, and while meg2 has more work than it can do."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache

from ringserve.bench.generator import measure
from ringserve.bench.load import Load
from ringserve.bench.protocols import Target
from ringserve.bench.report import results_table
from ringserve.bench.results import Result
from ringserve.bench.script import short_and_prefix
from ringserve.bench.workload import usual_requests
from ringserve.server.launch import ServerProcess


@cache
def slow_target() -> Target:
    return Target.of("meg2", usual_requests("meg2", 16))


def saturate(address: str, seconds: float) -> list[Result]:
    return measure(address, [slow_target()], Load(64, seconds=seconds))


def main() -> None:
    short, prefix = short_and_prefix(__doc__)
    seconds = 1.0 if short else 10.0
    fast = [Target.of("rich1", usual_requests("rich1", 16))]
    probe = Load(rate=300, seconds=seconds)
    with (
        ServerProcess("--only", "rich1", "meg2", prefix=prefix) as server,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as flooder,
    ):
        flooder.submit(saturate, server.address, 0.1).result()
        (idle,) = measure(server.address, fast, probe)
        flood = flooder.submit(saturate, server.address, seconds + 0.7)
        time.sleep(0.2)
        (busy,) = measure(server.address, fast, probe)
        print(results_table([idle, busy, *flood.result()]))
    if busy.failed or not (busy.p99_ms and idle.p99_ms):
        raise SystemExit("rich1 went unanswered")
    print(
        f"p99 of rich1 beside a saturated meg2: {busy.p99_ms / idle.p99_ms:.1f} times its idle p99"
    )


if __name__ == "__main__":
    main()
