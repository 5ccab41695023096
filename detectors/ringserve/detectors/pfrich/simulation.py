"""A fast, seeded simulation of the pfRICH: refraction, mirrors, tiles, timing and stray hits."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Arrays, Ints, UsageError, setting
from ringserve.detectors.pfrich.geometry import (
    LIGHT_SPEED,
    MASSES,
    PDG_CODES,
    SPECIES,
    Detector,
    Doubles,
    Optics,
    cherenkov_angle,
    mean_yield,
    tile_centre,
)
from ringserve.detectors.pfrich.sensor_map import tiles_of_cells
from ringserve.detectors.pfrich.tracing import advance, on_cone, trace
from ringserve.jit.kernels import kernel

# The tracking errors that do not fall with momentum, in rad.
THETA_FLOOR = 0.075e-3
PHI_FLOOR = 0.19e-3


@dataclass(frozen=True)
class Settings:
    """What the events hold."""

    detector: Detector = field(default_factory=Detector)
    momentum_range: tuple[float, float] = setting(
        (1.0, 12.0), "Lowest and highest momentum, in GeV"
    )
    eta_range: tuple[float, float] = setting((-3.5, -1.5), "Lowest and highest pseudorapidity")
    species_mix: tuple[float, ...] = setting((1.0, 1.0, 1.0, 1.0), "Weights of e, pi, K and p")
    extra_particles: float = setting(0.0, "Mean number of particles in an event beyond the first")
    tracked_fraction: float = setting(1.0, "Share of those further particles that have a track")
    momentum_error: float = setting(0.01, "Relative tracking error on the momentum")
    light: float = setting(1.0, "The yield, as a share of the detector's")
    start_time_spread: float = setting(0.0, "Further spread of the events' start times, in ns")
    dead_tiles: float = setting(0.0, "Share of the sensor tiles that see nothing")
    dead_tiles_seed: int = setting(0, "Chooses those tiles, whatever the events' seed")

    def __post_init__(self) -> None:
        momenta, etas, mix = self.momentum_range, self.eta_range, self.species_mix
        if not 0 < momenta[0] <= momenta[1] < math.inf:
            raise UsageError(f"momentum_range needs two positive momenta, low then high: {momenta}")
        if not -10 <= etas[0] <= etas[1] < 0:
            raise UsageError(f"eta_range needs two values from -10 to 0, low then high: {etas}")
        if len(mix) != len(SPECIES) or min(mix) < 0 or not 0 < sum(mix) < math.inf:
            raise UsageError(f"species_mix needs a weight for each of {', '.join(SPECIES)}: {mix}")
        for name, most in (
            ("extra_particles", 500),
            ("tracked_fraction", 1),
            ("momentum_error", 1),
            ("light", 10),
            ("start_time_spread", 1000),
            ("dead_tiles", 1),
            ("dead_tiles_seed", 2**32),
        ):
            if not 0 <= getattr(self, name) <= most:
                raise UsageError(f"{name} must lie in 0-{most}, not {getattr(self, name)}")


def covering(
    detector: Detector, extra_particles: float = 0.0, tracked_fraction: float = 1.0
) -> Settings:
    """Return settings that span all of a detector's aerogel and momentum range."""
    distance = detector.aerogel_distance + detector.aerogel_thickness / 2
    inner, outer = detector.inner_front_radius, detector.outer_front_radius
    return Settings(
        detector,
        momentum_range=(detector.min_momentum, detector.max_momentum),
        eta_range=(-math.asinh(distance / inner), -math.asinh(distance / outer)),
        extra_particles=extra_particles,
        tracked_fraction=tracked_fraction,
    )


@dataclass(frozen=True)
class _Particles:
    momentum: Doubles
    theta: Doubles
    """The angle to the negative z axis."""
    phi: Doubles
    slowness: Doubles
    """1 / beta."""


def simulate(events: int, seed: int, settings: Settings | None = None) -> Arrays:
    """Simulate pfRICH events.

    Parameters
    ----------
    events
        How many.
    seed
        The same seed and settings give the same events.
    settings
        By default, one particle an event, flat in momentum and pseudorapidity.

    Returns
    -------
    dict
        ``hits``, ``hit_counts``, ``tracks``, ``track_counts``, and each track's true ``pdg``.
    """
    settings = settings or Settings()
    detector, rng = settings.detector, np.random.default_rng(seed)
    event = np.repeat(np.arange(events), 1 + rng.poisson(settings.extra_particles, events))
    mix = np.array(settings.species_mix)
    species = rng.choice(len(SPECIES), len(event), p=mix / mix.sum())
    momentum = rng.uniform(*settings.momentum_range, size=len(event))
    particles = _Particles(
        momentum,
        theta=2 * np.arctan(np.exp(rng.uniform(*settings.eta_range, size=len(event)))),
        phi=rng.uniform(-np.pi, np.pi, len(event)),
        slowness=np.hypot(1, np.take(MASSES, species) / momentum),
    )
    sources = _photons(rng, settings, particles), _strays(rng, detector, particles)
    hits, owner = (np.concatenate(parts) for parts in zip(*sources, strict=True))
    tiles = _digitise(detector.optics, hits)
    seen = np.flatnonzero(np.isfinite(hits[:, 0]) & ~np.isin(tiles, dead_tiles(settings)))
    # Shuffled within each event, so that a hit's place says nothing of its origin.
    seen = seen[np.lexsort((rng.random(len(seen)), event[owner[seen]]))]
    hits, hit_event = hits[seen], event[owner[seen]]
    hits[:, 2] += rng.normal(0, detector.hit_time_resolution, len(hits))
    spread = math.hypot(detector.start_time_resolution, settings.start_time_spread)
    hits[:, 2] += rng.normal(detector.start_time, spread, events)[hit_event]

    first = np.diff(event, prepend=-1) > 0
    tracked = first | (rng.random(len(event)) < settings.tracked_fraction)
    return {
        "hits": hits.astype(np.float32),
        "hit_counts": np.bincount(hit_event, minlength=events),
        "tracks": _measure(rng, settings, particles)[tracked],
        "track_counts": np.bincount(event[tracked], minlength=events),
        "pdg": np.take(PDG_CODES, species[tracked]),
    }


