"""Tell a frozen loop or worker from a busy one."""

_SUSPECT_S = 2.0


def step_seconds(limit_s: float) -> float:
    """How often a watcher looks."""
    return min(0.25, limit_s / 8)


class Silence:
    """How long something has given no sign of life.

    It counts its watcher's steps and not the clock, so that a server which was suspended as a
    whole, by Ctrl-Z or with its machine, is not taken for a frozen one.
    """

    def __init__(self, limit_s: float) -> None:
        self.step_s = step_seconds(limit_s)
        self.seconds = 0.0
        self._limit_s = limit_s

    def step(self) -> None:
        self.seconds += self.step_s

    def reset(self) -> None:
        self.seconds = 0.0

    @property
    def is_suspect(self) -> bool:
        return self.seconds > min(_SUSPECT_S, self._limit_s / 3)

    @property
    def is_frozen(self) -> bool:
        return self.seconds > self._limit_s
