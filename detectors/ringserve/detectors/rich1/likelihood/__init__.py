"""RICH1's event-wide likelihood fit, which has nothing to train."""

from pathlib import Path

from ringserve.runtime import ModelFamily

MODEL = ModelFamily(
    pipeline=f"{__name__}.pipeline:Rich1LikelihoodPipeline",
    export=f"{__name__}.export",
    simulate="ringserve.detectors.rich1.simulation",
    calibrate="ringserve.detectors.rich1.calibrate.command",
    display="ringserve.detectors.rich1.display",
    detector="rich1",
    shipped=Path(__file__).parent / "shipped" / "rich1_likelihood",
)
