"""`rich1_yolo` through a one-core server, against the paper's dispatch on one core.

python benchmarks/rich1_yolo.py [FILE] [--part accuracy|shipped|paper|unified|spread] [--models DIR]

accuracy the shipped model's kaon efficiency
shipped  size and loading, many bins against one, and against a graph for each bin
paper    YOLO11s under load, against the paper's dispatch
unified  `rich1` against the paper's dispatch
spread   YOLO11s under load, many bins against one
"""

import argparse
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from paper_dispatch import PAPER_IMAGE, PaperDispatch, paper_baseline, paper_networks

from ringserve.analysis import merit
from ringserve.analysis.files import read_events
from ringserve.batch import Arrays
from ringserve.bench.script import split_cores
from ringserve.bench.table import table
from ringserve.bench.timing import in_turn, median_seconds
from ringserve.bench.workload import requests_of, simulated
from ringserve.client import Client
from ringserve.detectors.rich1.geometry import KAON, PION, SPECIES, Detector
from ringserve.detectors.rich1.signature import SIGNATURE
from ringserve.detectors.rich1.simulation import Settings
from ringserve.detectors.rich1.yolo.bins import UNGROUPED, Bin
from ringserve.detectors.rich1.yolo.contents import Contents
from ringserve.detectors.rich1.yolo.export.bundle import Opaque, networks_of, write_model
from ringserve.detectors.rich1.yolo.export.events import images_in
from ringserve.detectors.rich1.yolo.export.graphs import plain_graph
from ringserve.detectors.rich1.yolo.export.int8 import quantise
from ringserve.detectors.rich1.yolo.export.packaging import Packaging
from ringserve.detectors.rich1.yolo.images import Imager
from ringserve.export.writer import Destination
from ringserve.runtime import Bundle
from ringserve.runtime.loading import locate
from ringserve.server.launch import ServerProcess

RANGES = ((2, 3), (3, 10), (10, 60), (60, 100), (3, 60), (2, 100))
IN_FLIGHT = 16
SHIPPED = Bundle.open(locate("rich1_yolo"))
CONTENTS = SHIPPED.settings(Contents)
BINS = CONTENTS.bins
ONE_BIN = [Bin(BINS[0].low, BINS[-1].high, UNGROUPED)]

# Beside `rich1`, as in a server, so that the libraries that all models share are not counted.
LOADING = """
import os, time
from ringserve.bench.script import memory_mb
from ringserve.runtime import load
load("rich1")
start, before = time.perf_counter(), memory_mb(os.getpid())
model = load("rich1_yolo")
seconds, peak = time.perf_counter() - start, memory_mb(os.getpid(), "VmHWM") - before
print(f"loads in {seconds:.2f} s and at most {peak:.0f} MB")
"""


def over_all_bins(requests: Sequence[Arrays]) -> list[Arrays]:
    """The same events, with their tracks' momenta dealt out to the bins in turn."""
    middles = np.array([(each.low + each.high) / 2 for each in BINS], np.float32)
    tracks = [each["tracks"] for each in requests]
    dealt = [np.column_stack([t[:, :2], np.resize(middles, len(t))]) for t in tracks]
    return [each | {"tracks": new} for each, new in zip(requests, dealt, strict=True)]


def singly(call: Callable[..., object], requests: Sequence[Arrays]) -> Callable[[], object]:
    return in_turn([partial(call, **each) for each in requests])


def at_once(client: Client, model: str, requests: Sequence[Arrays]) -> Callable[[], object]:
    pool = ThreadPoolExecutor(len(requests))
    return lambda: list(pool.map(lambda each: client.run(model, **each), requests))


def show(title: str, times: dict[str, float], events: int = 1) -> None:
    first = next(iter(times.values()))
    rows = [(name, 1e3 * time / events, first / time) for name, time in times.items()]
    print(table([(title, "ms an event", "speed"), *rows]), "\n", flush=True)


def require_same(client: Client, model: str, baseline: PaperDispatch, request: Arrays) -> None:
    served = client.identify(model, hits=request["hits"], tracks=request["tracks"]).probabilities
    np.testing.assert_allclose(served, baseline(**request), atol=1e-4)


def accuracy(events: Arrays, models: Path, core: list[str], seconds: float) -> None:
    with ServerProcess("--only", "rich1_yolo") as server, Client(server.address) as client:
        answers = [client.run("rich1_yolo", **each) for each in requests_of("rich1_yolo", events)]
    probabilities = np.concatenate([each["probabilities"] for each in answers])
    truth, momenta = merit.species_index(events["pdg"], SPECIES), events["tracks"][:, 2]
    rows: list[tuple[object, ...]] = [("GeV", "kaons", "pions", "kept at 1% mis-identification")]
    for low, high in RANGES:
        inside = (low <= momenta) & (momenta <= high)
        kept = merit.efficiency_at_misid(probabilities[inside], truth[inside], KAON, PION)
        counts = (np.count_nonzero(truth[inside] == each) for each in (KAON, PION))
        rows.append((f"{low}-{high}", *counts, f"{kept:.2%}"))
    print(table(rows))
    ratio = merit.log_likelihood_ratio(probabilities, KAON, PION)
    fast_pions = ratio[(truth == PION) & (momenta >= 30) & (momenta <= 60)]
    print(f"{np.mean(fast_pions > 0):.2%} of the pions of 30-60 GeV have DLL > 0\n")


