"""The same pipeline in both servers, so that only the servers and their clients differ."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import grpc

from ringserve.batch import Arrays
from ringserve.bench.empty import METHOD, empty_server
from ringserve.bench.protocols import write_perf_analyzer_input
from ringserve.bench.workload import ring_requests, usual_requests
from ringserve.client import AsyncClient
from ringserve.runtime import Pipeline, load
from ringserve.server.launch import ServerProcess
from versus_triton.analyzer import AnalyzerError, perf_analyzer
from versus_triton.clients import Infer, triton_clients
from versus_triton.contest import Call, Contest, Row, Trial, checked, closed_loop
from versus_triton.install import compile_kernels
from versus_triton.server import HostedModel, Triton, Tuning, triton_server

_Analyze = Callable[[str, int, float], dict[str, str]]
"""perf_analyzer on one set-up, given its mode, its concurrency and the seconds."""

MODEL = "rich1"
_CALLERS = 100
KINDS = {"unary": ("blocking", "asynchronous"), "stream": ("stream",)}
BATCHED = [Tuning(instances, delay_us=delay) for instances in (1, 2) for delay in (0, 2000)]
PROMPT = [Tuning(), Tuning(batching=False)]


async def single_rings(contest: Contest) -> list[Row]:
    """Each server's own Python client, with many callers that hold one ring each."""
    pipeline, rings = load(MODEL), ring_requests("rich1", 500)
    with (
        _servers(contest, pipeline, BATCHED) as (ours, theirs),
        empty_server(contest.prefix) as empty,
    ):
        async with (
            AsyncClient(ours) as client,
            triton_clients(theirs.address) as ways,
            grpc.aio.insecure_channel(empty) as channel,
        ):

            async def identify(ring: Arrays) -> Arrays:
                reply = await client.identify(MODEL, hits=ring["hits"], tracks=ring["tracks"])
                return reply.arrays

            sides = [
                await checked({"defaults": identify}, rings, pipeline),
                await checked(_calls(ways, BATCHED), rings, pipeline),
            ]
            nothing: Any = channel.unary_unary(METHOD)
            best, *others = await contest.decide(
                *(
                    {s: closed_loop(c, rings, _CALLERS) for s, c in calls.items()}
                    for calls in sides
                ),
                {"empty calls": closed_loop(nothing, [b""], _CALLERS)},
            )
    titles = f"(b) single rings, {_CALLERS} callers", "    against empty unary grpc.aio calls"
    return [
        Row(title, "calls/s", best, other, best.figure / other.figure, 3)
        for title, other in zip(titles, others, strict=True)
    ]


async def whole_events(contest: Contest) -> list[Row]:
    """perf_analyzer on both, one event a request, by Triton's protocol."""
    pipeline, events = load(MODEL), usual_requests(MODEL, 16)
    tunings = list(dict.fromkeys(PROMPT + BATCHED))
    with (
        _servers(contest, pipeline, tunings) as (default, triton),
        ServerProcess("--only", MODEL, "--workers", 2, prefix=contest.prefix) as doubled,
        TemporaryDirectory() as folder,
    ):
        async with triton_clients(triton.address) as ways:
            await checked(_calls(ways, tunings), events, pipeline)
        for address in (default, doubled.address):
            async with triton_clients(address) as ways:
                await checked(
                    {w: partial(_plain, way) for w, way in ways.items()}, events, pipeline
                )
        write_perf_analyzer_input(events, data := Path(folder, "events.json"))

        def on_ours(address: str) -> _Analyze:
            return partial(perf_analyzer, address, MODEL, data)

        def theirs(tried: Sequence[Tuning]) -> dict[str, _Analyze]:
            return {str(t): partial(on_triton, triton, f"{MODEL}_{t.key}", data) for t in tried}

        ours = {"defaults": on_ours(default)}
        both = ours | {"--workers 2": on_ours(doubled.address)}
        return [
            await analyzed(
                contest, "(b) perf_analyzer", kind, in_flight, 1 if in_flight == 1 else 1.5, *sides
            )
            for in_flight, sides in {
                1: (ours, theirs(PROMPT)),
                32: (both, theirs(BATCHED)),
            }.items()
            for kind in KINDS
        ]


def on_triton(triton: Triton, model: str, data: Path, *load: Any) -> dict[str, str]:
    """This Triton sometimes dies under perf_analyzer. A turn that fails twice has no figures."""
    for _ in range(2):
        try:
            return perf_analyzer(triton.address, model, data, *load)
        except AnalyzerError as error:
            print(f"{error}; restarting Triton", file=sys.stderr)
            triton.restart()
    return defaultdict(lambda: "nan")


async def analyzed(
    contest: Contest,
    title: str,
    kind: str,
    in_flight: int,
    goal: float,
    *sides: Mapping[str, _Analyze],
) -> Row:
    """The median latency of a lone request, or the throughput of many."""
    alone = in_flight == 1
    column, unit = ("p50 latency", "median us") if alone else ("Inferences/Second", "events/s")

    async def trial(analyze: _Analyze, mode: str, seconds: float) -> float:
        return float(analyze(mode, in_flight, seconds)[column])

    def trials(side: Mapping[str, _Analyze]) -> dict[str, Trial]:
        return {f"{s}, {m}": partial(trial, run, m) for s, run in side.items() for m in KINDS[kind]}

    ours, theirs = await contest.decide(*map(trials, sides), lower_wins=alone)
    ratio = theirs.figure / ours.figure if alone else ours.figure / theirs.figure
    return Row(f"{title}, {kind}, {in_flight} in flight", unit, ours, theirs, ratio, goal)


@contextmanager
def _servers(
    contest: Contest, pipeline: Pipeline, tunings: Sequence[Tuning]
) -> Iterator[tuple[str, Triton]]:
    """ringserve's address, and Triton."""
    compile_kernels(MODEL)
    model = HostedModel(
        "pipeline",
        {spec.name: ("float32", (-1, len(spec.columns))) for spec in pipeline.signature.inputs},
        {out.name: (out.dtype, out.shape(-1)) for out in pipeline.signature.outputs},
        parameters={"bundle": str(pipeline.bundle.path)},
    )
    with (
        ServerProcess("--only", MODEL, prefix=contest.prefix) as ours,
        triton_server({MODEL: model}, tunings, contest.prefix) as theirs,
    ):
        yield ours.address, theirs


def _calls(ways: dict[str, Infer], tunings: Sequence[Tuning]) -> dict[str, Call]:
    return {
        f"{tuning}, {way}": partial(_batched, infer, f"{MODEL}_{tuning.key}")
        for tuning in tunings
        for way, infer in ways.items()
    }


async def _batched(infer: Infer, model: str, event: Arrays) -> Arrays:
    """Triton batches only what has a batch dimension."""
    result = await infer(model, {name: rows[None] for name, rows in event.items()})
    return {name: result.as_numpy(name)[0] for name in ("probabilities", "status")}


async def _plain(infer: Infer, event: Arrays) -> Arrays:
    return {"probabilities": (await infer(MODEL, event)).as_numpy("probabilities")}
