"""The calibration events, reconstructed under trial constants."""

from dataclasses import dataclass, replace

import numpy as np

from ringserve.batch import Batch, Ints, edges_within, read_only
from ringserve.detectors.pfrich.geometry import Doubles
from ringserve.detectors.pfrich.method import Method
from ringserve.detectors.pfrich.reconstruction import Reconstruction, reconstruct


@dataclass(frozen=True)
class Sample:
    """Constants are five numbers, in the order of the signature's conditions."""

    method: Method
    efficiency: Doubles
    batch: Batch

    @property
    def event_of_track(self) -> Ints:
        return np.repeat(np.arange(self.batch.events), self.batch.counts["tracks"])

    def by_event(self, values: Doubles) -> Doubles:
        """Add up one value a track."""
        return np.bincount(self.event_of_track, values, self.batch.events).astype(np.float64)

    def first(self, tracks: int) -> "Sample":
        """Return the first events, up to that many tracks."""
        edges = edges_within(self.batch.counts["tracks"].astype(np.float64), tracks)
        return replace(self, batch=next(self.batch.cut(edges)))

    def under(self, constants: Doubles) -> Reconstruction:
        """Reconstruct every event as if its request had stated `constants`."""
        conditions = read_only(np.tile(constants, (self.batch.events, 1)))
        return reconstruct(self.method, self.efficiency, replace(self.batch, conditions=conditions))
