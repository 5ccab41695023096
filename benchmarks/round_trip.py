"""A one-thread server's round trips, against a grpc.aio call with the same bytes and no work."""

from functools import partial

from ringserve.bench.empty import empty_call
from ringserve.bench.protocols import Target
from ringserve.bench.script import is_short
from ringserve.bench.table import table
from ringserve.bench.timing import in_turn, median_seconds
from ringserve.bench.workload import ring_requests, usual_requests
from ringserve.client import Client
from ringserve.server.launch import ServerProcess


def main() -> None:
    seconds = 0.1 if is_short(__doc__) else 4.0
    cases = {
        "rich1, an event": ("rich1", usual_requests("rich1", 64)),
        "rich1, a ring": ("rich1", ring_requests("rich1", 64)),
        "pfrich, a track": ("pfrich", usual_requests("pfrich", 64)),
    }
    rows: list[tuple[object, ...]] = [("request", "round trip us", "empty call us", "ratio")]
    with (
        ServerProcess("--threads", 1, "--only", "rich1", "pfrich") as server,
        Client(server.address) as client,
        empty_call() as empty,
    ):
        for name, (model, requests) in cases.items():
            contenders = {
                "ours": in_turn([partial(client.run, model, **each) for each in requests]),
                "empty": in_turn([partial(empty, m) for m in Target.of(model, requests).requests]),
            }
            ours, floor = median_seconds(contenders, seconds).values()
            rows.append((name, 1e6 * ours, 1e6 * floor, ours / floor))
    print(table(rows))


if __name__ == "__main__":
    main()
