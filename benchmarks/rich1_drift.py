"""How the RICH1 models fare on a detector that is not ideal, through a server.

python benchmarks/rich1_drift.py FILE... [--calibrate-on FILE...] [--models DIR] [--only NAME...]

Each file holds labelled events of one case. With --calibrate-on, each model is first calibrated on
the file in the same place of that list, which should hold other events of the same case.
"""

import argparse
import io
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ringserve.analysis import merit
from ringserve.analysis.files import read_events
from ringserve.batch import Arrays, Floats, Ints, Status
from ringserve.bench.table import table
from ringserve.cli.main import main as ringserve
from ringserve.client import Client
from ringserve.detectors.rich1.geometry import KAON, PION, SPECIES, Detector
from ringserve.detectors.rich1.signature import SIGNATURE, batch_of
from ringserve.detectors.rich1.simulation import split_into_rings
from ringserve.server.launch import ServerProcess

TRACKS_A_REQUEST = 5_000
HEADINGS = (
    "Kaons kept at 1% of pions, 3-60 GeV, %",
    "Pions with DLL > 0, 30-60 GeV, %",
    "Events with status 4",
    "Worst tail over exp(-x)",
)


def answers(
    client: Client, model: str, events: Arrays, conditions: dict[str, float]
) -> tuple[Floats, Ints]:
    batch = batch_of(events)
    step = max(TRACKS_A_REQUEST * batch.events // len(events["tracks"]), 1)
    replies = [
        client.identify(
            model,
            hits=part.arrays["hits"],
            tracks=part.arrays["tracks"],
            hit_counts=part.counts["hits"],
            track_counts=part.counts["tracks"],
            conditions=conditions,
        )
        for part in batch.cut([*range(0, batch.events, step), batch.events])
    ]
    status = np.concatenate([reply.status for reply in replies])
    return np.concatenate([reply.probabilities for reply in replies]), status


def figures(events: Arrays, probabilities: Floats, status: Ints) -> list[object]:
    momenta, truth = events["tracks"][:, 2], merit.species_index(events["pdg"], SPECIES)
    within = np.where((momenta >= 3) & (momenta < 60), truth, merit.UNLABELLED)
    kept = merit.efficiency_at_misid(probabilities, within, KAON, PION)
    dll = merit.log_likelihood_ratio(probabilities, KAON, PION)
    passed = np.mean(dll[(within == PION) & (momenta >= 30)] > 0)
    owners = np.repeat(np.arange(len(events["track_counts"])), events["track_counts"])
    flagged = len(np.unique(owners[status == Status.MISMATCHED_LIGHT]))
    tails = max(
        np.mean(wrong < -x) * np.exp(x)
        for wrong in (dll[truth == KAON], -dll[truth == PION])
        for x in range(1, 11)
    )
    return [f"{100 * kept:.2f}", f"{100 * passed:.2f}", flagged, f"{tails:.2f}"]


def spoilt(events: Arrays) -> dict[str, Arrays]:
    hits, counts = events["hits"], events["hit_counts"]
    others = {"hits": np.roll(hits, -counts[0], axis=0), "hit_counts": np.roll(counts, -1)}
    return {
        "no hits": events | {"hits": hits[:0], "hit_counts": 0 * counts},
        "x and y swapped": events | {"hits": hits[:, ::-1]},
        "hits in cm": events | {"hits": hits / 10},
        "another event's hits": events | others,
    }


@contextmanager
def served(args: argparse.Namespace, calibration: Path | None) -> Iterator[Client]:
    with TemporaryDirectory() as folder:
        for name in args.only if calibration else ():
            model = args.models / name if args.models else name
            with redirect_stdout(printed := io.StringIO()):
                failed = ringserve(["calibrate", str(model), str(calibration), "--output", folder])
            if failed:
                raise SystemExit(failed)
            if name == args.only[0]:
                print(printed.getvalue())
        models = folder if calibration else args.models
        options = ["--only", *args.only, *(["--models", models] if models else [])]
        with ServerProcess(*options, "--threads", "1") as server, Client(server.address) as client:
            yield client


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--calibrate-on", nargs="+", type=Path, default=[])
    parser.add_argument("--models", type=Path, help="a models folder (default: the shipped one)")
    parser.add_argument("--only", nargs="+", default=["rich1", "rich1_likelihood", "rich1_yolo"])
    parser.add_argument("--per-ring", action="store_true", help="send each track on its own")
    parser.add_argument("--spoil", action="store_true", help="also send wrong hits, four ways")
    parser.add_argument("--condition", action="append", default=[], metavar="NAME=VALUE")
    args = parser.parse_args()
    if len(args.calibrate_on) not in (0, len(args.files)):
        parser.error("--calibrate-on needs one file for each of the others")
    conditions = {name: float(value) for name, value in (c.split("=") for c in args.condition)}

    rows: list[tuple[object, ...]] = [("Events", "Model", *HEADINGS)]
    pairs = zip(args.files, args.calibrate_on, strict=False)
    for files, calibration in [([f], c) for f, c in pairs] or [(args.files, None)]:
        with served(args, calibration) as client:
            for file in files:
                whole = read_events(file, SIGNATURE, truth=True)
                sound = split_into_rings(whole, Detector()) if args.per_ring else whole
                for case, events in (
                    {file.stem: sound} | (spoilt(whole) if args.spoil else {})
                ).items():
                    for model in args.only:
                        found = answers(client, model, events, conditions)
                        rows.append((case, model, *figures(events, *found)))
    print(table(rows))


if __name__ == "__main__":
    main()
