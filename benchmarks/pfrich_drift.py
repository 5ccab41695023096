"""The served pfRICH models on a detector that has drifted: untold, told, and calibrated.

python benchmarks/pfrich_drift.py [--events N]
"""

import argparse
import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ringserve.analysis import merit
from ringserve.batch import Arrays
from ringserve.bench.table import table
from ringserve.bench.workload import requests_of
from ringserve.cli.main import main as ringserve
from ringserve.client import Client
from ringserve.detectors.pfrich.geometry import SPECIES, Detector, saturation
from ringserve.detectors.pfrich.simulation import Settings, simulate
from ringserve.runtime.registry import shipped_models
from ringserve.server.launch import ServerProcess

CALIBRATION_EVENTS = 5_000
NOMINAL = Detector()


def with_index(index: float) -> tuple[Settings, dict[str, float]]:
    photons = NOMINAL.max_yield * saturation(index) / saturation(NOMINAL.refractive_index)
    detector = replace(NOMINAL, refractive_index=index, max_yield=photons)
    return Settings(detector), {"refractive_index": index}


CASES: dict[str, tuple[Settings, dict[str, float]]] = {
    "nominal": (Settings(), {}),
    "times 0.3 ns late": (Settings(Detector(start_time=0.3)), {}),
    "times 5 ns early": (Settings(Detector(start_time=-5)), {}),
    "start spread by 0.4 ns": (Settings(start_time_spread=0.4), {}),
    "index 0.002 lower": with_index(1.0385),
    "index 0.002 higher": with_index(1.0425),
    "tracks 3 mm off": (Settings(Detector(shift_x=3)), {"shift_x": 3}),
    "20% of tiles dead": (Settings(dead_tiles=0.2), {}),
}


def accuracy(client: Client, model: str, events: Arrays, conditions: dict[str, float]) -> float:
    requests = requests_of("pfrich", events, 1000)
    replies = [client.run(model, **request, conditions=conditions) for request in requests]
    probabilities = np.concatenate([reply["probabilities"] for reply in replies])
    truth = merit.species_index(events["pdg"][: len(probabilities)], SPECIES)
    return 100 * merit.accuracy(merit.confusion(probabilities, truth))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=20_000, help="for each case")
    args = parser.parse_args()
    with TemporaryDirectory() as folder:
        models, run = Path(folder, "models"), Path(folder, "run.npz")
        for name in ("pfrich", "pfrich_likelihood"):
            shutil.copytree(shipped_models()[name], models / name)
        for number, (settings, _) in enumerate(CASES.values()):
            np.savez(run, allow_pickle=False, **simulate(CALIBRATION_EVENTS, 1, settings))
            options = ["--output", str(models), "--name", f"case{number}"]
            if ringserve(["calibrate", "pfrich", str(run), *options]):
                raise SystemExit(1)
        rows: list[tuple[object, ...]] = [
            ("Accuracy, %", "untold", "told", "calibrated", "likelihood")
        ]
        with ServerProcess("--models", models) as server, Client(server.address) as client:
            for number, (case, (settings, stated)) in enumerate(CASES.items()):
                events = simulate(args.events, 2, settings)
                untold, calibrated = (
                    accuracy(client, m, events, {}) for m in ("pfrich", f"case{number}")
                )
                told = accuracy(client, "pfrich", events, stated) if stated else ""
                likelihood = accuracy(client, "pfrich_likelihood", events, stated)
                rows.append((case, untold, told, calibrated, likelihood))
    print(table(rows), "\nThe likelihood is told what there is to tell.")


if __name__ == "__main__":
    main()
