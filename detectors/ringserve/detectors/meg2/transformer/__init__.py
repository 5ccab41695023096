"""The MEG II hit filter: a first stage, a Transformer and a threshold."""

from pathlib import Path

from ringserve.runtime import ModelFamily

MODEL = ModelFamily(
    pipeline=f"{__name__}.pipeline:Meg2Pipeline",
    train=f"{__name__}.train.command",
    export=f"{__name__}.export.command",
    simulate="ringserve.detectors.meg2.simulation",
    calibrate=f"{__name__}.calibrate.command",
    display="ringserve.detectors.meg2.display",
    detector="meg2",
    shipped=Path(__file__).parent / "shipped" / "meg2",
)
