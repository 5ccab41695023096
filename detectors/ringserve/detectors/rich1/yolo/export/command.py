"""``ringserve export rich1_yolo``."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ringserve.batch import UsageError, required, setting
from ringserve.detectors.rich1 import simulation
from ringserve.detectors.rich1.geometry import Detector
from ringserve.detectors.rich1.yolo.export import sources
from ringserve.detectors.rich1.yolo.export.baseline import against_likelihood
from ringserve.detectors.rich1.yolo.export.bundle import self_calibrating, write_model
from ringserve.detectors.rich1.yolo.export.conventions import conventions, rows_by_bin
from ringserve.detectors.rich1.yolo.export.events import labelled_events
from ringserve.detectors.rich1.yolo.export.packaging import Packaging
from ringserve.export.expected import Expect, Expectation
from ringserve.export.writer import Destination
from ringserve.runtime import Pipeline

_TRIAL_EVENTS = 20
# An author who works in float32 puts the odd hit into the next pixel.
_PIXEL_EDGES = 0.01


@dataclass(frozen=True)
class Settings:
    """A detector constant that is changed here overrides the file's ``[detector]``."""

    bins: Path = required("The TOML file of bins, models and image recipe; or a fused bundle")
    expect: Expect = field(kw_only=True, metadata={"common": ("expect", "no_expect")})
    self_calibration: bool = setting(
        False, "Let each event fit the detector's state, as a model from `train` does"
    )
    detector: Detector = field(default_factory=Detector)
    packaging: Packaging = field(default_factory=Packaging)

    def __post_init__(self) -> None:
        if self.self_calibration and self.expect.expect:
            raise UsageError(
                "--self-calibration changes the answers, so it cannot reproduce --expect; "
                "export without it, and then run `ringserve calibrate`"
            )


def export(settings: Settings, destination: Destination) -> Path:
    """Write the networks as one bundle, and return its folder."""
    read = sources.from_bundle if settings.bins.is_dir() else sources.from_description
    source = read(settings.bins, sources.changed_constants(settings.detector))
    simulated, corrections = simulation.Settings(source.detector), source.corrections

    def measure(pipeline: Pipeline) -> dict[str, Any]:
        events = labelled_events(_TRIAL_EVENTS, simulated)
        tracks, ours, baselines = against_likelihood(pipeline, events, "simulated tracks")
        return {"simulated": tracks.compare(ours, baselines)}

    class_order = "correct each bin's `classes`"
    return write_model(
        source.networks,
        source.bins,
        source.recipe,
        destination,
        settings.packaging,
        simulated,
        source.provenance,
        corrections=self_calibrating(corrections) if settings.self_calibration else corrections,
        expectation=Expectation(
            settings.expect, conventions, class_order, _PIXEL_EDGES, rows_by_bin
        ),
        measure=measure,
    )
