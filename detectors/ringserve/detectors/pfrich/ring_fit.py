"""One track's ring against a flat background: each species' likelihood, and the fitted angle."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringserve.detectors.pfrich.geometry import (
    MASSES,
    Doubles,
    Optics,
    cherenkov_angle,
    inverse_beta,
    mean_yield,
)
from ringserve.detectors.pfrich.photons import (
    ANGLE,
    ANGLE_MARGIN,
    COS,
    EMISSION_TIME,
    HIT,
    SHARPNESS,
    SOLID_ANGLE,
    Track,
)
from ringserve.jit.kernels import kernel
from ringserve.jit.vectors import inner_kernel, step_kernel

COMPATIBLE_SIGMAS = 4.0
SEED_BINS = 128
SEED_HALF_WIDTH = 5
FIT_STEPS = 4
MIN_RING_HITS = 1.5
# Hits' likelihood ratios are multiplied up to here, which spares a logarithm for each.
_LARGE_RATIO = 1e150


class Ring(NamedTuple):
    """What a particle of one speed would give."""

    angle: float
    emission_time: float
    photons: float
    photons_per_radian: float


@inner_kernel
def ring_at(optics: Optics, track: Track, slowness: float) -> Ring:
    """Describe the ring of a particle whose 1 / beta is `slowness`."""
    angle = cherenkov_angle(optics.mean_index, slowness)
    sin = math.sqrt(max((optics.mean_index - slowness) * (optics.mean_index + slowness), 0.0))
    sin = sin / optics.mean_index if angle > 0 else 0.0
    photons, circumference = mean_yield(optics, sin), 2 * math.pi * max(sin, 1e-9)
    return Ring(angle, track.light_time * slowness, photons, photons / circumference)


@step_kernel
def species_rings(optics: Optics, track: Track) -> tuple[Ring, Ring, Ring, Ring]:
    """Describe the ring of each of the `SPECIES`."""
    e, pi, k, p = MASSES
    return (
        ring_at(optics, track, inverse_beta(track.momentum, e)),
        ring_at(optics, track, inverse_beta(track.momentum, pi)),
        ring_at(optics, track, inverse_beta(track.momentum, k)),
        ring_at(optics, track, inverse_beta(track.momentum, p)),
    )


@inner_kernel
def background_density(optics: Optics, hit_count: int) -> float:
    """Return the hits per mm² and ns that are not this track's.

    What exceeds one whole ring is taken to be spread over the sensors and 1 ns.
    """
    disc = math.pi * (optics.outer.radius + optics.outer.slope * optics.gap) ** 2
    return optics.stray_density + max(hit_count - optics.max_yield, 0.0) / disc


@inner_kernel
def chi_squared(optics: Optics, ring: Ring, paths: Doubles, path: int) -> float:
    """Return how far a path is from a ring, in angle and in time."""
    angle = (paths[path, ANGLE] - ring.angle) * paths[path, SHARPNESS]
    time = (paths[path, EMISSION_TIME] - ring.emission_time) / optics.time_resolution
    return float(angle * angle + time * time)


@inner_kernel
def peak_density(optics: Optics, ring: Ring, paths: Doubles, path: int) -> float:
    """Return `signal_density` for a path at exactly the ring's angle and time."""
    gauss = paths[path, SHARPNESS] / (2 * math.pi * optics.time_resolution)
    return float(ring.photons_per_radian * gauss * paths[path, SOLID_ANGLE])


@inner_kernel
def signal_density(optics: Optics, ring: Ring, paths: Doubles, path: int) -> float:
    """s = N / (2 pi sin(theta)) Gauss(angle) Gauss(time) dOmega/dA, per mm² and ns."""
    distance = chi_squared(optics, ring, paths, path)
    if distance > 50:
        return 0.0
    return peak_density(optics, ring, paths, path) * math.exp(-distance / 2)


