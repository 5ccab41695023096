"""Every shipped model through every interface, at a tenth of, at, and at ten times the usual size.

Size is how busy an event is. For pfrich, whose event is one track, it is tracks a request.
"""

import asyncio
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tritonclient.grpc as triton
import uvloop
from tritonclient.utils import np_to_triton_dtype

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


def triton_infer(client: Any, model: str, **arrays: Any) -> Any:
    inputs = [
        triton.InferInput(name, rows.shape, np_to_triton_dtype(rows.dtype)).set_data_from_numpy(
            rows
        )
        for name, rows in arrays.items()
    ]
    return client.infer(model, inputs).as_numpy("probabilities")


def streamed(client: Client, model: str, requests: Sequence[Arrays]) -> None:
    stream = client.filter_hits_stream if "cluster" in requests[0] else client.identify_stream
    for reply in stream(model, requests):
        if isinstance(reply, Exception):
            raise reply


def one_by_one(
    runner: asyncio.Runner, client: AsyncClient, model: str, requests: Sequence[Arrays]
) -> None:
    call: Any = client.filter_hits if "cluster" in requests[0] else client.identify

    async def send() -> None:
        for request in requests:
            await call(model, **request)

    runner.run(send())


def command_seconds(pipeline: Pipeline, requests: Sequence[Arrays]) -> float:
    """A request's share of ``ringserve infer`` on a file of them all, without its start-up."""
    batch = merge([pipeline.admit(request, UNLIMITED) for request in requests])
    with TemporaryDirectory() as folder:
        file = Path(folder, "events.parquet")
        write_events(file, pipeline.signature, arguments_of(pipeline.signature, batch))
        command = ["infer", pipeline.bundle.name, str(file), f"--output={folder}/answers.parquet"]
        said = subprocess.check_output([sys.executable, "-m", "ringserve.cli", *command], text=True)
    (rate,) = re.findall(r"at ([\d,]+) a second", said)
    return batch.events / float(rate.replace(",", "")) / len(requests)


async def connected(address: str) -> AsyncClient:
    return AsyncClient(address)


def main() -> None:
    seconds = 0.0 if is_short(__doc__) else 1.5
    rows: list[Sequence[object]] = []
    with (
        ServerProcess() as server,
        Client(server.address) as client,
        triton.InferenceServerClient(server.address) as theirs,
        asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner,
    ):
        waiting = runner.run(connected(server.address))
        for model in client.models():
            name, pipeline = model.name, load(model.name)
            for scale in SCALES:
                requests = sized_requests(model.pipeline, scale)

                def each(call: Any, requests: list[Arrays] = requests) -> Callable[[], object]:
                    return in_turn([partial(call, **request) for request in requests])

                contenders: dict[str, Callable[[], object]] = {
                    "in process": each(pipeline.run),
                    "Client": each(partial(client.run, name)),
                    "tritonclient": each(partial(triton_infer, theirs, name)),
                    "AsyncClient": partial(one_by_one, runner, waiting, name, requests),
                    "stream": partial(streamed, client, name, 4 * requests),
                }
                times = median_seconds(contenders, seconds, least_calls=1)
                times["AsyncClient"] /= REQUESTS
                times["stream"] /= 4 * REQUESTS
                copies = 1 + int(seconds / (REQUESTS * times["in process"]))
                times["infer"] = command_seconds(pipeline, copies * requests)
                hits = sum(len(request["hits"]) for request in requests) // REQUESTS
                rows.append([name, f"{scale}x", hits, *(1e3 * time for time in times.values())])
        runner.run(waiting.close())
    print("Median ms a request, one caller")
    print(table([["model", "size", "hits", *times], *rows]))


if __name__ == "__main__":
    main()
