"""Labelled images for one momentum bin, with every species equally likely."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ringserve.analysis import merit
from ringserve.batch import Arrays, Floats, Ints, read_only
from ringserve.detectors.rich1 import simulation
from ringserve.detectors.rich1.geometry import SPECIES, track_status
from ringserve.detectors.rich1.yolo.bins import Bin
from ringserve.detectors.rich1.yolo.images import Imager, event_spans

FEWEST_TRACKS = 25
"""A species with fewer labelled tracks in a bin, by their effective count, is simulated there."""


class Drawn(NamedTuple):
    """A batch of images, with each one's index in `SPECIES` and its weight in the loss."""

    images: Floats
    species: Ints
    weights: Floats


class Samples:
    """Draws images from a set of events.

    A signal ring is laid over an event alone, so that it meets that event's own occupancy and
    no other signal ring. With ``use_labels``, the events' labelled tracks take the signal rings'
    place wherever there are enough of them.
    """

    def __init__(
        self, events: Arrays, imager: Imager, settings: simulation.Settings, use_labels: bool
    ) -> None:
        self._imager = imager
        self._settings = settings
        self._hits = read_only(np.ascontiguousarray(events["hits"], np.float32))
        self._tracks = read_only(np.ascontiguousarray(events["tracks"], np.float32))
        self._event_spans = event_spans(events["hit_counts"])
        self._track_spans = np.repeat(self._event_spans, events["track_counts"], axis=0)
        good = track_status(settings.detector.optics, self._tracks) == 0
        self._species = np.where(good & use_labels, merit.species_index(events["pdg"], SPECIES), -1)
        self._weights = merit.weights_or_ones(events.get("weight"), len(good))
        self._gains = imager.gains(events.get("light", np.ones(len(good), np.float32)))
        self.signed = bool((self._weights[self._species >= 0] < 0).any())
        """Whether any labelled track has a negative weight."""

    def labelled(self, momentum_bin: Bin) -> dict[int, Ints]:
        """The rows of the labelled tracks in a bin, for each species that has enough."""
        momenta = self._tracks[:, 2]
        inside = (momenta >= momentum_bin.low) & (momenta < momentum_bin.high)
        rows = (np.flatnonzero(inside & (self._species == s)) for s in range(len(SPECIES)))
        return {species: each for species, each in enumerate(rows) if self._enough(each)}

    def draw(
        self, rng: np.random.Generator, momentum_bin: Bin, labelled: dict[int, Ints], count: int
    ) -> Drawn:
        """Make ``count`` images. Each species' weights have a mean of 1."""
        species = rng.permutation(np.arange(count) + rng.integers(len(SPECIES))) % len(SPECIES)
        momenta = rng.uniform(momentum_bin.low, momentum_bin.high, count)
        signal = self._signal_rings(rng, species, momenta)
        tracks, signal_spans = signal["tracks"], event_spans(signal["hit_counts"])
        spans, weights = rng.choice(self._event_spans, count), np.ones(count, np.float32)
        gains = np.ones(count, np.float32)
        for each, rows in labelled.items():
            places = np.flatnonzero(species == each)
            chosen = rng.choice(rows, len(places))
            tracks[places], spans[places] = self._tracks[chosen], self._track_spans[chosen]
            weights[places] = self._weights[chosen] / self._weights[rows].mean()
            signal_spans[places], gains[places] = 0, self._gains[chosen]

        images, turn = self._imager.blank(count), rng.random()
        self._imager.draw(images, read_only(signal["hits"]), signal_spans, tracks, turn)
        self._imager.draw(images, self._hits, spans, tracks, turn, gains)
        return Drawn(images, species, weights)

    def _enough(self, rows: Ints) -> bool:
        weights = self._weights[rows]
        return bool(weights.sum() > 0 and merit.effective_count(weights) >= FEWEST_TRACKS)

    def _signal_rings(self, rng: np.random.Generator, species: Ints, momenta: ArrayLike) -> Arrays:
        """Each ring as an event of its own."""
        none = np.zeros(len(species), np.int64)
        empty = {"hits": self._hits[:0], "tracks": self._tracks[:0], "pdg": none[:0]}
        empty |= {"hit_counts": none, "track_counts": none}
        seed = int(rng.integers(2**63))
        return simulation.add_rings(empty, species, momenta, seed, self._settings)[0]
