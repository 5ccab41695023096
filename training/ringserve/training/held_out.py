"""The last step of every training: a held-out figure beside its baseline, or a refusal."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ringserve.analysis import merit
from ringserve.analysis.merit import Floats, Integers
from ringserve.batch import UsageError

# Some class must be ranked above the rest by both margins: the first rules out luck in a small
# sample, and the second a trace of skill in a large one.
_SIGMAS_ABOVE_CHANCE = 3.5
_AREA_ABOVE_CHANCE = 0.05
_LEAST_GAIN = 1e-3
# Keeps a few confident mistakes, or one with a negative weight, from deciding the log loss.
_PROBABILITY_FLOOR = 1e-6


class Figure(NamedTuple):
    """A share from 0 to 1, measured on probabilities, true columns and weights."""

    name: str
    measure: Callable[[Floats, Integers, Floats], float]


ACCURACY = Figure("Accuracy", lambda *rows: merit.accuracy(merit.confusion(*rows)))
BALANCED_ACCURACY = Figure(
    "Balanced accuracy", lambda *rows: merit.balanced_accuracy(merit.confusion(*rows))
)
PILEUP_REJECTION = Figure(
    "Pileup rejected at 98% signal efficiency",
    lambda probabilities, truth, weights: merit.rejection_at_efficiency(
        merit.signal_score(probabilities), truth > 0, weights=weights
    ),
)


def kaon_efficiency(classes: Sequence[str]) -> Figure:
    """The kaons that a model with these columns keeps when 1% of pions pass."""
    kaon, pion = classes.index("K"), classes.index("pi")
    return Figure(
        "Kaons kept at 1% pion mis-identification",
        lambda probabilities, truth, weights: merit.efficiency_at_misid(
            probabilities, truth, kaon, pion, weights=weights
        ),
    )


@dataclass(frozen=True)
class HeldOut:
    """Labelled rows that the training did not see."""

    truth: NDArray[np.integer[Any]]
    """Each row's true column. Rows with a negative one are left out."""
    weights: ArrayLike | None = None
    rows: str = "tracks"
    figure: Figure = BALANCED_ACCURACY

    def judge(
        self,
        probabilities: ArrayLike,
        baselines: Mapping[str, ArrayLike],
        untrained: ArrayLike | None = None,
    ) -> dict[str, Any]:
        """Do as `compare`, and raise `UsageError` if the model must not be published.

        A network that corrects another method is far above chance before its first step, so it
        also gives the probabilities that it had then, as ``untrained``.
        """
        record = self.compare(probabilities, baselines)
        if not np.isfinite(probabilities).all():
            raise _refusal("its probabilities are not finite; lower the learning rate")
        if not self._beats_chance(probabilities):
            raise _refusal(
                f"on {record['count']:,} held-out {self.rows} it cannot be told from chance. "
                "Check the labels and the units, or train for longer on more events"
            )
        if untrained is not None:
            before, after = self._log_loss(untrained), self._log_loss(probabilities)
            if not after < before - _LEAST_GAIN * abs(before):
                raise _refusal(
                    f"it has learnt nothing: its held-out log loss is {after:.4f}, and was "
                    f"{before:.4f} before training. Train for longer on more events"
                )
        return record

    def compare(
        self, probabilities: ArrayLike, baselines: Mapping[str, ArrayLike]
    ) -> dict[str, Any]:
        """Print the model's figure beside each baseline's, and return them for the provenance."""
        count = int((self.truth >= 0).sum())
        value = self.figure.measure(*self._labelled(probabilities))
        others = {name: self.figure.measure(*self._labelled(p)) for name, p in baselines.items()}
        beside = "".join(f"; {name}: {_percent(other)}" for name, other in others.items())
        print(f"{self.figure.name} on {count:,} held-out {self.rows}: {_percent(value)}{beside}")
        return {
            "figure": self.figure.name,
            "count": count,
            "value": _rounded(value),
            "baselines": {name: _rounded(other) for name, other in others.items()},
        }

    def _labelled(self, probabilities: ArrayLike) -> tuple[Floats, Integers, Floats]:
        known = self.truth >= 0
        return (
            np.asarray(probabilities, dtype=np.float64)[known],
            self.truth[known].astype(np.int64),
            merit.weights_or_ones(self.weights, len(known))[known],
        )

    def _beats_chance(self, probabilities: ArrayLike) -> bool:
        """A Mann-Whitney test of each class against the rest, which no class mix can pass alone."""
        scores, truth, weights = self._labelled(probabilities)
        for column in np.unique(truth):
            own = truth == column
            inside, outside = (merit.effective_count(weights[rows]) for rows in (own, ~own))
            if inside and outside:
                area = merit.area_under(merit.roc_between(scores[:, column], own, ~own, weights))
                error = np.sqrt((inside + outside + 1) / (12 * inside * outside))
                if area - 0.5 > max(_SIGMAS_ABOVE_CHANCE * error, _AREA_ABOVE_CHANCE):
                    return True
        return False

    def _log_loss(self, probabilities: ArrayLike) -> float:
        scores, truth, weights = self._labelled(probabilities)
        right = scores[np.arange(len(truth)), truth]
        return float(np.average(-np.log(right + _PROBABILITY_FLOOR), weights=weights))


def _refusal(reason: str) -> UsageError:
    return UsageError(f"the model was not written, because {reason}")


def _percent(share: float) -> str:
    return f"{share:.1%}" if np.isfinite(share) else "unknown"


def _rounded(share: float) -> float | None:
    return round(share, 4) if np.isfinite(share) else None
