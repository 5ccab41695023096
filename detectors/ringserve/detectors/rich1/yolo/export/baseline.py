"""A bundle's kaon efficiency beside that of the likelihood fit, on the same events."""

from typing import NamedTuple

import numpy as np

from ringserve.analysis.merit import species_index
from ringserve.batch import Arrays, Floats, Status
from ringserve.detectors.rich1.constants import Corrections
from ringserve.detectors.rich1.geometry import SPECIES, Detector
from ringserve.detectors.rich1.yolo.pipeline import YoloPipeline
from ringserve.export.writer import plain, rehearse
from ringserve.runtime import Manifest, Pipeline
from ringserve.training.held_out import HeldOut, kaon_efficiency


class Contest(NamedTuple):
    """The tracks that the bundle's bins cover, and what `HeldOut` compares on them."""

    tracks: HeldOut
    probabilities: Floats
    baselines: dict[str, Floats]


def likelihood(detector: Detector, corrections: Corrections) -> Pipeline:
    """The `rich1_likelihood` model for these constants."""
    manifest = Manifest("rich1_likelihood", plain(detector), {"calibration": plain(corrections)})
    with rehearse(manifest, {}, {"hits": np.zeros((0, 2)), "tracks": np.zeros((0, 3))}) as fit:
        return fit


def against_likelihood(pipeline: Pipeline, events: Arrays, rows: str) -> Contest:
    """Run both on labelled ``events``, whose tracks the printed line calls ``rows``."""
    assert isinstance(pipeline, YoloPipeline)
    inputs = {name: events[name] for name in pipeline.signature.arrays}
    outputs = pipeline.run(**inputs)
    fit = likelihood(pipeline.calibrator.detector, pipeline.calibrator.corrections)
    baselines = {"the likelihood": fit.run(**inputs)["probabilities"]}
    truth = np.where(outputs["status"] == Status.GOOD, species_index(events["pdg"], SPECIES), -1)
    tracks = HeldOut(truth, events.get("weight"), rows, kaon_efficiency(SPECIES))
    return Contest(tracks, outputs["probabilities"], baselines)
