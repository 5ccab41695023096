"""ringserve beside real Triton, on the same cores, in turn, on 127.0.0.1.

The first run installs Triton and perf_analyzer under .cache/. It needs x86-64 Linux, ringserve's
cpu, train and dev extras, and a python3.12 on the PATH for Triton's Python back end.
"""

import argparse
import os
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import uvloop
from versus_triton import deployments, hosted, perceptron
from versus_triton.contest import Contest, Row
from versus_triton.deployed import same_weights
from versus_triton.install import VERSION, install

from ringserve.bench.table import table

PARTS: dict[str, Callable[[Contest], Awaitable[list[Row]]]] = {
    "rich1_yolo": partial(same_weights, deployments.rich1_yolo, 2),
    "pfrich": partial(same_weights, deployments.pfrich, 2),
    "meg2": partial(same_weights, deployments.meg2, 2),
    "rings": hosted.single_rings,
    "events": hosted.whole_events,
    "perceptron": perceptron.plain_model,
}
NOTES = f"""\
(a) The same weights as a Triton user would deploy them. The client makes the images and features,
    with ringserve's own compiled kernels.
(b) ringserve's rich1 pipeline inside Triton's Python back end, so that only the servers differ.
(c) One plain ONNX perceptron in both servers, under perf_analyzer.
Every set-up's answers were checked against those of the pipeline in process.
NVIDIA's wheel of Triton {VERSION} has no native ONNX back end, so in (a) and (c) ONNX Runtime runs
inside its Python back end. Triton's container, which has one, would spend less a batch."""


def report(rows: Sequence[Row]) -> str:
    head = ["", "unit", "ringserve", "other", "times as fast", "goal", ""]
    lines: list[Sequence[object]] = [head]
    for row in rows:
        verdict = "" if row.goal is None else "met" if row.ratio >= row.goal else "MISSED"
        figures = [row.ours.figure, row.theirs.figure, row.ratio, row.goal]
        lines.append([row.what, row.unit, *figures, verdict])
    setups = [f"{r.what}\n    ringserve: {r.ours.setup}; other: {r.theirs.setup}" for r in rows]
    return "\n".join(
        [table(lines, text_columns=(0, 1, 6)), "", "The best set-ups:", *setups, "", NOTES]
    )


def main() -> None:
    two_cores = sorted(os.sched_getaffinity(0))[:2]
    parser = argparse.ArgumentParser(description=__doc__)
    add = partial(parser.add_argument, type=int, nargs="+", default=two_cores, metavar="CORE")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--seconds", type=float, default=1.0, help="of each turn in a final")
    add("--server-cores", help="default: the first two")
    add("--client-cores", help="default: the first two, so that the client's work counts as well")
    parser.add_argument("--verbose", action="store_true", help="print the figure of every turn")
    args = parser.parse_args()

    install()
    os.sched_setaffinity(0, args.client_cores)
    prefix = ["taskset", "--cpu-list", ",".join(map(str, args.server_cores))]
    contest = Contest(args.seconds, prefix, args.verbose)

    async def run() -> list[Row]:
        return [row for part in args.parts for row in await PARTS[part](contest)]

    rows = uvloop.run(run())
    print(f"Servers on cores {args.server_cores}, clients on {args.client_cores}\n")
    print(report(rows))


if __name__ == "__main__":
    main()
