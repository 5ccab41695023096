"""What follows from calling each row its most probable class."""

from dataclasses import dataclass

from numpy.typing import ArrayLike

from ringserve.analysis import merit
from ringserve.analysis.evaluation.sample import Sample
from ringserve.analysis.merit import Floats


@dataclass(frozen=True)
class Classification:
    confusion: Floats
    """Weight by true class (down) and winning class (across). Classes that tie share a row's."""
    accuracy: float
    precision: Floats
    recall: Floats
    f1: Floats


def classify(probabilities: ArrayLike, sample: Sample) -> Classification:
    matrix = merit.confusion(probabilities, sample.truth, sample.weights)
    return Classification(matrix, merit.accuracy(matrix), *merit.precision_recall_f1(matrix))
