"""What every RICH1 model takes and returns."""

from dataclasses import replace

from ringserve.batch import UNLIMITED, Arrays, Batch, Condition, Input, Output, Signature, validate
from ringserve.detectors.rich1.geometry import SPECIES

# Over 40 times a usual event.
MAX_HITS = 250_000
MAX_TRACKS = 5_000

SIGNATURE = Signature(
    inputs=(
        Input("hits", "hit_counts", ("x", "y"), ("mm", "mm"), MAX_HITS),
        Input(
            "tracks",
            "track_counts",
            ("x", "y", "momentum"),
            ("mm", "mm", "GeV"),
            MAX_TRACKS,
            finite=False,
        ),
    ),
    outputs=(Output("probabilities", "tracks", SPECIES), Output("status", "tracks", dtype="int64")),
    truth=Output("pdg", "tracks", dtype="int64"),
)

CALIBRATED_SIGNATURE = replace(
    SIGNATURE,
    # `Calibrator.check` narrows these ranges to what makes sense for one bundle.
    conditions=(
        Condition("refractive_index", 1.0, 2.0),
        Condition("shift_x", -100.0, 100.0, "mm"),
        Condition("shift_y", -100.0, 100.0, "mm"),
        Condition("centre_error", 0.0, 100.0, "mm"),
        Condition("light", 0.1, 3.0),
    ),
    details=tuple(
        Output(name, "tracks") for name in ("photons_seen", "photons_expected", "radius")
    ),
)
"""That of a pipeline with a `Calibrator`, which honours the conditions and gives the details."""


def batch_of(events: Arrays) -> Batch:
    """Validate the inputs among ``events``, however many there are."""
    return validate(SIGNATURE, {name: events[name] for name in SIGNATURE.arrays}, UNLIMITED)
