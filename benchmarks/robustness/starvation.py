"""The latency of rich1 on an idle server, and while meg2 has more work than it can do.

It exits with 1 if 1% of rich1's calls then take over 20 ms.
"""

from ringserve.bench.generator import measure
from ringserve.bench.load import Load
from ringserve.bench.neighbour import saturated
from ringserve.bench.protocols import Target
from ringserve.bench.report import results_table
from ringserve.bench.script import short_and_prefix, verdict
from ringserve.bench.workload import usual_requests
from ringserve.server.launch import ServerProcess

LONGEST_P99_MS = 20.0


def main() -> None:
    short, prefix = short_and_prefix(__doc__)
    fast = [Target.of("rich1", usual_requests("rich1", 16))]
    slow = usual_requests("meg2", 16)
    probe = Load(rate=300, seconds=1.0 if short else 10.0)
    with ServerProcess("--only", "rich1", "meg2", prefix=prefix) as server:
        (idle,) = measure(server.address, fast, probe)
        with saturated(server.address, "meg2", slow, Load(64, seconds=probe.seconds + 30)):
            (busy,) = measure(server.address, fast, probe)
    print(results_table([idle, busy]))
    if busy.failed or not (busy.p99_ms and idle.p99_ms):
        raise SystemExit("rich1 went unanswered")
    print(f"p99 of rich1 beside meg2: {busy.p99_ms / idle.p99_ms:.1f} times its idle p99")
    verdict(busy.p99_ms <= LONGEST_P99_MS, f"its p99 stays within {LONGEST_P99_MS:.0f} ms")


if __name__ == "__main__":
    main()
