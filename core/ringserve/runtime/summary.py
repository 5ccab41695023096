"""What a model has been answering, as the metrics and ``ringserve infer`` report it."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from ringserve.batch import Arrays, Output, Signature, Status
from ringserve.runtime.pipeline import Trace

_STATUSES = len(Status)


class AnswerSummary:
    """Running totals over one model's answers. Not thread-safe."""

    def __init__(self, signature: Signature) -> None:
        self.classes = signature.classes
        self.statuses = np.zeros(_STATUSES, np.int64)
        """Tracks, by status."""
        self.species = np.zeros(len(self.classes))
        """Each species' probability, summed over the good tracks."""
        self.masked_hits = self.kept_hits = self.ignored_hits = 0
        self.fitted_sums: defaultdict[str, float] = defaultdict(float)
        self.fitted_events: Counter[str] = Counter()
        # A plugin may use these names for something else.
        first = signature.outputs[0]
        self._probabilities = first.name
        self._has_status, self._has_mask = (
            bool(self.classes) and Output(name, first.per, dtype="int64") in signature.outputs
            for name in ("status", "mask")
        )

    def add(self, outputs: Arrays, traces: Iterable[Trace] = ()) -> None:
        """Count one batch."""
        if self._has_status:
            status = outputs["status"]
            flagged = np.count_nonzero(status)
            self.statuses[0] += len(status) - flagged
            if flagged:
                known = status[(status > 0) & (status < _STATUSES)]
                self.statuses += np.bincount(known, minlength=_STATUSES)
            self.species += np.dot(status == 0, outputs[self._probabilities])
        if self._has_mask:
            self.masked_hits += len(outputs["mask"])
            self.kept_hits += int(np.count_nonzero(outputs["mask"]))
        for trace in traces:
            self.ignored_hits += trace.ignored_hits
            for name, values in trace.fitted.items():
                self.fitted_sums[name] += sum(values.tolist())
                self.fitted_events[name] += len(values)
