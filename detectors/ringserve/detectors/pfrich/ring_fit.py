"""One track's ring against a flat background: each species' likelihood, and the fitted angle."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringserve.detectors.pfrich.geometry import Optics, Table, cherenkov_angle, mean_yield
from ringserve.detectors.pfrich.photons import (
    ANGLE,
    ANGLE_MARGIN,
    EMISSION_TIME,
    HIT,
    SIGMA,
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
    photons = mean_yield(optics, angle)
    circumference = 2 * math.pi * max(math.sin(angle), 1e-9)
    return Ring(angle, track.light_time * slowness, photons, photons / circumference)


@inner_kernel
def background_density(optics: Optics, hit_count: int) -> float:
    """Return the hits per mm² and ns that are not this track's.

    What exceeds one whole ring is taken to be spread over the sensors and 1 ns.
    """
    disc = math.pi * (optics.outer.radius + optics.outer.slope * optics.gap) ** 2
    return optics.stray_density + max(hit_count - optics.max_yield, 0.0) / disc


@inner_kernel
def chi_squared(optics: Optics, ring: Ring, paths: Table, path: int) -> float:
    """Return how far a path is from a ring, in angle and in time."""
    angle = (paths[path, ANGLE] - ring.angle) / paths[path, SIGMA]
    time = (paths[path, EMISSION_TIME] - ring.emission_time) / optics.time_resolution
    return float(angle * angle + time * time)


@inner_kernel
def peak_density(optics: Optics, ring: Ring, paths: Table, path: int) -> float:
    """Return `signal_density` for a path at exactly the ring's angle and time."""
    gauss = 1 / (2 * math.pi * paths[path, SIGMA] * optics.time_resolution)
    return float(ring.photons_per_radian * gauss * paths[path, SOLID_ANGLE])


@inner_kernel
def signal_density(optics: Optics, ring: Ring, paths: Table, path: int) -> float:
    """s = N / (2 pi sin(theta)) Gauss(angle) Gauss(time) dOmega/dA, per mm² and ns."""
    distance = chi_squared(optics, ring, paths, path)
    if distance > 50:
        return 0.0
    return peak_density(optics, ring, paths, path) * math.exp(-distance / 2)


@step_kernel
def score_ring(
    optics: Optics, ring: Ring, paths: Table, background: float, accepted: float
) -> tuple[float, float]:
    """Return log L = -N + sum over hits of log(1 + s / b), and the ring's hits, sum s / (s + b)."""
    log_likelihood, ring_hits, signal = -accepted * ring.photons, 0.0, 0.0
    for path in range(len(paths)):
        signal += signal_density(optics, ring, paths, path)
        last_of_hit = path + 1 == len(paths) or paths[path + 1, HIT] != paths[path, HIT]
        if last_of_hit and signal > 0:
            log_likelihood += math.log(1 + signal / background)
            ring_hits += signal / (signal + background)
            signal = 0.0
    return log_likelihood, ring_hits


@inner_kernel
def mark_compatible(optics: Optics, ring: Ring, paths: Table, taken: NDArray[np.bool_]) -> None:
    """Flag the hits that a ring could have made."""
    if ring.photons > 0:
        for path in range(len(paths)):
            if chi_squared(optics, ring, paths, path) < COMPATIBLE_SIGMAS**2:
                taken[int(paths[path, HIT])] = True


@kernel
def seed_angle(optics: Optics, track: Track, paths: Table) -> float:
    """Find the peak in angle of the paths whose time fits the speed that their angle implies."""
    width = (cherenkov_angle(optics.mean_index, 1.0) + ANGLE_MARGIN) / SEED_BINS
    votes = np.zeros(SEED_BINS)
    for path in range(len(paths)):
        slowness = max(optics.mean_index * math.cos(paths[path, ANGLE]), 1.0)
        delay = (paths[path, EMISSION_TIME] - track.light_time * slowness) / optics.time_resolution
        weight = max(1 - (delay / COMPATIBLE_SIGMAS) ** 2, 0.0) ** 2
        centre = int(paths[path, ANGLE] / width)
        first, last = max(centre - SEED_HALF_WIDTH, 0), min(centre + SEED_HALF_WIDTH, SEED_BINS - 1)
        for near in range(first, last + 1):
            votes[near] += weight * (1 - ((near - centre) / (SEED_HALF_WIDTH + 1)) ** 2)
    peak = 0
    for candidate in range(SEED_BINS):
        if votes[candidate] > votes[peak]:
            peak = candidate
    return (peak + 0.5) * width


@kernel
def fit_angle(optics: Optics, track: Track, paths: Table, background: float) -> float:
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
            hit_weights += density / paths[path, SIGMA] ** 2
            hit_moment += density / paths[path, SIGMA] ** 2 * paths[path, ANGLE]
            if path + 1 == len(paths) or paths[path + 1, HIT] != paths[path, HIT]:
                ring_hits += signal / (signal + background)
                weights += hit_weights / (signal + background)
                moment += hit_moment / (signal + background)
                signal, hit_weights, hit_moment = 0.0, 0.0, 0.0
        if ring_hits < MIN_RING_HITS:
            return math.nan
        angle = moment / weights
    return angle
