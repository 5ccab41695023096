"""Labelled images for one momentum bin, with every species equally likely."""

import numpy as np
from numpy.typing import ArrayLike

from ringserve.analysis.merit import species_index
from ringserve.batch import Arrays, Floats, Ints, read_only
from ringserve.detectors.rich1 import simulation
from ringserve.detectors.rich1.geometry import SPECIES, track_status
from ringserve.detectors.rich1.yolo.bins import Bin
from ringserve.detectors.rich1.yolo.images import Imager, event_spans

FEWEST_TRACKS = 25
"""A species with fewer labelled tracks in a bin is simulated there."""
_HELD_OUT_ONE_IN = 5


class Samples:
    """Draws images from a set of events.

    A signal ring is laid over an event alone, so that it meets that event's own occupancy and
    no other signal ring. With ``use_labels``, the events' labelled tracks take the signal rings'
    place wherever there are enough of them. A fifth of both is kept for validation.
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
        self._species = np.where(good & use_labels, species_index(events["pdg"], SPECIES), -1)

    def labelled(self, momentum_bin: Bin) -> dict[int, Ints]:
        """The rows of the labelled tracks in a bin, for each species that has enough."""
        momenta = self._tracks[:, 2]
        inside = (momenta >= momentum_bin.low) & (momenta < momentum_bin.high)
        rows = (np.flatnonzero(inside & (self._species == s)) for s in range(len(SPECIES)))
        return {species: each for species, each in enumerate(rows) if len(each) >= FEWEST_TRACKS}

    def draw(
        self,
        rng: np.random.Generator,
        momentum_bin: Bin,
        labelled: dict[int, Ints],
        count: int,
        held_out: bool = False,
    ) -> tuple[Floats, Ints]:
        """Return ``count`` images and the index of each one's class."""
        species = rng.permutation(np.arange(count) + rng.integers(len(SPECIES))) % len(SPECIES)
        momenta = rng.uniform(momentum_bin.low, momentum_bin.high, count)
        signal = self._signal_rings(rng, species, momenta)
        tracks, signal_spans = signal["tracks"], event_spans(signal["hit_counts"])
        spans = _choose(rng, self._event_spans, count, held_out)
        for each, rows in labelled.items():
            places = np.flatnonzero(species == each)
            chosen = _choose(rng, rows, len(places), held_out)
            tracks[places], spans[places] = self._tracks[chosen], self._track_spans[chosen]
            signal_spans[places] = 0

        images, turn = self._imager.blank(count), rng.random()
        self._imager.draw(images, read_only(signal["hits"]), signal_spans, tracks, turn)
        self._imager.draw(images, self._hits, spans, tracks, turn)
        return images, momentum_bin.membership().argmax(axis=0)[species]

    def _signal_rings(self, rng: np.random.Generator, species: Ints, momenta: ArrayLike) -> Arrays:
        """Each ring as an event of its own."""
        none = np.zeros(len(species), np.int64)
        empty = {"hits": self._hits[:0], "tracks": self._tracks[:0], "pdg": none[:0]}
        empty |= {"hit_counts": none, "track_counts": none}
        seed = int(rng.integers(2**63))
        return simulation.add_rings(empty, species, momenta, seed, self._settings)[0]


def _choose(rng: np.random.Generator, rows: Ints, count: int, held_out: bool) -> Ints:
    """Draw from the first fifth of ``rows`` for validation, and from the rest for training."""
    split = len(rows) // _HELD_OUT_ONE_IN
    first, stop = (0, max(split, 1)) if held_out else (split, len(rows))
    return rows[rng.integers(first, stop, count)]
