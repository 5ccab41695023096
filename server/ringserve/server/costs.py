"""How long a model's work takes on this machine, and the one rule that refuses a late request."""

from functools import lru_cache

from ringserve.batch import DeadlineExceededError

CALL_COST = 25.0
"""What each request adds to `Pipeline.cost`: its share of the merging, and its reply."""
_KEPT_PER_BATCH = 0.9
# One stall, such as a throttled container's, says little about the next batch.
_LARGEST_SURPRISE = 3.0


class Rate:
    """Seconds for each unit of cost, averaged over the last ten batches or so."""

    def __init__(self, cost: float, seconds: float) -> None:
        self._cost = cost
        self.seconds = seconds / cost

    def observe(self, cost: float, seconds: float) -> None:
        low, high = self.seconds / _LARGEST_SURPRISE, self.seconds * _LARGEST_SURPRISE
        self._cost = _KEPT_PER_BATCH * self._cost + cost
        self.seconds += (min(max(seconds / cost, low), high) - self.seconds) * cost / self._cost


class CostModel:
    """Turns cost into seconds. It starts from one timed batch, and learns from all that follow."""

    def __init__(self, cost: float, seconds: float) -> None:
        self.running = Rate(cost, seconds)
        """How long a batch runs."""
        self.draining = Rate(cost, seconds)
        """How fast the queue moves, over all threads and with whatever else takes the processor."""
        self.at_load = seconds / cost
        """The rate before anything competed for the processor."""


def refusal(wait_s: float, own_s: float, left_s: float) -> DeadlineExceededError | None:
    """The error for a request that would wait ``wait_s``, take ``own_s``, and so be late.

    The wait counts twice, which leaves room for the network and for a wrong forecast. A request
    with nothing ahead of it always runs: were it refused, nothing would correct the forecast.
    """
    if not wait_s or 2 * wait_s + own_s <= left_s:
        return None
    own = int(1e4 * own_s + 0.5) if 2 * wait_s <= left_s else None
    return _worded(int(1e4 * wait_s + 0.5), own, int(1e4 * left_s + 0.5) if left_s > 0 else 0)


@lru_cache(maxsize=256)
def _worded(wait: int, own: int | None, left: int) -> DeadlineExceededError:
    """In tenths of a ms. A flood gets the same few errors, which are shared and never raised."""
    work = "" if own is None else f" and take {own / 10} ms"
    return DeadlineExceededError(
        f"refused: this would wait {wait / 10} ms{work}, with {left / 10} ms left; "
        f"allow more time, or {'send fewer events' if work else 'use another server'}",
        too_large=bool(work),
    )
