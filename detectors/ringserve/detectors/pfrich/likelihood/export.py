"""``ringserve export pfrich_likelihood``: a bundle that is only the detector's constants."""

from dataclasses import dataclass, field
from pathlib import Path

from ringserve.batch import UsageError, section, setting
from ringserve.detectors.pfrich.geometry import Detector
from ringserve.detectors.pfrich.reference import reference_events
from ringserve.detectors.pfrich.safeguards import Safeguards
from ringserve.export.writer import Destination, plain, write_bundle
from ringserve.runtime import Manifest


@dataclass(frozen=True)
class Settings:
    """The detector that the likelihood describes."""

    detector: Detector = section(Detector, "detector", common=("refractive_index", "max_yield"))
    safeguards: Safeguards = field(default_factory=Safeguards)
    overlap_chance: float = setting(
        1e-4,
        "For each hit of other particles, the chance that they fake a ring",
        group="safeguards",
    )

    def __post_init__(self) -> None:
        if not 0 <= self.overlap_chance <= 1:
            raise UsageError(f"overlap_chance must lie in 0-1, not {self.overlap_chance}")


def export(settings: Settings, destination: Destination) -> Path:
    """Write the bundle."""
    values = plain(settings)
    manifest = Manifest("pfrich_likelihood", values.pop("detector"), values)
    return write_bundle(destination, manifest, {}, reference_events(settings.detector))
