"""What self-calibration, free centres and a busy event cost `rich1`, in process on one core.

python benchmarks/rich1_cost.py BUNDLE [--seconds S]

BUNDLE is a `rich1` of format 1, such as the one in the first release's
core/ringserve/runtime/shipped/rich1.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ringserve.batch import UNLIMITED, Arrays
from ringserve.bench.table import table
from ringserve.bench.timing import in_turn, median_seconds
from ringserve.bench.workload import requests_of
from ringserve.detectors.rich1.calibration import Calibrator
from ringserve.detectors.rich1.simulation import Settings, simulate
from ringserve.runtime import Pipeline, load
from ringserve.runtime.pipeline import Trace

FORMAT_1, NOMINAL, BUSY = "format 1", "a nominal event", "ten times as busy"


def requests(events: int, settings: Settings) -> list[Arrays]:
    return requests_of("rich1", simulate(events, 1, settings))


def answering(model: Pipeline, events: list[Arrays]) -> Callable[[], object]:
    return in_turn([partial(model.run, **each) for each in events])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path, help="a rich1 bundle of format 1")
    parser.add_argument("--seconds", type=float, default=6.0)
    args = parser.parse_args()
    old, new = load(args.bundle), load("rich1")
    if old.bundle.manifest.format != 1:
        parser.error(f"{args.bundle} does not have format 1")
    usual, nominal = requests(100, Settings()), Calibrator(new.bundle).nominal
    calibrations = [partial(nominal, new.admit(each, UNLIMITED), Trace()) for each in usual]
    contenders = {
        FORMAT_1: answering(old, usual),
        NOMINAL: answering(new, usual),
        "free centres": answering(new, requests(100, Settings(centre_error=2.0))),
        BUSY: answering(new, requests(10, Settings(min_particles=1700, max_particles=1700))),
        "calibration alone, as before YOLO": in_turn(calibrations),
    }
    times = median_seconds(contenders, args.seconds)
    rows = [(name, 1e6 * time, time / times[FORMAT_1]) for name, time in times.items()]
    print(table([("rich1", "median microseconds", "over format 1"), *rows]))
    print(f"An event {BUSY} takes {times[BUSY] / times[NOMINAL]:.1f} times as long.")


if __name__ == "__main__":
    main()
