"""Clusters of 5 x 5 cells, from one photon or from the two of a neutral pion."""

from dataclasses import dataclass, field

import numpy as np

from ringserve.batch import Arrays, setting

_PI0_MASS = 0.135
_SPOTS = 400


@dataclass(frozen=True)
class Detector:
    cell_size: float = setting(40.0, "the side of a cell, in mm")
    shower_width: float = setting(16.0, "the standard deviation of a shower, in mm")
    distance: float = setting(12_000.0, "from the collision, in mm")


@dataclass(frozen=True)
class Settings:
    detector: Detector = field(default_factory=Detector)
    min_energy: float = setting(30.0, "in GeV")
    max_energy: float = setting(100.0, "in GeV")


def simulate(events: int, seed: int = 0, settings: Settings | None = None) -> Arrays:
    """One cluster an event. Each shower is a cloud of spots of equal energy."""
    settings = settings or Settings()
    rng, detector = np.random.default_rng(seed), settings.detector
    label = rng.integers(2, size=events)
    energy = rng.uniform(settings.min_energy, settings.max_energy, events)
    # A symmetric decay opens by 2 m / E, so each photon lands m / E from the centre.
    reach, azimuth = label * detector.distance * _PI0_MASS / energy, rng.uniform(0, np.pi, events)
    photon = reach[:, None, None] * np.stack([np.cos(azimuth), np.sin(azimuth)], 1)[:, None]
    spots = rng.uniform(-0.5, 0.5, (events, 1, 2)) * detector.cell_size
    spots = spots + rng.choice([-1, 1], (events, _SPOTS, 1)) * photon
    spots += rng.normal(0, detector.shower_width, spots.shape)

    column, row = np.rint(spots / detector.cell_size).astype(int).clip(-2, 2).transpose(2, 0, 1) + 2
    index = 25 * np.arange(events)[:, None] + 5 * column + row
    event, cell = np.divmod((struck := np.unique(index, return_counts=True))[0], 25)
    centres = rng.integers(-50, 51, (events, 2)) * detector.cell_size
    places = centres[event] + (np.column_stack(np.divmod(cell, 5)) - 2) * detector.cell_size
    return {
        "cells": np.column_stack([places, energy[event] * struck[1] / _SPOTS]).astype(np.float32),
        "cell_counts": np.bincount(event, minlength=events),
        "seed": centres.astype(np.float32),
        "seed_counts": np.ones(events, np.int64),
        "label": label,
    }
