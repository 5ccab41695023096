"""``ringserve demo``."""

import argparse
from collections.abc import Sequence
from time import perf_counter

import numpy as np

from ringserve.analysis.evaluation.headline import headline
from ringserve.batch import RingserveError, concatenate
from ringserve.bench.table import table
from ringserve.bench.workload import Request, requests_of, simulated
from ringserve.cli.file_options import positive
from ringserve.client import Client, ModelInfo
from ringserve.runtime.registry import family, pipeline_class
from ringserve.server.launch import ServerProcess

# An accuracy from fewer rows than this is mostly noise.
_LEAST_ROWS = 3000
_TIMED = 40
_SEED = 2027


def configure(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument(
        "--events",
        type=positive,
        metavar="N",
        help="for each model (default: 100, or more if they hold few tracks)",
    )


def run(args: argparse.Namespace) -> None:
    print("Starting a server. The first start compiles its kernels, and takes longer.", flush=True)
    with ServerProcess() as server, Client(server.address) as client:
        print(f"Sending simulated events to {server.address} over gRPC, one a call.\n", flush=True)
        rows = [_exercise(client, model, args.events) for model in client.models()]
    head = ("model", "events", "median ms", "p99 ms", "in model ms", "accuracy")
    print(table([head, *rows], text_columns=(0, 5)))


def _exercise(client: Client, model: ModelInfo, count: int | None) -> Sequence[object]:
    signature = model.signature
    if not (signature.inputs and family(model.pipeline).simulate):
        return model.name, 0, "-", "-", "-", "not run: it has no simulation"
    if signature.inputs != pipeline_class(model.pipeline).signature.inputs:
        return model.name, 0, "-", "-", "-", "not run: the simulation lacks its further columns"
    events = simulated(model.pipeline, count or 100, _SEED)
    rows = len(events[signature.outputs[0].per])
    if count is None and 0 < rows < _LEAST_ROWS:
        events = simulated(model.pipeline, 100 * _LEAST_ROWS // rows, _SEED)

    requests, answers, round_trips = requests_of(model.pipeline, events), [], []
    for request in requests:
        began = perf_counter()
        answers.append(client.run(model.name, **request))
        round_trips.append(1e3 * (perf_counter() - began))
    return (
        model.name,
        len(requests),
        *np.quantile(round_trips, (0.5, 0.99)),
        np.median([_in_model_ms(client, model.name, each) for each in requests[:_TIMED]]),
        headline(signature, events, concatenate(answers)),
    )


def _in_model_ms(client: Client, name: str, request: Request) -> float:
    """`Client.run` returns only the arrays, and a stream's replies have the server's timing too."""
    (reply,) = client.run_stream(name, [request])
    if isinstance(reply, RingserveError):
        raise reply
    return 1e-3 * (reply.timing.features_us + reply.timing.inference_us)