@step_kernel
def score_ring(
    optics: Optics, ring: Ring, paths: Doubles, background: float, accepted: float
) -> tuple[float, float]:
    """Return log L = -N + sum over hits of log(1 + s / b), and the ring's hits, sum s / (s + b)."""
    log_likelihood, ratio, ring_hits, signal = -accepted * ring.photons, 1.0, 0.0, 0.0
    for path in range(len(paths) if ring.photons > 0 else 0):
        signal += signal_density(optics, ring, paths, path)
        last_of_hit = path + 1 == len(paths) or paths[path + 1, HIT] != paths[path, HIT]
        if last_of_hit and signal > 0:
            ratio *= 1 + signal / background
            ring_hits += signal / (signal + background)
            signal = 0.0
            if ratio > _LARGE_RATIO:
                log_likelihood, ratio = log_likelihood + math.log(ratio), 1.0
    return log_likelihood + math.log(ratio), ring_hits


@inner_kernel
def mark_compatible(optics: Optics, ring: Ring, paths: Doubles, taken: NDArray[np.bool_]) -> None:
    """Flag the hits that a ring could have made."""
    if ring.photons > 0:
        for path in range(len(paths)):
            near = chi_squared(optics, ring, paths, path) < COMPATIBLE_SIGMAS**2
            taken[np.uint32(paths[path, HIT])] |= near


@kernel
def seed_angle(optics: Optics, track: Track, paths: Doubles) -> float:
    """Find the peak in angle of the paths whose time fits the speed that their angle implies."""
    width = (cherenkov_angle(optics.mean_index, 1.0) + ANGLE_MARGIN) / SEED_BINS
    votes = np.zeros(SEED_BINS)
    for path in range(len(paths)):
        slowness = max(optics.mean_index * paths[path, COS], 1.0)
        delay = (paths[path, EMISSION_TIME] - track.light_time * slowness) / optics.time_resolution
        if abs(delay) >= COMPATIBLE_SIGMAS:
            continue
        weight = (1 - (delay / COMPATIBLE_SIGMAS) ** 2) ** 2
        centre = int(paths[path, ANGLE] / width)
        first, last = max(centre - SEED_HALF_WIDTH, 0), min(centre + SEED_HALF_WIDTH, SEED_BINS - 1)
        for near in range(first, last + 1):
            votes[near] += weight * (1 - ((near - centre) / (SEED_HALF_WIDTH + 1)) ** 2)
    peak, most = 0, 0.0
    for candidate in range(SEED_BINS):
        if votes[candidate] > most:
            peak, most = candidate, votes[candidate]
    return (peak + 0.5) * width


@kernel
def fit_angle(optics: Optics, track: Track, paths: Doubles, background: float) -> float:
    """Fit the Cherenkov angle with no mass hypothesis; NaN if under two hits make a ring.

    Each step takes the mean of the paths' angles, weighted by s / (s + b) / sigma².
    """
    angle = seed_angle(optics, track, paths)
    for _ in range(FIT_STEPS):
        expected = ring_at(optics, track, max(optics.mean_index * math.cos(angle), 1.0))
        ring = Ring(angle, expected.emission_time, expected.photons, expected.photons_per_radian)
        ring_hits, weights, moment = 0.0, 0.0, 0.0
        signal, hit_weights, hit_moment = 0.0, 0.0, 0.0
        for path in range(len(paths)):
            density = signal_density(optics, ring, paths, path)
            signal += density
            hit_weights += density * paths[path, SHARPNESS] ** 2
            hit_moment += density * paths[path, SHARPNESS] ** 2 * paths[path, ANGLE]
            if signal > 0 and (path + 1 == len(paths) or paths[path + 1, HIT] != paths[path, HIT]):
                scale = 1 / (signal + background)
                ring_hits += signal * scale
                weights += hit_weights * scale
                moment += hit_moment * scale
                signal, hit_weights, hit_moment = 0.0, 0.0, 0.0
        if ring_hits < MIN_RING_HITS:
            return math.nan
        angle = moment / weights
    return angle
