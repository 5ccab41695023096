"""The ways in which a user's network may differ from ours in what it takes and returns."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Floats, Ints, offsets, setting
from ringserve.detectors.meg2.signature import HIT_TIME, HIT_Z

_PER_MM = {"mm": 1.0, "cm": 0.1, "m": 1e-3}
_PER_NS = {"ns": 1.0, "us": 1e-3, "s": 1e-9}
_LEAST_PROBABILITY = 1e-30


@dataclass(frozen=True)
class Conventions:
    """What the network was trained with. Requests are always in mm and ns."""

    time_origin: Literal["mean", "earliest", "none"] = setting(
        "mean", "The network's times count from the cluster's mean or earliest tile, or are as sent"
    )
    length_unit: Literal["mm", "cm", "m"] = setting("mm", "The unit of the lengths that it takes")
    time_unit: Literal["ns", "us", "s"] = setting("ns", "The unit of the times that it takes")
    pileup_class: Literal["first", "last"] = setting("first", "Which of its 8 outputs is pileup")
    returns: Literal["logits", "probabilities"] = setting("logits", "What those outputs are")

    def columns(
        self, hits: Floats, hit_counts: Ints, cluster: Floats, cluster_counts: Ints
    ) -> tuple[Floats, Floats]:
        """A request's hits and tiles as the network takes them. Further columns are unchanged."""
        if self.time_origin == "mean":
            origins = mean_times(cluster, cluster_counts)
        elif self.time_origin == "earliest":
            origins = np.minimum.reduceat(cluster[:, -1], offsets(cluster_counts)[:-1], dtype=float)
        else:
            origins = np.zeros(len(cluster_counts))
        length, time = _PER_MM[self.length_unit], _PER_NS[self.time_unit]
        hits, tiles = hits.copy(), cluster.copy()
        hits[:, HIT_Z] *= length
        tiles[:, :-1] *= length
        hits[:, HIT_TIME] = time * (hits[:, HIT_TIME] - np.repeat(origins, hit_counts))
        tiles[:, -1] = time * (tiles[:, -1] - np.repeat(origins, cluster_counts))
        return hits, tiles

    def logits(self, outputs: Floats) -> Floats:
        """The network's ``outputs`` as logits with pileup first."""
        if self.pileup_class == "last":
            outputs = np.roll(outputs, 1, axis=1)
        if self.returns == "probabilities":
            outputs = np.log(np.maximum(outputs, _LEAST_PROBABILITY))
        return outputs


def mean_times(cluster: Floats, counts: Ints) -> NDArray[np.float64]:
    """The time of each sample's cluster."""
    sums = np.add.reduceat(cluster[:, -1], offsets(counts)[:-1], dtype=np.float64)
    return np.asarray(sums / counts)
