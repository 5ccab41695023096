"""Two quick models whose answers follow from their inputs, for the tests of the file commands."""

import os
import signal
from dataclasses import dataclass, replace
from multiprocessing import parent_process
from pathlib import Path

import numpy as np

from ringserve.batch import Condition, Input, Output, Signature
from ringserve.runtime import ModelFamily, Pipeline

SCORER = ModelFamily(f"{__name__}:Scorer", simulate=__name__)
TAGGER = ModelFamily(f"{__name__}:Tagger")
FATAL = -2


class Scorer(Pipeline):
    """One input, no classes, no truth and no status. A bundle may name further columns."""

    signature = Signature(
        inputs=(Input("cells", "sizes", ("energy",), ("GeV",), 100),),
        outputs=(Output("score", "cells"),),
    )

    def __init__(self, bundle, placement):
        super().__init__(bundle, placement)
        more, (cells,) = tuple(bundle.manifest.settings.get("columns", ())), self.signature.inputs
        cells = replace(cells, columns=cells.columns + more, units=cells.units + ("",) * len(more))
        self.signature = replace(self.signature, inputs=(cells,))

    def cost(self, batch):
        return np.ones(batch.events)

    def compute(self, batch, trace):
        cells = batch.arrays["cells"]
        # A file with such a cell is held in the first process until a second one has taken a file.
        if (cells < 0).any():
            meeting = Path(os.environ["MEETING"])
            if parent_process() is None:
                meeting.read_text()
            else:
                meeting.write_text("here")
                if (cells == FATAL).any():
                    os.kill(os.getpid(), signal.SIGKILL)
        return {"score": cells.sum(axis=1) * np.float32(self.bundle.manifest.settings["scale"])}


class Tagger(Pipeline):
    """Each track states its own kaon probability and status."""

    signature = Signature(
        inputs=(Input("tracks", "track_counts", ("kaon", "status"), ("", ""), 100),),
        outputs=(
            Output("probabilities", "tracks", ("pi", "K")),
            Output("status", "tracks", dtype="int64"),
        ),
        conditions=(Condition("shift_x", -5, 5, "mm"),),
        details=(Output("shift", "tracks"),),
    )

    def cost(self, batch):
        return np.ones(batch.events)

    def compute(self, batch, trace):
        kaon, status = batch.arrays["tracks"].T
        shift = trace.fitted["shift_x"] = np.nan_to_num(batch.conditions[:, 0], nan=0.25)
        trace.ignored_hits += batch.events
        outputs = {"probabilities": np.c_[1 - kaon, kaon], "status": status.astype(np.int64)}
        if batch.details:
            outputs["shift"] = np.repeat(shift, batch.counts["tracks"]).astype(np.float32)
        return outputs


@dataclass(frozen=True)
class Settings:
    pass


def simulate(events, seed, settings):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 4, events)
    return {"cells": rng.uniform(400, 900, (sizes.sum(), 1)).astype(np.float32), "sizes": sizes}
