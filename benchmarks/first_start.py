"""Time a new user's wait, from ``ringserve serve`` with no kernel compiled to the first answer."""

import argparse
import resource
import sys
import tempfile
from time import monotonic

from ringserve.bench.workload import usual_requests
from ringserve.client import Client
from ringserve.server.launch import ServerProcess


def processor_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def first_answer_seconds(model: str, cache: str) -> float:
    (request,) = usual_requests(model, 1)
    began, used = monotonic(), processor_seconds()
    with (
        ServerProcess("--only", model, environment={"NUMBA_CACHE_DIR": cache}) as server,
        Client(server.address) as client,
    ):
        ready = monotonic() - began
        client.run(model, **request)
        answered = monotonic() - began
    used = processor_seconds() - used
    print(f"ready in {ready:.1f} s, answered in {answered:.1f} s, {used:.1f} s of processor time")
    return answered


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="rich1", help="a shipped model")
    parser.add_argument("--limit", type=float, default=20.0, help="exit with 1 above these seconds")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print("first start: ", end="")
        first = first_answer_seconds(args.model, folder)
        print("second start: ", end="")
        first_answer_seconds(args.model, folder)
    sys.exit(first > args.limit)
