"""Every shipped model, and a plain ONNX one, through every interface and at three sizes.

Size is how busy an event is: a tenth of the usual, the usual, and ten times that. For pfrich, whose
event is one track, it is tracks a request, and for the plain model it is rows a request.
"""

import asyncio
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import tritonclient.grpc as triton
import uvloop
from tritonclient.utils import np_to_triton_dtype
from versus_triton import perceptron

from ringserve.analysis.files import write_events
from ringserve.batch import UNLIMITED, Arrays, merge
from ringserve.bench.script import is_short
from ringserve.bench.table import table
from ringserve.bench.timing import in_turn, median_seconds
from ringserve.bench.workload import arguments_of, requests_of, usual_requests
from ringserve.client import AsyncClient, Client
from ringserve.runtime import Pipeline, load, registry
from ringserve.server.launch import ServerProcess

SCALES = (0.1, 1, 10)
REQUESTS = 8
SEED = 77
_STREAMED = 4
WAYS = {
    "in process": 1,
    "Client": 1,
    "tritonclient": 1,
    "AsyncClient": REQUESTS,
    "stream": _STREAMED * REQUESTS,
}
"""Each interface, and how many requests one timed call of it makes."""
# Near the nominal values but not at them, so that no model can take a short cut.
CONDITIONS = {
    "rich1": {"refractive_index": 1.001402, "shift_x": 0.1},
    "pfrich": {"refractive_index": 1.0406, "shift_x": 0.1},
    "meg2": {"z_resolution": 105.0},
}

type Conditions = dict[str, float] | None
type Request = dict[str, Any]


def sized_requests(family: str, scale: float) -> list[Arrays]:
    detector = registry.family(family).detector
    if detector == "pfrich":
        return usual_requests(family, REQUESTS, round(10 * scale), SEED)
    simulation = registry.tool(family, "simulate")
    usual = simulation.Settings()
    if detector == "rich1":
        settings = simulation.Settings(
            min_particles=round(scale * usual.min_particles),
            max_particles=round(scale * usual.max_particles),
        )
    else:
        noise = simulation.Response(noise_hits=scale * usual.response.noise_hits)
        settings = simulation.Settings(scale * usual.pileup, noise)
    return requests_of(family, simulation.simulate(REQUESTS, SEED, settings))


def triton_infer(client: Any, model: str, conditions: Conditions = None, **arrays: Any) -> Any:
    inputs = [
        triton.InferInput(name, rows.shape, np_to_triton_dtype(rows.dtype)).set_data_from_numpy(
            rows
        )
        for name, rows in arrays.items()
    ]
    parameters = {f"conditions.{name}": str(value) for name, value in (conditions or {}).items()}
    return client.infer(model, inputs, parameters=parameters).as_numpy("probabilities")


def streamed(client: Client, model: str, requests: Sequence[Request]) -> None:
    for reply in client.run_stream(model, requests):
        if isinstance(reply, Exception):
            raise reply


def one_by_one(
    runner: asyncio.Runner, client: AsyncClient, model: str, requests: Sequence[Request]
) -> None:
    async def send() -> None:
        for request in requests:
            await client.run(model, **request)

    runner.run(send())


def command_seconds(
    pipeline: Pipeline, requests: Sequence[Arrays], conditions: Conditions
) -> float:
    """A request's share of ``ringserve infer`` on a file of them all, without its start-up."""
    batch = merge([pipeline.admit(request, UNLIMITED) for request in requests])
    with TemporaryDirectory() as folder:
        file = Path(folder, "events.parquet")
        write_events(file, pipeline.signature, arguments_of(pipeline.signature, batch))
        command = ["infer", pipeline.bundle.name, str(file), f"--output={folder}/answers.parquet"]
        command += [f"--condition={name}={value}" for name, value in (conditions or {}).items()]
        said = subprocess.check_output([sys.executable, "-m", "ringserve.cli", *command], text=True)
    (rate,) = re.findall(r"at ([\d,]+) a second", said)
    return batch.events / float(rate.replace(",", "")) / len(requests)


@contextmanager
def stopwatch(
    seconds: float, *options: object
) -> Iterator[Callable[..., Sequence[Sequence[object]]]]:
    """Starts a server with ``options``, and gives a function that times one of its models."""

    def rows(
        pipeline: Pipeline, size: str, arrays: list[Arrays], stated: Conditions = None
    ) -> Sequence[Sequence[object]]:
        name = pipeline.bundle.name
        contenders: dict[str, Callable[[], object]] = {}
        variants = {"": None} | ({"yes": stated} if stated else {})
        for label, conditions in variants.items():
            extra: Request = {"conditions": conditions} if conditions else {}
            requests = [extra | each for each in arrays]
            unary = pipeline.run, partial(client.run, name), partial(triton_infer, theirs, name)
            ways = [in_turn([partial(call, **each) for each in requests]) for call in unary]
            ways += [
                partial(one_by_one, runner, waiting, name, requests),
                partial(streamed, client, name, _STREAMED * requests),
            ]
            contenders |= {label + way: call for way, call in zip(WAYS, ways, strict=True)}
        times, found = median_seconds(contenders, seconds * len(variants), least_calls=1), []
        for label, conditions in variants.items():
            each = [1e3 * times[label + way] / share for way, share in WAYS.items()]
            copies, infer = 1 + int(1e3 * seconds / (REQUESTS * each[0])), None
            if not pipeline.bundle.plain:
                infer = 1e3 * command_seconds(pipeline, copies * arrays, conditions)
            found.append([name, size, label, *each, infer])
        return found

    with (
        ServerProcess(*options) as server,
        Client(server.address) as client,
        triton.InferenceServerClient(server.address) as theirs,
        asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner,
    ):
        waiting = AsyncClient(server.address)
        yield rows
        runner.run(waiting.close())


def main() -> None:
    seconds = 0.0 if is_short(__doc__) else 1.2
    rows: list[Sequence[object]] = [["model", "size", "conditions", *WAYS, "infer"]]
    with stopwatch(seconds) as timed:
        for name in registry.shipped_models():
            pipeline, stated = load(name), CONDITIONS[str(registry.family(name).detector)]
            for scale in SCALES:
                requests = sized_requests(name, scale)
                hits = sum(len(request["hits"]) for request in requests) // REQUESTS
                rows += timed(pipeline, f"{hits:,} hits", requests, stated)
    with TemporaryDirectory() as folder:
        perceptron.write_repository(Path(folder))
        with stopwatch(seconds, "--models", folder) as timed:
            for count in (1, 100, 10_000):
                shape = REQUESTS, count, perceptron.WIDTHS[0]
                features = np.random.default_rng(SEED).standard_normal(shape, np.float32)
                rows += timed(load(folder), f"{count:,} rows", [{"features": x} for x in features])
    print("Median ms a request, one caller")
    print(table(rows, text_columns=(0, 2)))


if __name__ == "__main__":
    main()
