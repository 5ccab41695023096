"""How well a model did, in one line."""

import numpy as np

from ringserve.analysis import merit
from ringserve.analysis.evaluation.task import Task
from ringserve.batch import Arrays, Signature

_LOWEST_GEV, _HIGHEST_GEV = 3, 60


def headline(signature: Signature, events: Arrays, outputs: Arrays) -> str:
    """Judge the model's ``outputs`` for ``events``, if it is a classifier and they have a truth."""
    if Task.obstacle(signature) or signature.truth.name not in events:
        return "not judged: that needs a classifier, and events with their truth"
    task = Task(signature)
    classes, truth, momenta = task.classes, task.truth(events), task.momenta(events)
    probabilities = task.answers(outputs)["probabilities"]
    if task.is_filter:
        known = truth != merit.UNLABELLED
        score = merit.signal_score(probabilities[known])
        rejected = merit.rejection_at_efficiency(score, truth[known] > 0)
        return f"rejects {rejected:.1%} of {classes[0]} {task.rows} at 98% signal efficiency"
    if momenta is not None and {"K", "pi"} <= set(classes):
        chosen = (momenta >= _LOWEST_GEV) & (momenta <= _HIGHEST_GEV)
        fast = np.where(chosen, truth, merit.UNLABELLED)
        kept = merit.efficiency_at_misid(probabilities, fast, *map(classes.index, ("K", "pi")))
        # A detector for slow particles has too few tracks in that range to be judged by them.
        if np.isfinite(kept) and chosen.mean() > 0.25:
            span = f"{_LOWEST_GEV}-{momenta[chosen].max():.0f} GeV"
            return f"keeps {kept:.1%} of kaons at 1% pion mis-identification, {span}"
    right = merit.accuracy(merit.confusion(probabilities, truth))
    return f"gives {right:.1%} of {task.rows} their true class"
