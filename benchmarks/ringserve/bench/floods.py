"""What a server still answers in time when it is offered more than it can do."""

from collections.abc import Sequence
from typing import NamedTuple

from ringserve.bench.generator import measure
from ringserve.bench.load import Load
from ringserve.bench.protocols import Target
from ringserve.bench.results import Result


class Flooded(NamedTuple):
    result: Result
    offered: float
    in_time: float
    """Both as multiples of the peak rate."""


def peak_rate(address: str, targets: Sequence[Target], seconds: float) -> float:
    """Requests a second, with as many callers as suit the server best."""
    loads = (Load(callers, None, seconds, seconds / 8) for callers in (8, 32))
    return max(measure(address, targets, load)[0].in_time_per_s for load in loads)


def flood(
    address: str, target: Target, times_peak: float, deadline_s: float, seconds: float, seed: int
) -> Flooded:
    """It is judged by the peak just before it, as a machine's speed drifts."""
    peak = peak_rate(address, [target], seconds / 2)
    load = Load(1, times_peak * peak, seconds, seconds / 8, deadline_s, seed=seed)
    (result,) = measure(address, [target], load)
    return Flooded(result, result.offered_per_s / peak, result.in_time_per_s / peak)
