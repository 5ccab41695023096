"""The served `pfrich` against its dense CNN alone, and one track against an empty gRPC call.

python benchmarks/pfrich.py [FILE] [--models DIR]
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from ringserve.analysis.files import read_events
from ringserve.batch import Arrays, Floats
from ringserve.bench.empty import empty_call
from ringserve.bench.table import table
from ringserve.bench.timing import in_turn, median_seconds
from ringserve.bench.workload import requests_of
from ringserve.client import Client
from ringserve.detectors.pfrich.hybrid.pipeline import ENCODER, PfrichPipeline
from ringserve.detectors.pfrich.simulation import Settings, simulate
from ringserve.runtime import load
from ringserve.runtime.engines.ort import ort
from ringserve.server.launch import ServerProcess

Calls = dict[str, Callable[[], object]]

EVENTS = 256
SERVED = "whole pipeline, served"


def dense_calls(model: PfrichPipeline, images: Floats) -> Calls:
    """ONNX Runtime with its own defaults on one thread, at several batch sizes."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(model.bundle.read(ENCODER), options, ["CPUExecutionProvider"])

    def in_batches(size: int) -> list[object]:
        firsts = range(0, len(images), size)
        return [session.run(None, {"images": images[first : first + size]}) for first in firsts]

    sizes = (1, 8, len(images))
    return {f"dense CNN alone, {size} at a time": partial(in_batches, size) for size in sizes}


def our_calls(model: PfrichPipeline, client: Client, requests: list[Arrays]) -> Calls:
    return {
        name: in_turn([partial(call, **request) for request in requests])
        for name, call in (
            ("whole pipeline, in process", model.run),
            (SERVED, partial(client.identify, "pfrich")),
        )
    }


def many_tracks(model: PfrichPipeline, client: Client, request: Arrays, seconds: float) -> None:
    tracks, events = len(request["tracks"]), len(request["track_counts"])
    images = model.features(fit_start_time=False, **request).images.dense(
        np.arange(tracks), model.settings.image.image_size
    )
    dense = dense_calls(model, images)
    likelihood: Calls = {
        "likelihood, in process": partial(load("pfrich_likelihood").run, **request)
    }
    times = median_seconds(dense | our_calls(model, client, [request]) | likelihood, seconds)
    quickest = min(times[name] for name in dense)
    rows = [(name, time / tracks * 1e6, quickest / time) for name, time in times.items()]
    print(table([(f"{tracks} tracks in {events} events", "µs a track", "speed"), *rows]), "\n")


def one_track(model: PfrichPipeline, client: Client, events: Arrays, seconds: float) -> None:
    with empty_call() as call:
        calls = our_calls(model, client, requests_of("pfrich", events)[:2000])
        times = median_seconds({"empty call": partial(call, b"")} | calls, seconds)
    rows = [(name, time * 1e6, time / times["empty call"]) for name, time in times.items()]
    print(table([("One event, another each time", "µs", "empty calls"), *rows]), "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="events (default: simulate)")
    parser.add_argument("--models", type=Path, help="a models folder (default: the shipped one)")
    parser.add_argument("--seconds", type=float, default=3.0, help="for each comparison")
    args = parser.parse_args()
    model = load(args.models / "pfrich" if args.models else "pfrich")
    assert isinstance(model, PfrichPipeline)
    events = read_events(args.file, model.signature) if args.file else simulate(2000, seed=1)
    crowded = simulate(EVENTS // 8, 2, Settings(extra_particles=7))
    options = ["--only", "pfrich", "--threads", 1]
    options += ["--models", args.models] if args.models else []
    with ServerProcess(*options) as server, Client(server.address) as client:
        many_tracks(model, client, requests_of("pfrich", events, EVENTS)[0], args.seconds)
        many_tracks(model, client, requests_of("pfrich", crowded, EVENTS // 8)[0], args.seconds)
        one_track(model, client, events, args.seconds)


if __name__ == "__main__":
    main()
