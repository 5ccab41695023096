"""Judge a trained bundle on held-out events, before it is published."""

from typing import Any

import numpy as np

from ringserve.analysis import merit
from ringserve.batch import Arrays
from ringserve.detectors.rich1.geometry import SPECIES
from ringserve.detectors.rich1.yolo.bins import edges_of, find_bins
from ringserve.detectors.rich1.yolo.contents import Contents
from ringserve.detectors.rich1.yolo.export.baseline import against_likelihood
from ringserve.runtime import Pipeline
from ringserve.training.held_out import BALANCED_ACCURACY, HeldOut

_FEWEST_TRACKS = 3


def judge(pipeline: Pipeline, events: Arrays) -> dict[str, Any]:
    """Print the figures beside the likelihood's and return them, or refuse a model at chance."""
    tracks, ours, baselines = against_likelihood(pipeline, events, "tracks")
    record = tracks.compare(ours, baselines)
    bins = pipeline.bundle.settings(Contents).bins
    place = find_bins(edges_of(bins), events["tracks"][:, 2])
    # The momentum alone tells something of the species, and is no credit to a network. So here,
    # as in training, every species weighs the same in every bin.
    given, weights = merit.weights_or_ones(tracks.weights, len(ours)), np.zeros(len(ours))
    by_bin = {}
    for index, each in enumerate(bins):
        for species in range(len(SPECIES)):
            rows = (place == index) & (tracks.truth == species)
            if merit.effective_count(given[rows]) >= _FEWEST_TRACKS:
                weights[rows] = given[rows] / given[rows].sum()
        if weights[rows := place == index].any():
            accuracy = BALANCED_ACCURACY.measure(ours[rows], tracks.truth[rows], weights[rows])
            by_bin[each.label] = round(accuracy, 3)
    truth = np.where(weights != 0, tracks.truth, merit.UNLABELLED)
    balanced = HeldOut(truth, weights, "tracks, over the bins").judge(
        ours, baselines, untrained=np.full_like(ours, 1 / len(SPECIES))
    )
    return {"held_out": record, "held_out_balanced": balanced, "validation_accuracy": by_bin}
