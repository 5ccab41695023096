"""One small ONNX perceptron in both servers, under perf_analyzer."""

from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx.parser
from onnx import numpy_helper

from ringserve.batch import Arrays
from ringserve.bench.protocols import write_perf_analyzer_input
from ringserve.runtime import load
from ringserve.server.launch import ServerProcess
from versus_triton.analyzer import perf_analyzer
from versus_triton.clients import Infer, triton_clients
from versus_triton.contest import Call, Contest, Row, checked
from versus_triton.hosted import BATCHED, KINDS, PROMPT, analyzed, on_triton
from versus_triton.server import HostedModel, triton_server

NAME = "perceptron"
WIDTHS = (16, 64, 64, 5)
_GRAPH = """
<ir_version: 9, opset_import: ["": 18]>
perceptron (float[N, 16] features) => (float[N, 5] probabilities) {
    a = Gemm(features, w0, b0)
    b = Relu(a)
    c = Gemm(b, w1, b1)
    d = Relu(c)
    e = Gemm(d, w2, b2)
    probabilities = Softmax(e)
}"""


def graph() -> bytes:
    model, rng = onnx.parser.parse_model(_GRAPH), np.random.default_rng(0)
    for layer, shape in enumerate(pairwise(WIDTHS)):
        for name, size in ((f"w{layer}", shape), (f"b{layer}", shape[1:])):
            values = rng.normal(0, 0.2, size).astype(np.float32)
            model.graph.initializer.append(numpy_helper.from_array(values, name))
    return bytes(model.SerializeToString())


def write_repository(models: Path) -> None:
    (models / NAME / "1").mkdir(parents=True)
    (models / NAME / "1" / "model.onnx").write_bytes(graph())
    (models / NAME / "config.pbtxt").write_text("max_batch_size: 128\n")


async def _ask(infer: Infer, model: str, request: Arrays) -> Arrays:
    return {"probabilities": (await infer(model, request)).as_numpy("probabilities")}


async def plain_model(contest: Contest) -> list[Row]:
    """One row a request."""
    rows = np.random.default_rng(1).normal(size=(16, 1, WIDTHS[0])).astype(np.float32)
    requests = [{"features": row} for row in rows]
    tensors = {"features": ("float32", WIDTHS[:1])}, {"probabilities": ("float32", WIDTHS[-1:])}
    model = HostedModel("graph", *tensors, files={"model.onnx": graph()})
    tunings = list(dict.fromkeys(PROMPT + BATCHED))
    with TemporaryDirectory() as folder:
        write_repository(models := Path(folder, "models"))
        # perf_analyzer adds the batch's axis itself.
        data = Path(folder, "rows.json")
        write_perf_analyzer_input([{"features": row[0]} for row in rows], data)
        with (
            ServerProcess("--models", models, prefix=contest.prefix) as ours,
            triton_server({NAME: model}, tunings, contest.prefix) as triton,
        ):
            for address, name in (
                (ours.address, NAME),
                (triton.address, f"{NAME}_{tunings[0].key}"),
            ):
                async with triton_clients(address) as ways:
                    calls: dict[str, Call] = {
                        way: partial(_ask, infer, name) for way, infer in ways.items()
                    }
                    await checked(calls, requests, load(models / NAME))
            mine = {"defaults": partial(perf_analyzer, ours.address, NAME, data)}
            return [
                await analyzed(
                    contest,
                    "(c) perceptron",
                    kind,
                    in_flight,
                    goal,
                    mine,
                    {str(t): partial(on_triton, triton, f"{NAME}_{t.key}", data) for t in tried},
                )
                for in_flight, tried, goal in ((1, PROMPT, 1 / 0.7), (32, BATCHED, 2.0))
                for kind in KINDS
            ]
