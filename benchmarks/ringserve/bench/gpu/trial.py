"""Put one engine through every case: through a real server, and against the paper's dispatch."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ringserve.batch import Arrays, Floats, RingserveError
from ringserve.bench.gpu.cases import PLAIN, Case
from ringserve.bench.timing import median_seconds
from ringserve.client import Client
from ringserve.detectors.rich1.yolo.pipeline import YoloPipeline
from ringserve.runtime import Engine, Placement
from ringserve.runtime.engines import find_device
from ringserve.runtime.engines.selection import backend_opener
from ringserve.runtime.loading import disagreement
from ringserve.server.launch import ServerProcess

PAPER = "yolo_paper_dispatch"

Ask = Callable[[Arrays], Floats]
"""From a request to its probabilities."""


@dataclass(frozen=True)
class Outcome:
    """The largest differences from the CPU's probabilities, and one request's rows and time."""

    parity: float = np.nan
    replay: float = np.nan
    seconds: float = np.nan
    rows: int | None = None
    fault: str | None = None


class PaperDispatch(YoloPipeline):
    """One call for each bin of each event, launched kernel by kernel."""

    def device_engine(self, file: str, buckets: Sequence[Arrays]) -> Engine:
        return backend_opener(self.bundle, file, self.placement, find_device(self.placement))()


def try_engine(
    models: Path, cases: Sequence[Case], placement: Placement, seconds: float
) -> dict[str, Outcome]:
    """Check each case, then time those that passed side by side, for about ``seconds``."""
    options = ("--device", placement.device, "--engine", placement.engine, "--offload", "all")
    newest = ("--models", models, "--poll", 0, "--keep-versions", 1)
    with (
        ServerProcess(*newest, *options, timeout=3600) as server,
        Client(server.address) as client,
    ):
        outcomes = {
            line["model"]: Outcome(fault=line["reason"])
            for line in server.log
            if line["event"] == "model_refused" and any(line["model"] == c.name for c in cases)
        }
        contenders = {
            case.name: (case, partial(_served, client, case.name))
            for case in cases
            if case.name not in outcomes
        }
        if PLAIN in contenders:
            # In this process, so it is spared the round trip that the others pay for.
            plain = contenders[PLAIN][0]
            paper = PaperDispatch(plain.on_cpu.bundle, placement)
            contenders = {PAPER: (plain, partial(_in_process, paper)), **contenders}
        outcomes |= {name: check(case, ask) for name, (case, ask) in contenders.items()}
        # Always the same event: changing shapes would make the paper's dispatch slower still.
        calls = {
            name: partial(ask, case.requests[0])
            for name, (case, ask) in contenders.items()
            if not outcomes[name].fault
        }
        times = median_seconds(calls, seconds) if calls else {}
    return {name: replace(each, seconds=times.get(name, np.nan)) for name, each in outcomes.items()}


def check(case: Case, ask: Ask) -> Outcome:
    """Compare with the CPU: all requests as one, then each in turn, forwards and backwards.

    The second shows a replay that reads an earlier input, or that another shape has spoilt.
    """
    turns = [*range(len(case.requests)), *reversed(range(len(case.requests) - 1))]
    try:
        parity, fault = _compare(case, [ask(case.together())], case.expected)
        replies = [ask(case.requests[turn]) for turn in turns]
    except RingserveError as error:
        return Outcome(fault=str(error))
    replay, stale = _compare(case, replies, (case.expected[turn] for turn in turns))
    return Outcome(parity, replay, rows=len(case.expected[0]), fault=fault or stale)


def _compare(
    case: Case, found: list[Floats], expected: Iterable[Floats]
) -> tuple[float, str | None]:
    ours, theirs = np.concatenate(found), np.concatenate(list(expected))
    manifest = case.on_cpu.bundle.manifest
    may_differ = case.on_cpu.may_differ
    fault = disagreement(
        {"probabilities": ours}, {"probabilities": theirs}, manifest.tolerance, may_differ
    )
    return float(np.abs(ours - theirs).max()), fault


def _served(client: Client, model: str, request: dict[str, Any]) -> Floats:
    return client.run(model, **request)["probabilities"]


def _in_process(pipeline: YoloPipeline, request: Arrays) -> Floats:
    return pipeline.run(**request)["probabilities"]
