"""The pfRICH's simulation and angle reconstruction beside the detector's Geant4 figures.

python benchmarks/pfrich_optics.py
"""

import numpy as np

from ringserve.batch import Arrays
from ringserve.bench.table import table
from ringserve.detectors.pfrich.geometry import MASSES, Detector, Doubles
from ringserve.detectors.pfrich.photons import ANGLE, PATH_COLUMNS, photon_paths, track_at_aerogel
from ringserve.detectors.pfrich.simulation import Settings, simulate
from ringserve.runtime import load

EVENTS = 10_000
MOMENTUM, ETA = 7.0, -2.5
RING_HALF_WIDTH = 0.02
OPTICS = Detector().optics


def particles(*species_mix: float) -> Arrays:
    events = simulate(EVENTS, 0, Settings(Detector(), (MOMENTUM,) * 2, (ETA,) * 2, species_mix))
    del events["pdg"]
    return events


def photon_angles(events: Arrays) -> Doubles:
    each_event = np.split(events["hits"].astype(np.float64), np.cumsum(events["hit_counts"])[:-1])
    angles = []
    for track, hits in zip(events["tracks"], each_event, strict=True):
        paths = np.empty((3 * len(hits), PATH_COLUMNS))
        angles.append(paths[: photon_paths(OPTICS, track_at_aerogel(OPTICS, track), hits, paths)])
    return np.concatenate(angles)[:, ANGLE]


def track_angles(events: Arrays) -> Doubles:
    angles = load("pfrich_likelihood").run(**events)["cherenkov_angle"]
    return angles[angles > 0].astype(np.float64)


def main() -> None:
    pions = particles(0, 1, 0, 0)
    errors = photon_angles(pions) - np.arccos(np.hypot(1, MASSES[1] / MOMENTUM) / OPTICS.mean_index)
    on_ring = errors[np.abs(errors) < RING_HALF_WIDTH]
    pion, kaon = track_angles(pions), track_angles(particles(0, 0, 1, 0))
    figures = {
        "hits": (pions["hit_counts"].mean(), 13.9),
        "hits on the ring": (len(on_ring) / EVENTS, 12.1),
        "mrad a photon": (1e3 * on_ring.std(), 5.2),
        "mrad a track": (1e3 * pion.std(), 1.66),
    }
    rows = [(name, *both, f"{both[0] / both[1] - 1:+.1%}") for name, both in figures.items()]
    print(table([(f"{MOMENTUM:g} GeV pions, eta {ETA}", "ours", "Geant4", "difference"), *rows]))
    apart = (pion.mean() - kaon.mean()) / ((pion.std() + kaon.std()) / 2)
    print(f"The fitted angles of pions and kaons are {apart:.1f} resolutions apart.")


if __name__ == "__main__":
    main()