def shipped(events: Arrays, models: Path, core: list[str], seconds: float) -> None:
    megabytes = sum(file.stat().st_size for file in SHIPPED.path.iterdir()) / 1e6
    print(
        f"The shipped bundle has {len(BINS)} bins in {megabytes:.1f} MB, and ", end="", flush=True
    )
    subprocess.run([sys.executable, "-c", LOADING], check=True)
    networks, requests = networks_of(SHIPPED), requests_of("rich1_yolo", events)
    by_species = [replace(each, classes=UNGROUPED) for each in BINS]
    baseline = PaperDispatch(networks, by_species, CONTENTS.image)
    write_model(networks, by_species, CONTENTS.image, Destination(models, "rich1_yolo"))
    write_model(networks[-1:], ONE_BIN, CONTENTS.image, Destination(models, "one_bin"))
    shutil.copytree(SHIPPED.path, models / "calibrating" / "1", dirs_exist_ok=True)
    options = ("--models", models, "--threads", 1, "--only", "rich1_yolo", "one_bin", "calibrating")
    with ServerProcess(*options, prefix=core) as server, Client(server.address) as client:
        ours, spread = partial(client.run, "rich1_yolo"), over_all_bins(requests)
        calls = {
            "in one bin": singly(partial(client.run, "one_bin"), spread),
            f"over {len(BINS)} bins": singly(ours, spread),
        }
        show("The same rings, round trip", median_seconds(calls, seconds))
        require_same(client, "rich1_yolo", baseline, requests[0])
        calls = {
            "ONNX Runtime bin by bin, in process": singly(baseline, requests),
            "ours, round trip": singly(ours, requests),
            "ours with self-calibration": singly(partial(client.run, "calibrating"), requests),
        }
        show("The shipped weights", median_seconds(calls, seconds))


def s_size(models: Path, name: str, bins: Sequence[Bin]) -> str:
    if not (models / name).exists():
        write_model(paper_networks(bins), bins, PAPER_IMAGE, Destination(models, name))
    return name


def s_size_int8(models: Path) -> str:
    """For its time alone. Untrained weights have no efficiency for export's check to judge."""
    if not (models / "s_int8").exists():
        imager = Imager(Detector(), PAPER_IMAGE)
        images = images_in(ONE_BIN[0], 10, imager, Settings())
        graphs = (plain_graph(each, PAPER_IMAGE.size) for each in paper_networks(BINS))
        small = [Opaque(quantise(each.SerializeToString(), images, 0), 0, 500) for each in graphs]
        write_model(small, BINS, PAPER_IMAGE, Destination(models, "s_int8"), Packaging("plain"))
    return "s_int8"


def paper(events: Arrays, models: Path, core: list[str], seconds: float) -> None:
    requests = requests_of("rich1_yolo", events)[:IN_FLIGHT]
    names = {"float32": s_size(models, "s", BINS), "int8": s_size_int8(models)}
    baseline = paper_baseline(BINS)
    options = ("--models", models, "--threads", 1, "--only", *names.values())
    with ServerProcess(*options, prefix=core) as server, Client(server.address) as client:
        require_same(client, names["float32"], baseline, requests[0])
        calls = {"the paper's dispatch": lambda: [baseline(**each) for each in requests]} | {
            f"ours in {precision}": at_once(client, name, requests)
            for precision, name in names.items()
        }
        times = median_seconds(calls, seconds, least_calls=2)
        show(f"YOLO11s, {len(requests)} in flight", times, len(requests))


def unified(events: Arrays, models: Path, core: list[str], seconds: float) -> None:
    requests, baseline = requests_of("rich1", events)[:IN_FLIGHT], paper_baseline(BINS)
    # `rich1` answers the tracks below the bins too, and the paper's events have 118 rings.
    floor = np.array([-np.inf, -np.inf, BINS[0].low], np.float32)
    lifted = [each | {"tracks": np.maximum(each["tracks"], floor)} for each in requests]
    options = ("--threads", 1, "--only", "rich1")
    with ServerProcess(*options, prefix=core) as server, Client(server.address) as client:
        calls = {
            "the paper's dispatch, every track": singly(baseline, lifted),
            "the paper's dispatch, from 2 GeV": singly(baseline, requests),
            "rich1, every track, round trip": singly(partial(client.run, "rich1"), requests),
        }
        show("The unified model", median_seconds(calls, seconds, len(requests)))


def spread(events: Arrays, models: Path, core: list[str], seconds: float) -> None:
    requests = over_all_bins(requests_of("rich1_yolo", events)[:IN_FLIGHT])
    names = s_size(models, "s_one_bin", ONE_BIN), s_size(models, "s", BINS)
    options = ("--models", models, "--threads", 1, "--only", *names)
    with ServerProcess(*options, prefix=core) as server, Client(server.address) as client:
        calls = {
            "in one bin": at_once(client, names[0], requests),
            f"over {len(BINS)} bins": at_once(client, names[1], requests),
        }
        times = median_seconds(calls, seconds)
        show(f"The same rings, YOLO11s, {len(requests)} in flight", times, len(requests))


def main() -> None:
    parts = {part.__name__: part for part in (accuracy, shipped, paper, unified, spread)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("file", nargs="?", type=Path, help="labelled events (default: simulate)")
    parser.add_argument("--part", choices=parts, help="(default: all, up to a minute each)")
    parser.add_argument("--models", type=Path, help="keep the 1 GB of YOLO11s here, for reruns")
    parser.add_argument("--seconds", type=float, default=3.0, help="for each comparison")
    args = parser.parse_args()
    events = read_events(args.file, SIGNATURE, truth=True) if args.file else simulated("rich1", 300)
    core = split_cores()
    with TemporaryDirectory() as scratch:
        for part in [parts[args.part]] if args.part else parts.values():
            part(events, args.models or Path(scratch), core, args.seconds)


if __name__ == "__main__":
    main()
