"""How much memory a request will need, known before its rows are touched."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ringserve.batch import Limits, Signature


def expanded_bytes(signature: Signature, given: Mapping[str, Any], limits: Limits) -> int:
    """Its rows, with shared ones repeated for each event, and its outputs. It may be malformed."""
    if not signature.inputs:
        return 2 * sum(getattr(value, "nbytes", 0) for value in given.values())
    events = max(np.size(given.get(spec.counts, 1)) for spec in signature.inputs)
    outputs, total = signature.answers(bool(given.get("details"))), 0
    for spec in signature.inputs:
        repeats = events if spec.shareable and given.get(spec.share_flag) else 1
        row_bytes = 4 * len(spec.columns)
        # Validation refuses what is past the limit, before it repeats anything.
        rows = min(4 * np.size(given.get(spec.name, 0)) * repeats, limits.nbytes) // row_bytes
        for output in outputs:
            if output.per == spec.name:
                row_bytes += np.dtype(output.dtype).itemsize * max(1, len(output.columns))
        total += rows * row_bytes
    return total
