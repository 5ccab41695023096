"""The pfRICH's likelihood for each track, which has nothing to train."""

from pathlib import Path

from ringserve.runtime import ModelFamily

MODEL = ModelFamily(
    pipeline=f"{__name__}.pipeline:PfrichLikelihoodPipeline",
    export=f"{__name__}.export",
    simulate="ringserve.detectors.pfrich.simulation",
    calibrate="ringserve.detectors.pfrich.calibration.command",
    display="ringserve.detectors.pfrich.display",
    detector="pfrich",
    shipped=Path(__file__).parent / "shipped" / "pfrich_likelihood",
)
