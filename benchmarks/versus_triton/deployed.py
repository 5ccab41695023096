"""The same weights in both servers, each used in its own way, with the client's work counted."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ringserve.batch import Arrays, Floats
from ringserve.bench.workload import usual_requests
from ringserve.client import AsyncClient
from ringserve.runtime import load
from ringserve.server.launch import ServerProcess
from versus_triton.clients import Infer, triton_clients
from versus_triton.contest import Call, Contest, Row, checked, closed_loop
from versus_triton.deployments import Deployment
from versus_triton.server import Tuning, triton_server

# For requests of one event, and for those of several.
_CALLERS = 64, 4


async def same_weights(
    deploy: Callable[[Any], Deployment], goal: float | None, contest: Contest
) -> list[Row]:
    """Compare the shipped model that ``deploy`` is named after."""
    name = deploy.__name__
    pipeline = load(name)
    deployment, rows = deploy(pipeline), []
    with (
        ServerProcess("--only", name, prefix=contest.prefix) as server,
        triton_server(deployment.models, deployment.tunings, contest.prefix) as triton,
    ):
        async with AsyncClient(server.address) as client, triton_clients(triton.address) as ways:
            ours: dict[str, Call] = {"defaults": partial(_ours, client, name)}
            theirs: dict[str, Call] = {
                f"{tuning}, {way}": partial(deployment.answer, partial(_remote, infer, tuning))
                for tuning in deployment.tunings
                for way, infer in ways.items()
            }
            for each in deployment.events_each:
                callers = _CALLERS[each > 1]
                requests = usual_requests(name, callers, each)
                sides = [await checked(side, requests, pipeline) for side in (ours, theirs)]
                best, rival = await contest.decide(
                    *(
                        {s: closed_loop(c, requests, callers, each) for s, c in calls.items()}
                        for calls in sides
                    )
                )
                what = f"(a) {name}, {each} a request, {callers} callers"
                rows.append(Row(what, "events/s", best, rival, best.figure / rival.figure, goal))
    return rows


async def _ours(client: AsyncClient, model: str, request: Arrays) -> Arrays:
    method: Any = client.filter_hits if "cluster" in request else client.identify
    arrays: Arrays = (await method(model, **request)).arrays
    return arrays


async def _remote(infer: Infer, tuning: Tuning, graph: str, inputs: Arrays) -> Floats:
    """The graph's output, by as many requests as its largest batch calls for."""
    model, size = f"{graph}_{tuning.key}", tuning.max_batch
    if (rows := len(next(iter(inputs.values())))) <= size:
        return _output(await infer(model, inputs))
    parts = (
        {n: a[first : first + size] for n, a in inputs.items()} for first in range(0, rows, size)
    )
    results = await asyncio.gather(*(infer(model, part) for part in parts))
    return np.concatenate(list(map(_output, results)))


def _output(result: Any) -> Floats:
    values: Floats = result.as_numpy(result.get_response().outputs[0].name)
    return values
