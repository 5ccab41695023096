"""The pfRICH paper's figures for a served `pfrich` bundle, beside the per-track likelihood.

python benchmarks/pfrich_accuracy.py [FILE] [--models DIR]
"""

import argparse
from itertools import pairwise
from pathlib import Path

import numpy as np

from ringserve.analysis import merit
from ringserve.analysis.files import read_events
from ringserve.batch import UNLIMITED, Batch, Floats, Ints
from ringserve.bench.table import table
from ringserve.client import Client
from ringserve.detectors.pfrich.features import ETA, MOMENTUM
from ringserve.detectors.pfrich.geometry import SPECIES
from ringserve.detectors.pfrich.hybrid.pipeline import PfrichPipeline
from ringserve.detectors.pfrich.simulation import simulate
from ringserve.runtime import load
from ringserve.server.launch import ServerProcess

MOMENTUM_BINS = list(pairwise((1, 2, 3, 4, 5, 6.5, 7.5, 9, 10, 11, 12)))
ETA_BINS = list(pairwise((-3.5, -3.0, -2.5, -2.0, -1.5)))
TAILS = (2, 4, 6, 8, 10)


def identification(probabilities: Floats, pdg: Ints, features: Floats) -> dict[str, float]:
    def accuracy(rows: Ints, species: tuple[str, ...] = SPECIES) -> float:
        scores = probabilities[rows][:, [SPECIES.index(name) for name in species]]
        return merit.accuracy(merit.confusion(scores, merit.species_index(pdg[rows], species)))

    def between(column: int, low: float, high: float) -> Ints:
        return np.flatnonzero((features[:, column] >= low) & (features[:, column] < high))

    matrix = merit.confusion(probabilities, merit.species_index(pdg, SPECIES))
    precision, recall, f1 = merit.precision_recall_f1(matrix)
    return {
        "accuracy": merit.accuracy(matrix),
        **{f"  eta {low} to {high}": accuracy(between(ETA, low, high)) for low, high in ETA_BINS},
        "pi/K at 6-8 GeV": accuracy(between(MOMENTUM, 6, 8), ("pi", "K")),
        **{f"efficiency, {name}": value for name, value in zip(SPECIES, recall, strict=True)},
        "mean precision": precision.mean(),
        "mean F1": f1.mean(),
    }


def separation(scores: Floats, truth: Ints, momentum: Floats) -> list[float]:
    bins = [(momentum >= low) & (momentum < high) for low, high in MOMENTUM_BINS]
    return [merit.separation_power(scores[rows], truth[rows], 0, 1) for rows in bins]


def served(name: str, batch: Batch, models: Path | None) -> Floats:
    options = ["--only", name, *(["--models", models] if models else [])]
    with ServerProcess(*options) as server, Client(server.address) as client:
        replies = [
            client.identify(
                name,
                hits=part.arrays["hits"],
                tracks=part.arrays["tracks"],
                hit_counts=part.counts["hits"],
                track_counts=part.counts["tracks"],
            )
            for part in batch.cut([*range(0, batch.events, 256), batch.events])
        ]
    return np.concatenate([reply.probabilities for reply in replies])


def tails(answers: dict[str, Floats], pdg: Ints) -> list[tuple[object, ...]]:
    """True DLLs put at most a share exp(-x) of a species under -x."""
    rows: list[tuple[object, ...]] = [("Tracks with a DLL under", *(-x for x in TAILS))]
    for true, other in (("K", "pi"), ("pi", "K")):
        own = merit.species_index(pdg, (true,)) == 0
        rows.append((f"{true} against {other}, at most", *(own.sum() * np.exp(-x) for x in TAILS)))
        for name, scores in answers.items():
            dll = np.log(scores[own, SPECIES.index(true)] / scores[own, SPECIES.index(other)])
            rows.append((f"  {name}", *(np.count_nonzero(dll < -x) for x in TAILS)))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="labelled events (default: simulate)")
    parser.add_argument("--models", type=Path, help="a models folder (default: the shipped one)")
    args = parser.parse_args()
    model = load(args.models / "pfrich" if args.models else "pfrich")
    assert isinstance(model, PfrichPipeline)
    events = (
        read_events(args.file, model.signature, truth=True) if args.file else simulate(40_000, 1)
    )
    pdg = events.pop("pdg")
    batch = model.admit(events, UNLIMITED)
    answers = {
        "pfrich": served("pfrich", batch, args.models),
        "likelihood": served("pfrich_likelihood", batch, None),
    }
    features = model.features(fit_start_time=model.safeguards.fit_start_time, **events)

    figures = [identification(scores, pdg, features.table) for scores in answers.values()]
    rows = [(name, *(100 * float(each[name]) for each in figures)) for name in figures[0]]
    print(table([(f"{len(pdg):,} tracks, in %", *answers), *rows]), "\n")

    print(table(tails(answers, pdg)))
    print(f"The least probability is {min(each.min() for each in answers.values()):.1g}\n")

    sigmas: list[tuple[object, ...]] = [
        ("Separation in sigma, by GeV", *(f"{low}-{high}" for low, high in MOMENTUM_BINS))
    ]
    for pair in (("pi", "K"), ("e", "pi")):
        columns, truth = [SPECIES.index(name) for name in pair], merit.species_index(pdg, pair)
        by_model = {name: scores[:, columns] for name, scores in answers.items()}
        if pair in model.settings.pairs:
            by_model["dedicated"] = model.separate(pair[0], pair[1], **events)
        for name, scores in by_model.items():
            by_momentum = separation(scores, truth, features.table[:, MOMENTUM])
            sigmas.append((f"{'/'.join(pair)}, {name}", *by_momentum))
    print(table(sigmas))


if __name__ == "__main__":
    main()
