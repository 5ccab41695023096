"""One YOLO11 classifier for each momentum bin, on polar images of the rings."""

from pathlib import Path

from ringserve.runtime import ModelFamily

MODEL = ModelFamily(
    pipeline=f"{__name__}.pipeline:YoloPipeline",
    train=f"{__name__}.train.command",
    export=f"{__name__}.export.command",
    simulate="ringserve.detectors.rich1.simulation",
    calibrate="ringserve.detectors.rich1.calibrate.command",
    display="ringserve.detectors.rich1.display",
    detector="rich1",
    shipped=Path(__file__).parent / "shipped" / "rich1_yolo",
)
