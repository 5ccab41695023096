"""The served pfRICH models on a detector that has drifted: untold, told, and calibrated.

python benchmarks/pfrich_drift.py [--events N]
"""

import argparse
import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ringserve.analysis import merit
from ringserve.batch import Arrays, Status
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
    "times 5 ns late": (Settings(Detector(start_time=5)), {}),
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


def flagged(client: Client) -> list[tuple[object, ...]]:
    """The share of tracks with status 4, in events that are sound and in others that are not."""
    rows: list[tuple[object, ...]] = [
        ("Status 4, %", "sound", "times in ps", "no hits", "x and y swapped", "another event's")
    ]
    for particles, count in ((1, 5000), (12, 400), (30, 150)):
        events = simulate(count, 3, Settings(extra_particles=particles - 1))
        (sound,) = requests_of("pfrich", events, count)
        hits, counts = sound["hits"], sound["hit_counts"]
        changes: list[Arrays] = [
            {},
            {"hits": hits * [1, 1, 1000]},
            {"hits": hits[:0], "hit_counts": 0 * counts},
            {"hits": hits[:, [1, 0, 2]]},
            {"hits": np.roll(hits, counts[-1], axis=0), "hit_counts": np.roll(counts, 1)},
        ]
        requests: list[dict[str, Any]] = [sound | change for change in changes]
        replies = (client.run("pfrich_likelihood", **request) for request in requests)
        rates = (100 * np.mean(each["status"] == Status.MISMATCHED_LIGHT) for each in replies)
        rows.append((f"{particles} particle(s) an event", *rates))
    return rows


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
            print(table(rows), "\nThe likelihood is told what there is to tell.\n")
            print(table(flagged(client)))


if __name__ == "__main__":
    main()
