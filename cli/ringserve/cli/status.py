"""``ringserve status``."""

import argparse
import json
import time
from collections.abc import Sequence

from ringserve.batch import UsageError
from ringserve.bench.table import table
from ringserve.server.scrape import activity, scrape

_COLUMNS = {
    "model": "model",
    "version": "version",
    "device": "device",
    "answered": "answered",
    "requests_per_s": "requests/s",
    "events_per_s": "events/s",
    "errors_per_s": "errors/s",
    "queue_depth": "queued",
    "batch_size": "batch",
    "p50_ms": "p50 ms",
    "p99_ms": "p99 ms",
}


def configure(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    parser.epilog = "For a model that is idle, batch size and latencies are those since its start."
    parser.add_argument(
        "address",
        nargs="?",
        default="127.0.0.1:8002",
        metavar="HOST:PORT",
        help="the server's metrics port (default: 127.0.0.1:8002)",
    )
    parser.add_argument(
        "--seconds", type=float, default=1.0, metavar="X", help="how long to watch (default: 1)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    if not 0 < args.seconds <= 3600:
        raise UsageError("--seconds must be above 0 and at most 3600")
    before = scrape(args.address)
    time.sleep(args.seconds)
    after = scrape(args.address)
    ready, workers = bool(after.total("ready")), int(after.total("workers"))
    models = activity(before, after)
    refused = [f"{s['model']}/{s['version']}" for s in after.labels("bundle_refused")]
    missing = sorted({s.labels["model"] for s in after.matching("bundle_missing") if s.value})
    if args.json:
        state = {"ready": ready, "workers": workers, "models": models}
        print(json.dumps(state | {"refused": refused, "missing": missing}))
    else:
        print(f"{args.address} is {'ready' if ready else 'not ready'}, with {workers} worker(s)\n")
        print(table([list(_COLUMNS.values()), *([m[key] for key in _COLUMNS] for m in models)]))
        for bundle in refused:
            print(f"{bundle} cannot be served; the server's log says why")
        for model in missing:
            print(f"{model} is served from memory; its files are gone from the models folder")
    return 0 if ready else 1
