"""`ringserve infer` on many files: against their concatenation, in memory, and with --jobs 2.

python benchmarks/many_files.py [--model rich1] [--files 100] [--events 200]

It exits with 1 if the answers differ, if the peak memory is over 1.2 times that of one of the
files, or if two jobs on two cores are not 1.7 times as fast as one job on one core. One job given
both cores is timed too: it reads on one thread and answers on another.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np
import pyarrow.parquet as pq

from ringserve.analysis.files import columns_of, write_columns
from ringserve.analysis.files.columns import Block, Column
from ringserve.bench.table import table
from ringserve.runtime import load
from ringserve.runtime.registry import tool

DISTINCT_FILES = 5
# VmHWM and not ru_maxrss, which would start from this process's own peak.
PEAK = (
    "import sys; from ringserve.cli.main import main; assert not main(sys.argv[1:]); "
    "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
)


def write_sample(folder: Path, model: str, files: int, events: int) -> None:
    """``folder/parts`` and ``folder/whole.root`` get the same events."""
    pipeline = load(model)
    simulation = tool(pipeline.bundle.manifest.pipeline, "simulate")
    samples = [
        columns_of(pipeline.signature, simulation.simulate(events, seed, simulation.Settings()))
        for seed in range(min(files, DISTINCT_FILES))
    ]

    def block(file: int) -> Block:
        return {"event": Column(file * events + np.arange(events))} | samples[file % len(samples)]

    for file in range(files):
        write_columns(folder / "parts" / f"{file}.root", [block(file)])
    write_columns(folder / "whole.root", map(block, range(files)))


def infer(model: str, source: Path, output: Path, cores: int, jobs: int) -> tuple[float, float]:
    """The whole command's seconds, and its first process's peak memory in MB."""
    allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    words = ["infer", model, str(source), "--output", str(output), "--jobs", str(jobs)]
    start = perf_counter()
    printed = subprocess.check_output(
        ["taskset", "-c", allowed, sys.executable, "-c", PEAK, *words]
    )
    return perf_counter() - start, int(printed.split()[-1]) / 1024


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="rich1")
    parser.add_argument("--files", type=int, default=100)
    parser.add_argument("--events", type=int, default=200, help="in each file")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_sample(folder, args.model, args.files, args.events)
        runs = {
            "one file": ("parts/0.root", 2, 1),
            "concatenated": ("whole.root", 2, 1),
            "1 job, 1 core": ("parts", 1, 1),
            "1 job, 2 cores": ("parts", 2, 1),
            "2 jobs, 2 cores": ("parts", 2, 2),
        }
        results = {
            label: infer(args.model, folder / source, folder / f"{label}.parquet", cores, jobs)
            for label, (source, cores, jobs) in runs.items()
        }
        whole, *others = (pq.read_table(folder / f"{label}.parquet") for label in list(runs)[1:])
        same = all(other.equals(whole) for other in others)

    print(f"{args.model}, {args.files} files of {args.events:,} events")
    print(table([["", "seconds", "peak MB"], *([k, *each] for k, each in results.items())]))
    memory = results["1 job, 2 cores"][1] / results["one file"][1]
    pinned, free = (results[k][0] / results["2 jobs, 2 cores"][0] for k in list(runs)[2:4])
    print(f"Answers equal to the concatenation's, bit for bit: {same}")
    print(f"Peak memory over one file's: {memory:.2f}")
    print(f"Two jobs over one: {pinned:.2f} if it has one core, {free:.2f} if it has both")
    return int(not (same and memory <= 1.2 and pinned >= 1.7))


if __name__ == "__main__":
    sys.exit(main())