def dead_tiles(settings: Settings) -> NDArray[np.complex128]:
    """Return the centre of each dead tile, as x + iy."""
    if not settings.dead_tiles:
        return np.empty(0, complex)
    tiles = np.unique(tiles_of_cells(settings.detector.optics))
    tiles = np.random.default_rng(settings.dead_tiles_seed).permutation(tiles[~np.isnan(tiles)])
    return tiles[: round(settings.dead_tiles * len(tiles))]


def _photons(
    rng: np.random.Generator, settings: Settings, particles: _Particles
) -> tuple[Doubles, Ints]:
    optics = settings.detector.optics
    yields = settings.light * _mean_yields(optics, particles.slowness)
    owner = np.repeat(np.arange(len(yields)), rng.poisson(yields))
    count = len(owner)
    draws = [
        particles.theta[owner],
        particles.phi[owner],
        particles.slowness[owner],
        rng.normal(optics.mean_index, optics.index_spread, count),
        rng.uniform(0, optics.thickness, count),
        rng.uniform(0, 2 * np.pi, count),
        rng.random(count),
    ]
    return _propagate(optics, np.stack(draws, axis=1)), owner


@kernel
def _mean_yields(optics: Optics, slowness: Doubles) -> Doubles:
    yields = np.empty(len(slowness))
    for row in range(len(slowness)):
        angle = cherenkov_angle(optics.mean_index, slowness[row])
        yields[row] = mean_yield(optics, math.sin(angle))
    return yields


@kernel
def _propagate(optics: Optics, draws: Doubles) -> Doubles:
    """Return each photon's x, y and t on the sensor plane, or NaN."""
    hits = np.empty((len(draws), 3))
    for row in range(len(draws)):
        theta, phi, slowness, index, into_aerogel, azimuth, luck = draws[row]
        axis = (math.sin(theta) * math.cos(phi), math.sin(theta) * math.sin(phi), math.cos(theta))
        flight = (optics.aerogel_distance + into_aerogel) / axis[2]
        origin = (0.0, 0.0, -optics.aerogel_distance - optics.thickness)
        angle = cherenkov_angle(index, slowness)
        arrival = trace(optics, advance(origin, axis, flight), on_cone(axis, angle, azimuth), index)
        survives = angle > 0 and luck < optics.reflectivity**arrival.reflections
        hits[row, 0] = arrival.x if survives else math.nan
        hits[row, 1] = arrival.y
        hits[row, 2] = flight * slowness / LIGHT_SPEED + arrival.time
    return hits


def _strays(
    rng: np.random.Generator, detector: Detector, particles: _Particles
) -> tuple[Doubles, Ints]:
    count = len(particles.phi)
    owner = np.repeat(np.arange(count), rng.poisson(detector.stray_hits, count))
    radius = detector.outer_back_radius * np.sqrt(rng.random(len(owner)))
    azimuth = rng.uniform(0, 2 * np.pi, len(owner))
    sensors = detector.aerogel_distance + detector.aerogel_thickness + detector.gap
    time = sensors / np.cos(particles.theta[owner]) / LIGHT_SPEED
    time += rng.uniform(0, detector.stray_window, len(owner))
    return np.stack([radius * np.cos(azimuth), radius * np.sin(azimuth), time], axis=1), owner


@kernel
def _digitise(optics: Optics, hits: Doubles) -> NDArray[np.complex128]:
    """Move each hit to its pixel's centre, or to NaN if it is on no tile, and return its tile."""
    tiles = np.empty(len(hits), np.complex128)
    last_pixel = math.ceil(optics.tile_width / optics.pixel) - 1
    for row in range(len(hits)):
        centre = tile_centre(optics, hits[row, 0], hits[row, 1])
        tiles[row] = complex(centre[0], centre[1])
        for axis in range(2):
            edge = centre[axis] - optics.tile_width / 2
            pixel = np.floor((hits[row, axis] - edge) / optics.pixel)
            hits[row, axis] = edge + (min(pixel, last_pixel) + 0.5) * optics.pixel
    return tiles


def _measure(
    rng: np.random.Generator, settings: Settings, particles: _Particles
) -> NDArray[np.float32]:
    detector, true = settings.detector, particles.momentum
    theta = rng.normal(particles.theta, np.hypot(detector.theta_scattering / true, THETA_FLOOR))
    phi = rng.normal(particles.phi, np.hypot(detector.phi_scattering / true, PHI_FLOOR))
    momentum = rng.normal(true, true * settings.momentum_error)
    radius = (detector.aerogel_distance + detector.aerogel_thickness / 2) * np.tan(theta)
    transverse = momentum * np.sin(theta)
    columns = [size * side(phi) for size in (radius, transverse) for side in (np.cos, np.sin)]
    tracks = np.stack([*columns, -momentum * np.cos(theta)], axis=1)
    tracks[:, :2] -= detector.shift_x, detector.shift_y
    return tracks.astype(np.float32)
