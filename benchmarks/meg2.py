"""The served `meg2`: its physics against boosted trees, its speed against the paper's size.

python benchmarks/meg2.py [FILE] [--only physics|speed]
"""

import argparse
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np

from ringserve.analysis.files import Layout, read_events
from ringserve.analysis.merit import rejection_at_efficiency, signal_score
from ringserve.batch import Arrays, InvalidArgumentError
from ringserve.bench.script import memory_mb
from ringserve.bench.table import table
from ringserve.bench.timing import median_seconds
from ringserve.bench.workload import requests_of
from ringserve.client import Client
from ringserve.detectors.meg2.faults import Faults
from ringserve.detectors.meg2.geometry import Detector
from ringserve.detectors.meg2.padding import Padder
from ringserve.detectors.meg2.selector import Selector
from ringserve.detectors.meg2.signature import MAX_HITS, SIGNATURE
from ringserve.detectors.meg2.simulation import Response, Settings, simulate
from ringserve.detectors.meg2.transformer.export.bundle import write_untrained
from ringserve.detectors.meg2.transformer.stored import NETWORK, read_selector
from ringserve.detectors.meg2.transformer.train.baseline import Baseline
from ringserve.export.writer import Destination
from ringserve.runtime import Bundle
from ringserve.runtime.engines.ort import ort
from ringserve.server.launch import ServerProcess

Request = dict[str, Any]

SAMPLES, MANY = 1000, 32


def physics(client: Client, sources: dict[str, Request]) -> None:
    training = simulate(SAMPLES, 3)
    trees = Baseline.train(Selector.calibrated(Detector(), training), training, 150)
    rows = [["samples", "rejected at 98%", "trees", "mask keeps", "mask rejects", "right segment"]]
    for name, samples in sources.items():
        reply = client.filter_hits("meg2", **{n: samples[n] for n in SIGNATURE.arrays})
        label, is_signal = samples["label"], samples["label"] > 0
        figures = (
            rejection_at_efficiency(signal_score(reply.probabilities), is_signal),
            rejection_at_efficiency(trees.score(samples), is_signal),
            reply.mask[is_signal].mean(),
            1 - reply.mask[~is_signal].mean(),
            (reply.probabilities[:, 1:].argmax(axis=1) + 1 == label)[is_signal].mean(),
        )
        rows.append([name, *(f"{figure:.2%}" for figure in figures)])
    print(table(rows))


