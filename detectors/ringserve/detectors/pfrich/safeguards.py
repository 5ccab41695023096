"""The settings of a manifest that keep answers right on a real detector."""

from dataclasses import dataclass

from ringserve.batch import UsageError, setting


@dataclass(frozen=True)
class Safeguards:
    """On in what `train` and `calibrate` write. A manifest that lacks them has them `OFF`."""

    fit_start_time: bool = setting(True, "Let each event fit its own start time")
    flag_mismatch: bool = setting(True, "Give status 4 where the light does not match the tracks")
    min_probability: float = setting(1e-6, "The least probability that a species is given")

    def __post_init__(self) -> None:
        if not 0 <= self.min_probability <= 0.01:
            raise UsageError(f"min_probability must lie in 0-0.01, not {self.min_probability}")


OFF = Safeguards(fit_start_time=False, flag_mismatch=False, min_probability=0.0)
