"""What a model has been answering, as the metrics and ``ringserve infer`` report it."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from ringserve.batch import Arrays, Signature, Status
from ringserve.runtime.pipeline import Trace


class AnswerSummary:
    """Running totals over one model's answers. Not thread-safe."""

    def __init__(self, signature: Signature) -> None:
        self.classes = signature.classes
        self.statuses = np.zeros(len(Status), np.int64)
        """Tracks, by status."""
        self.species = np.zeros(len(self.classes))
        """Each species' probability, summed over the good tracks."""
        self.masked_hits = self.kept_hits = self.ignored_hits = 0
        self.fitted_sums: defaultdict[str, float] = defaultdict(float)
        self.fitted_events: Counter[str] = Counter()
        names = signature.every_output if self.classes else ()
        self._has_status, self._has_mask = "status" in names, "mask" in names

    def add(self, outputs: Arrays, traces: Iterable[Trace] = ()) -> None:
        """Count one batch."""
        if self._has_status:
            status = outputs["status"]
            self.statuses += np.bincount(status, minlength=len(Status))[: len(Status)]
            self.species += (status == 0).astype(np.float32) @ outputs["probabilities"]
        if self._has_mask:
            self.masked_hits += len(outputs["mask"])
            self.kept_hits += int(np.count_nonzero(outputs["mask"]))
        for trace in traces:
            self.ignored_hits += trace.ignored_hits
            for name, values in trace.fitted.items():
                self.fitted_sums[name] += sum(values.tolist())
                self.fitted_events[name] += len(values)