def faults(client: Client) -> None:
    """The default mask on chambers that are not ideal."""
    coarse = simulate(SAMPLES, 4, Settings(response=Response(z_resolution=200)))
    worn = simulate(SAMPLES, 5, Settings(faults=Faults(0.15, 10.0, 3.0)))
    cases: dict[str, tuple[Arrays, dict[str, float] | None]] = {
        "z to 200 mm": (coarse, None),
        "z to 200 mm, stated": (coarse, {"z_resolution": 200}),
        "15% dead wires, 10 ± 3 ns late": (worn, None),
        "pileup 500": (simulate(SAMPLES // 10, 6, Settings(500.0)), None),
    }
    rows = [["chamber", "mask keeps", "mask rejects"]]
    for name, (samples, conditions) in cases.items():
        request: Request = {n: samples[n] for n in SIGNATURE.arrays}
        mask = client.run("meg2", conditions=conditions, **request)["mask"]
        is_signal = samples["label"] > 0
        rows.append([name, f"{mask[is_signal].mean():.2%}", f"{1 - mask[~is_signal].mean():.2%}"])
    print(table(rows))


def invariance(client: Client, requests: list[Request]) -> None:
    rng, shifts, shuffles = np.random.default_rng(0), [], []
    for request in requests:
        expected = client.filter_hits("meg2", **request).probabilities
        by, order = rng.uniform(-10_000, 10_000), rng.permutation(len(expected))
        later: Request = {
            name: rows + np.eye(rows.shape[1])[-1] * by for name, rows in request.items()
        }
        shifted = client.filter_hits("meg2", **later).probabilities
        shuffled = client.filter_hits("meg2", **request | {"hits": request["hits"][order]})
        shifts.append(np.abs(shifted - expected).max(initial=0))
        shuffles.append(np.abs(shuffled.probabilities - expected[order]).max(initial=0))
    print(
        f"Largest change in a probability: {max(shifts):.1g} when times shift by up to 10 µs, "
        f"{max(shuffles):.1g} when hits are shuffled"
    )


def large(server: ServerProcess, client: Client, model: str, samples: Arrays, hits: int) -> None:
    """One sample of ``hits`` hits, and then one past the limit."""
    cluster = samples["cluster"][: samples["cluster_counts"][0]]
    began = perf_counter()
    client.filter_hits(model, hits=np.resize(samples["hits"], (hits, 3)), cluster=cluster)
    served = perf_counter()
    try:
        client.filter_hits(model, hits=np.zeros((MAX_HITS + 1, 3)), cluster=cluster)
    except InvalidArgumentError:
        print(
            f"{model}: {hits:,} hits take {(served - began) * 1e3:,.1f} ms and the server peaks at "
            f"{memory_mb(server.process.pid, 'VmHWM'):.0f} MB; "
            f"{MAX_HITS + 1:,} are refused in {(perf_counter() - served) * 1e3:.1f} ms"
        )
    else:
        raise SystemExit(f"{model} took more than {MAX_HITS} hits")


def speed(client: Client, paper: Path, samples: Arrays) -> None:
    """Plain ONNX Runtime is given its features ready made; ours are timed with the call."""
    bundle, options = Bundle.open(paper), ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(bundle.read(NETWORK), options, ["CPUExecutionProvider"])
    padder = Padder(read_selector(bundle).of(samples), samples["cluster_counts"])
    feeds = cycle([padder.feeds([sample]) for sample in range(len(samples["hit_counts"]))])
    singles = cycle(requests_of("meg2", samples))
    many = min(MANY, len(samples["hit_counts"]))
    batches = cycle(requests_of("meg2", samples, many))
    contenders = {
        ("paper size, plain ONNX Runtime", 1): lambda: session.run(None, next(feeds)),
        ("served, one a call", 1): lambda: client.filter_hits("meg2", **next(singles)),
        (f"served, {many} a call", many): lambda: client.filter_hits("meg2", **next(batches)),
    }
    times = median_seconds({name: call for (name, _), call in contenders.items()}, 5.0)
    each = {name: times[name] / count for name, count in contenders}
    plain = next(iter(each.values()))
    rows = [[name, time * 1e3, 1 / time, plain / time] for name, time in each.items()]
    print(table([["one thread", "ms a sample", "samples/s", "ratio"], *rows]))


def exported(folder: Path) -> Path:
    """Export raises unless the graph gives torch's numbers."""
    path = write_untrained(Destination(folder, "paper"))
    print("The paper-size network exports, and agrees with torch to 1e-4")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, nargs="?", help="labelled samples (default: simulate)")
    parser.add_argument("--only", choices=("physics", "speed"))
    parser.add_argument("--paper", type=Path, help="a paper-size bundle (default: export one)")
    args = parser.parse_args()
    if args.file:
        name, samples = args.file.name, read_events(args.file, SIGNATURE, Layout(), truth=True)
    else:
        name, samples = "simulated, pileup 50", simulate(SAMPLES, 1)
    tenfold = min(round(10 * samples["hit_counts"].mean()), MAX_HITS)

    with (
        ServerProcess("--only", "meg2", "--threads", 1) as server,
        Client(server.address) as client,
        TemporaryDirectory() as folder,
    ):
        if args.only != "speed":
            busy = simulate(SAMPLES, 2, Settings(80.0))
            physics(client, {name: samples, "simulated, pileup 80": busy})
            faults(client)
            invariance(client, requests_of("meg2", samples)[:400])
        if args.only != "physics":
            paper = args.paper or exported(Path(folder))
            speed(client, paper, samples)
            large(server, client, "meg2", samples, tenfold)
            model = paper.parent
            with (
                ServerProcess(
                    "--models", model.parent, "--only", model.name, "--threads", 1
                ) as own,
                Client(own.address) as its_client,
            ):
                large(own, its_client, model.name, samples, tenfold)


if __name__ == "__main__":
    main()
