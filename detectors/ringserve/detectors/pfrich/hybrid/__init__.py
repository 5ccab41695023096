"""The pfRICH's CNN and boosted trees (arXiv:2512.14598)."""

from pathlib import Path

from ringserve.runtime import ModelFamily

MODEL = ModelFamily(
    pipeline=f"{__name__}.pipeline:PfrichPipeline",
    train=f"{__name__}.train.command",
    export=f"{__name__}.export.command",
    simulate="ringserve.detectors.pfrich.simulation",
    calibrate="ringserve.detectors.pfrich.calibration.command",
    display="ringserve.detectors.pfrich.display",
    detector="pfrich",
    shipped=Path(__file__).parent / "shipped" / "pfrich",
)
