"""How `ringserve infer` on a file compares with the pipeline in memory, in rate and in memory.

python benchmarks/files.py [EVENTS_FILE] [--model rich1]
"""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import awkward as ak
import uproot

from ringserve.analysis.files import EventFile, Layout, columns_of, read_events, write_columns
from ringserve.analysis.inference import Job, infer_file
from ringserve.analysis.models import ModelHandle
from ringserve.batch import Arrays, Signature, concatenate
from ringserve.bench.table import table
from ringserve.bench.timing import median_seconds
from ringserve.bench.workload import simulated
from ringserve.runtime import load
from ringserve.runtime.registry import family

FORMATS = {"TTree": "tree.root", "RNTuple": "rntuple.root", "Parquet": "events.parquet"}
# In the smaller file. Ten times as many take about half a second.
EVENTS = {"rich1": 300, "pfrich": 1_000, "meg2": 40}
# VmHWM and not ru_maxrss, which would start from this process's own peak.
PEAK = (
    "import sys; from ringserve.cli.main import main; assert not main(sys.argv[1:]); "
    "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
)


def write(folder: Path, signature: Signature, events: Arrays, times: int) -> dict[str, Path]:
    paths = {kind: folder / f"{times}_{name}" for kind, name in FORMATS.items()}
    for kind, path in paths.items():
        write_columns(path, [columns_of(signature, events)] * times, rntuple=kind == "RNTuple")
    return paths | {"TTree, zlib": with_zlib(paths["TTree"])}


def with_zlib(source: Path) -> Path:
    """A copy with ROOT's default compression, which is slower to read than ringserve's own."""
    path = source.with_name(f"zlib_{source.name}")
    with uproot.open({source: "events"}) as tree, uproot.recreate(path) as file:
        names = tree.keys(filter_name="/(?!.*_counts)/")
        for piece in tree.iterate(names, step_size="4 MB"):
            if "events" not in file:
                file.mktree("events", {name: piece[name].type.content for name in names})
            file["events"].extend(ak.unzip(piece, how=dict))
    return path


def answers_of(path: Path) -> Path:
    return path.with_name(f"answers{path.suffix}")


def infer(model: ModelHandle, path: Path) -> None:
    infer_file(EventFile(path, model.signature, keep=()), model, answers_of(path), Job())


def peak_mb(model: str, path: Path) -> float:
    words = ["infer", model, str(path), "--output", str(answers_of(path))]
    return int(subprocess.check_output([sys.executable, "-c", PEAK, *words]).split()[-1]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--model", default="rich1")
    parser.add_argument("--events", type=int, help="in the smaller file")
    parser.add_argument("--only", choices=("rate", "memory"))
    args = parser.parse_args()
    pipeline = load(args.model)
    model, signature = ModelHandle.in_process(pipeline), pipeline.signature
    most = args.events or EVENTS[str(family(pipeline.bundle.manifest.pipeline).detector)]
    if args.file:
        events = read_events(args.file, signature, Layout(entries=most))
    else:
        events = simulated(pipeline.bundle.manifest.pipeline, most)
    events = {name: events[name] for name in signature.arrays}
    count = len(events["hit_counts"])

    with tempfile.TemporaryDirectory() as folder:
        small, large = (write(Path(folder), signature, events, times) for times in (1, 10))
        if args.only != "memory":
            contenders = {kind: partial(infer, model, path) for kind, path in large.items()}
            in_memory = partial(pipeline.run, **concatenate([events] * 10))
            seconds = median_seconds({"in memory": in_memory, **contenders})
            rows = [[k, 10 * count / s, seconds["in memory"] / s] for k, s in seconds.items()]
            print(
                f"{args.model}, {10 * count:,} events, from opening the input to closing the output"
            )
            print(table([["", "events/s", "of in memory"], *rows]))
        if args.only != "rate":
            peaks = {k: [peak_mb(args.model, each[k]) for each in (small, large)] for k in small}
            header = ["peak MB", f"{count:,} events", f"{10 * count:,} events", "ratio"]
            print(table([header, *([kind, a, b, b / a] for kind, (a, b) in peaks.items())]))


if __name__ == "__main__":
    main()
