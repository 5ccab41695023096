"""A fast, seeded simulation of RICH1 events."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ringserve.batch import Arrays, Floats, Ints, UsageError, setting
from ringserve.detectors.rich1.constants import Constants, detector_with
from ringserve.detectors.rich1.geometry import PDG_CODES, SPECIES, Detector
from ringserve.detectors.rich1.spectra import draw_centres, draw_momenta

REALISTIC_MIX = (14.0, 0.5, 69.0, 9.5, 7.7)
EQUAL_MIX = (1.0, 1.0, 1.0, 1.0, 1.0)
_RANGES = {
    "index_change": (-0.9, 9),
    "shift_x": (-1000, 1000),
    "shift_y": (-1000, 1000),
    "light": (0.001, 100),
    "ellipticity": (-0.5, 0.5),
    "dead_fraction": (0, 1),
    "dead_seed": (0, math.inf),
}


@dataclass(frozen=True)
class Settings:
    """What the events hold, and how well the detector sees them."""

    detector: Detector = field(default_factory=Detector)
    min_particles: int = setting(160, "Fewest particles in an event")
    max_particles: int = setting(180, "Most particles in an event")
    tracked_fraction: float = setting(0.68, "Share of the particles that have a track")
    species_mix: tuple[float, ...] = setting(REALISTIC_MIX, "Weights of e, mu, pi, K and p")
    noise_hits: float = setting(0.0, "Mean number of random hits in an event")
    pixel_size: float = setting(0.0, "Side of a pixel in mm; 0 keeps exact positions")
    centre_error: float = setting(0.0, "Tracking error on a ring centre's x and y, in mm")
    momentum_error: float = setting(0.0, "Relative tracking error on the momentum")
    index_change: float = setting(0.0, "Relative change of n - 1, such as -0.02; the optics stay")
    shift_x: float = setting(0.0, "How far the light lies from its track in x, in mm")
    shift_y: float = setting(0.0, "How far the light lies from its track in y, in mm")
    light: float = setting(1.0, "The yield, as a share of the detector's")
    ellipticity: float = setting(0.0, "Rings are this share wider in x, and narrower in y")
    dead_fraction: float = setting(0.0, "Share of the sensors that are dead")
    sensor_size: float = setting(50.0, "Side of the square sensors that may be dead, in mm")
    dead_seed: int = setting(0, "Chooses the dead sensors, whatever the seed of the events")
    gap: float = setting(0.0, "Height of a blind strip along y = 0, between two planes, in mm")

    def __post_init__(self) -> None:
        if not 0 <= self.min_particles <= self.max_particles:
            raise UsageError("min_particles must lie between 0 and max_particles")
        if not 0 <= self.tracked_fraction <= 1:
            raise UsageError(f"tracked_fraction must lie in 0-1, not {self.tracked_fraction}")
        mix = self.species_mix
        if len(mix) != len(SPECIES) or min(mix) < 0 or not 0 < sum(mix) < math.inf:
            raise UsageError(f"species_mix needs a weight for each of {', '.join(SPECIES)}: {mix}")
        for name in ("noise_hits", "pixel_size", "centre_error", "momentum_error", "gap"):
            if not 0 <= getattr(self, name) < math.inf:
                raise UsageError(f"{name} must be finite and not negative")
        widest = max(self.detector.half_width, self.detector.half_height)
        for name, (low, high) in (_RANGES | {"sensor_size": (widest / 500, math.inf)}).items():
            if not low <= getattr(self, name) <= high:
                raise UsageError(f"{name} must lie from {low} to {high}, not {getattr(self, name)}")

    @property
    def constants(self) -> Constants:
        """What a perfect calibration would find."""
        index = self.detector.refractive_index
        index += (index - 1) * self.index_change
        blur2 = self.pixel_size**2 / 12 + (self.ellipticity * self.detector.max_radius) ** 2 / 2
        width = math.sqrt(self.detector.resolution**2 + blur2)
        return Constants(index, self.shift_x, self.shift_y, self.centre_error, self.light, width)

    def is_live(self, points: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Whether each of ``points`` [N, 2] lies on a working sensor."""
        halves = np.array([self.detector.half_width, self.detector.half_height])
        x, y = np.abs(points[:, 0]), np.abs(points[:, 1])
        live: NDArray[np.bool_] = (x <= halves[0]) & (y <= halves[1]) & (y >= self.gap / 2)
        if self.dead_fraction:
            shape = (2 * halves // self.sensor_size).astype(int) + 1
            works = np.random.default_rng(self.dead_seed).random(shape) >= self.dead_fraction
            live[live] = works[tuple(((points[live] + halves) // self.sensor_size).astype(int).T)]
        return live


def simulate(events: int, seed: int, settings: Settings | None = None) -> Arrays:
    """Simulate RICH1 events.

    Parameters
    ----------
    events
        How many.
    seed
        The same seed and settings give the same events.
    settings
        By default, an ideal RICH1 with a realistic mix of species.

    Returns
    -------
    dict
        ``hits``, ``hit_counts``, ``tracks``, ``track_counts``, and each track's true ``pdg``.
    """
    settings = settings or Settings()
    detector = settings.detector
    rng = np.random.default_rng(seed)
    counts = rng.integers(settings.min_particles, settings.max_particles, events, endpoint=True)
    event = np.repeat(np.arange(events), counts)
    mix = np.array(settings.species_mix)
    species = rng.choice(len(SPECIES), len(event), p=mix / mix.sum())
    momenta = draw_momenta(rng, species, detector)
    centres = draw_centres(rng, len(event), detector)
    tracked = rng.random(len(event)) < settings.tracked_fraction

    photons, parent = _emit(rng, species, momenta, centres, settings)
    noise_event = np.repeat(np.arange(events), rng.poisson(settings.noise_hits, events))
    noise = rng.uniform(-1, 1, (len(noise_event), 2)) * (detector.half_width, detector.half_height)
    hit_event = np.concatenate([event[parent], noise_event])
    return {
        **_detect(rng, np.concatenate([photons, noise]), hit_event, events, settings),
        "tracks": _measure(rng, centres[tracked], momenta[tracked], settings),
        "track_counts": np.bincount(event[tracked], minlength=events),
        "pdg": np.array(PDG_CODES)[species[tracked]],
    }


def add_rings(
    events: Arrays,
    species: ArrayLike,
    momenta: ArrayLike,
    seed: int,
    settings: Settings | None = None,
) -> tuple[Arrays, Ints]:
    """Lay tracked signal rings over events, dealing them out to the events in turn.

    Parameters
    ----------
    events
        The background, simulated or read from a file, with its ``pdg``. It is left unchanged.
    species
        Each ring's index in `SPECIES`.
    momenta
        Each ring's true momentum, in GeV.
    seed
        Seeds the rings' centres and photons.
    settings
        Its detector and its faults apply.

    Returns
    -------
    events, rows
        The events with the rings, and each ring's row in their ``tracks``.
    """
    settings = settings or Settings()
    species, momenta = np.asarray(species, np.int64), np.asarray(momenta, np.float64)
    rng = np.random.default_rng(seed)
    count = len(events["hit_counts"])
    if count == 0:
        raise UsageError("rings need at least one event to be laid over")
    event = np.arange(len(species)) % count
    centres = draw_centres(rng, len(species), settings.detector)
    photons, parent = _emit(rng, species, momenta, centres, settings)

    hit_event = np.concatenate([np.repeat(np.arange(count), events["hit_counts"]), event[parent]])
    track_event = np.concatenate([np.repeat(np.arange(count), events["track_counts"]), event])
    order = np.argsort(track_event, kind="stable")
    tracks = np.concatenate([events["tracks"], _measure(rng, centres, momenta, settings)])
    merged = {
        **_detect(rng, np.concatenate([events["hits"], photons]), hit_event, count, settings),
        "tracks": tracks[order],
        "track_counts": np.bincount(track_event, minlength=count),
        "pdg": np.concatenate([events["pdg"], np.array(PDG_CODES)[species]])[order],
    }
    return merged, np.argsort(order)[len(events["tracks"]) :]


def split_into_rings(events: Arrays, detector: Detector) -> Arrays:
    """Turn each track into an event of its own, with only the hits within reach of its centre."""
    hits = np.split(events["hits"], np.cumsum(events["hit_counts"])[:-1])
    event = np.repeat(np.arange(len(hits)), events["track_counts"])
    near = [
        hits[e][(hits[e][:, 0] - x) ** 2 + (hits[e][:, 1] - y) ** 2 <= detector.reach**2]
        for e, (x, y, _) in zip(event, events["tracks"], strict=True)
    ]
    return events | {
        "hits": np.concatenate([events["hits"][:0], *near]),
        "hit_counts": np.array([len(each) for each in near], np.int64),
        "track_counts": np.ones(len(near), np.int64),
    }


def _emit(
    rng: np.random.Generator,
    species: Ints,
    momenta: NDArray[np.float64],
    centres: NDArray[np.float64],
    settings: Settings,
) -> tuple[NDArray[np.float64], Ints]:
    """Return where each photon lands, and the particle that it came from."""
    sharp = settings.constants._replace(resolution=settings.detector.resolution)
    detector = detector_with(settings.detector, sharp)
    stretch = 1 + settings.ellipticity, 1 - settings.ellipticity
    radii, yields = (each[np.arange(len(species)), species] for each in detector.rings(momenta))
    parent = np.repeat(np.arange(len(species)), rng.poisson(yields))
    distance = rng.normal(radii[parent], detector.resolution)
    azimuth = rng.random(len(parent), np.float32) * np.float32(2 * np.pi)
    offsets = np.column_stack([distance * np.cos(azimuth), distance * np.sin(azimuth)])
    return centres.take(parent, axis=0) + offsets * stretch, parent


def _detect(
    rng: np.random.Generator,
    photons: NDArray[np.float64],
    event: Ints,
    events: int,
    settings: Settings,
) -> Arrays:
    """Keep the light that falls on the sensors, by event, in an order that betrays no ring."""
    if size := settings.pixel_size:
        # A pixel reports its centre, once, however many photons it saw.
        fired = np.unique(np.column_stack([event, np.floor(photons / size)]), axis=0)
        event, photons = fired[:, 0].astype(np.int64), (fired[:, 1:] + 0.5) * size
    seen = np.flatnonzero(settings.is_live(photons))
    seen = seen[np.argsort(event[seen] + 0.5 * rng.random(len(seen)))]
    return {
        "hits": photons.astype(np.float32).take(seen, axis=0),
        "hit_counts": np.bincount(event[seen], minlength=events),
    }


def _measure(
    rng: np.random.Generator,
    centres: NDArray[np.float64],
    momenta: NDArray[np.float64],
    settings: Settings,
) -> Floats:
    """Return the tracks as the tracker reports them."""
    centres = rng.normal(centres - (settings.shift_x, settings.shift_y), settings.centre_error)
    momenta = momenta * rng.lognormal(0, settings.momentum_error, len(momenta))
    return np.column_stack([centres, momenta]).astype(np.float32)
