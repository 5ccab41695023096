"""Write a calibration as the next version of its model."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from ringserve.export.calibration import Calibration
from ringserve.export.writer import Destination, write_bundle
from ringserve.runtime import Pipeline
from ringserve.runtime.bundle import REFERENCE
from ringserve.runtime.loading import reference


def write_calibrated(
    pipeline: Pipeline, calibration: Calibration, destination: Destination, sample: dict[str, Any]
) -> Path:
    """Publish ``pipeline``'s weights with the new constants. ``sample`` says what was fitted."""
    bundle = pipeline.bundle
    files = {name: bundle.read(name) for name in bundle.manifest.files if name != REFERENCE}
    before = bundle.manifest.provenance
    provenance = {
        "calibration": {
            "of": {"name": bundle.name, "version": bundle.version, "checksum": bundle.checksum},
            **sample,
            "constants": {
                each.name: {
                    key: _finite(getattr(each, key)) for key in ("value", "error", "before")
                }
                for each in calibration.constants
            },
        },
        # Held-out figures and an author's expected answers were for the old constants, so they
        # must not read as this version's own.
        "original": before.get("original", before) if "calibration" in before else before,
    }
    manifest = replace(calibration.manifest, provenance=provenance)
    events = calibration.reference or reference(pipeline)[0]
    return write_bundle(destination, manifest, files | dict(calibration.files), events)


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
