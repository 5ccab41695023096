"""RICH1 with no momentum bins: the event-wide fit, then one small network for every ring."""

from pathlib import Path

from ringserve.runtime import ModelFamily

MODEL = ModelFamily(
    pipeline=f"{__name__}.pipeline:Rich1Pipeline",
    train=f"{__name__}.train",
    export=f"{__name__}.export",
    simulate="ringserve.detectors.rich1.simulation",
    calibrate="ringserve.detectors.rich1.calibrate.command",
    display="ringserve.detectors.rich1.display",
    detector="rich1",
    shipped=Path(__file__).parent / "shipped" / "rich1",
    default=True,
)
