"""A fast simulation: libraries of tracks, mixed afresh into each sample and then digitised."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Arrays, Floats, Ints, UsageError, concatenate, offsets, section, setting
from ringserve.detectors.meg2.faults import Faults
from ringserve.detectors.meg2.geometry import Detector
from ringserve.detectors.meg2.samples import Ragged, parts_of
from ringserve.detectors.meg2.tracking import DISTANCE, SEGMENT, TIME, WIRE, Z, follow_many

SIGNAL_MOMENTUM, SIGNAL_CROSSINGS, SIGNAL_TILES = 0.045, 20, 4
PILEUP_MOMENTUM = 0.005
PILEUP_START, NOISE_TIME, READ_OUT = (-250.0, 230.0), (-250.0, 400.0), (-20.0, 230.0)
TILE_RESOLUTION_NS = 0.1
MAX_PILEUP_TRACKS = 200_000


@dataclass(frozen=True)
class Response:
    """How the chamber turns a crossing into a hit. These figures are assumptions."""

    noise_hits: float = setting(60.0, "Mean number of random hits from -250 to 400 ns")
    hit_efficiency: float = setting(0.85, "Chance that a crossing gives a hit")
    z_resolution: float = setting(100.0, "Spread of a hit's z, in mm")
    drift_resolution: float = setting(0.15, "Spread of a hit's drift distance, in mm")
    dead_time: float = setting(30.0, "A hit this soon after another on its wire is lost, in ns")

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 <= value <= (limit := 1 if name == "hit_efficiency" else 10_000):
                raise UsageError(f"{name} must be from 0 to {limit}, not {value}")


@dataclass(frozen=True)
class Settings:
    """What to simulate."""

    pileup: float = setting(50.0, "Mean number of other positrons from -250 to 230 ns", common=True)
    response: Response = section(Response, "response", common=("z_resolution",))
    detector: Detector = field(default_factory=Detector)
    faults: Faults = section(Faults, "faults", common=("dead_wires", "time_offset"))

    def __post_init__(self) -> None:
        if not 0 <= self.pileup <= 10_000:
            raise UsageError(f"pileup must be from 0 to 10000, not {self.pileup}")


@dataclass(frozen=True)
class Library:
    """True tracks. Those of the signal count time from their first tile hit."""

    detector: Detector
    signal: Ragged
    tiles: Ragged
    pileup: Ragged

    @classmethod
    def generate(
        cls, rng: np.random.Generator, signal_tracks: int, pileup_tracks: int, detector: Detector
    ) -> "Library":
        needed = (SIGNAL_CROSSINGS, SIGNAL_TILES)
        signal, tiles = _tracks(rng, detector, signal_tracks, SIGNAL_MOMENTUM, needed)
        first_tile = tiles.rows[tiles.starts[:-1], 3]
        signal.rows[:, TIME] -= np.repeat(first_tile, np.diff(signal.starts))
        tiles.rows[:, 3] -= np.repeat(first_tile, np.diff(tiles.starts))
        pileup, _ = _tracks(rng, detector, pileup_tracks, PILEUP_MOMENTUM, (0, 0))
        return cls(detector, signal, tiles, pileup)

    def mix(
        self,
        rng: np.random.Generator,
        tracks: Ints,
        pileup: tuple[float, float],
        response: Response,
    ) -> Arrays:
        """One sample for each of the signal ``tracks``, at pileup levels spread over a range."""
        return concatenate([self._mix(rng, part, pileup, response) for part in parts_of(tracks)])

    def _mix(
        self,
        rng: np.random.Generator,
        tracks: Ints,
        pileup: tuple[float, float],
        response: Response,
    ) -> Arrays:
        samples = np.arange(len(tracks))
        signal, signal_counts = self.signal.take(tracks)
        owners = np.repeat(samples, rng.poisson(rng.uniform(*pileup, len(tracks))))
        others, counts = self.pileup.take(rng.integers(len(self.pileup), size=len(owners)))
        others[:, TIME] += np.repeat(rng.uniform(*PILEUP_START, len(owners)), counts)
        others[:, SEGMENT] = 0
        sample = np.concatenate([np.repeat(samples, signal_counts), np.repeat(owners, counts)])
        seen = np.flatnonzero(rng.random(len(sample)) < response.hit_efficiency)
        hits = self._measure(rng, np.concatenate([signal, others]).take(seen, axis=0), response)

        noisy = np.repeat(samples, rng.poisson(response.noise_hits, len(samples)))
        hits = np.concatenate([hits, self._noise(rng, len(noisy))])
        sample = np.concatenate([sample[seen], noisy])
        read = _read_out(sample * self.detector.wires + hits[:, WIRE], hits[:, TIME], response)
        hits = hits.take(read, axis=0)

        cluster, cluster_counts = self.tiles.take(tracks)
        cluster[:, 3] += rng.normal(0, TILE_RESOLUTION_NS, len(cluster))
        return {
            "hits": np.ascontiguousarray(hits[:, :DISTANCE]),
            "hit_counts": np.bincount(sample[read], minlength=len(samples)),
            "cluster": cluster,
            "cluster_counts": cluster_counts,
            "label": hits[:, SEGMENT].astype(np.int64),
        }

    def _measure(self, rng: np.random.Generator, crossings: Floats, response: Response) -> Floats:
        """Smear z, and add the drift time to the flight time."""
        along, across = rng.standard_normal((2, len(crossings)), np.float32)
        crossings[:, Z] += response.z_resolution * along
        distance = np.abs(crossings[:, DISTANCE] + response.drift_resolution * across)
        crossings[:, TIME] += distance / self.detector.drift_speed
        return crossings

    def _noise(self, rng: np.random.Generator, count: int) -> Floats:
        detector = self.detector
        hits = np.zeros((count, SEGMENT + 1), np.float32)
        layer = rng.integers(len(detector.layer_radii), size=count)
        k = rng.integers(detector.live_wires, size=count)
        hits[:, WIRE] = layer * detector.wires_per_layer + k
        hits[:, Z] = rng.uniform(-detector.half_length, detector.half_length, count)
        hits[:, TIME] = rng.uniform(*NOISE_TIME, count)
        return hits


def simulate(events: int, seed: int, settings: Settings | None = None) -> Arrays:
    """Simulate samples: a timing-counter cluster, and every chamber hit around its time.

    Each sample has a signal track of its own. Pileup is drawn from a library of tracks.

    Returns
    -------
    dict of numpy.ndarray
        ``hits``, ``hit_counts``, ``cluster``, ``cluster_counts``, and each hit's ``label``: 0 for
        pileup, or the signal's turn segment from 1 to 7.
    """
    settings = settings or Settings()
    rng = np.random.default_rng(seed)
    pileup_tracks = min(max(1, math.ceil(2 * events * settings.pileup)), MAX_PILEUP_TRACKS)
    library = Library.generate(rng, events, pileup_tracks, settings.detector)
    samples = library.mix(rng, np.arange(events), (settings.pileup,) * 2, settings.response)
    return settings.faults.chamber(settings.detector.wires).record(rng, samples)


def _tracks(
    rng: np.random.Generator, detector: Detector, count: int, lowest: float, needed: tuple[int, int]
) -> tuple[Ragged, Ragged]:
    """The crossings and tile hits of ``count`` tracks."""
    crossings, tiles = np.empty((1 << 16, 5), np.float32), np.empty((1 << 14, 4), np.float32)
    counts = np.empty((count, 2), np.int64)
    parts, done = [{"crossings": crossings[:0], "tiles": tiles[:0]}], 0
    while done < count:
        found = follow_many(rng, detector.chamber, lowest, needed, crossings, tiles, counts[done:])
        if not found:
            raise UsageError("no positron crosses both this chamber and the timing counter")
        crossed, struck = counts[done : done + found].sum(axis=0)
        parts.append({"crossings": crossings[:crossed].copy(), "tiles": tiles[:struck].copy()})
        done += found
    rows = concatenate(parts)
    return (
        Ragged(rows["crossings"], offsets(counts[:, 0])),
        Ragged(rows["tiles"], offsets(counts[:, 1])),
    )


def _read_out(channel: NDArray[np.float64], time: Floats, response: Response) -> Ints:
    """The hits that survive the dead time and the window, in order of channel and time."""
    # Channels are laid end to end on one time axis, further apart than any dead time.
    clock = channel * 65536.0 + time
    order = clock.argsort()
    live = np.diff(clock[order], prepend=-np.inf) >= response.dead_time
    time = time[order]
    return order[live & (time >= READ_OUT[0]) & (time <= READ_OUT[1])]
