"""What the pfRICH models take and return."""

from dataclasses import replace

from ringserve.batch import Condition, Input, Output, Signature
from ringserve.detectors.pfrich.geometry import SPECIES

TRACK_COLUMNS = ("x", "y", "px", "py", "pz")

SIGNATURE = Signature(
    inputs=(
        Input("hits", "hit_counts", ("x", "y", "t"), ("mm", "mm", "ns"), max_per_event=20_000),
        Input(
            "tracks",
            "track_counts",
            TRACK_COLUMNS,
            ("mm", "mm", "GeV", "GeV", "GeV"),
            max_per_event=1_000,
            finite=False,
        ),
    ),
    outputs=(
        Output("probabilities", "tracks", SPECIES),
        Output("cherenkov_angle", "tracks"),
        Output("status", "tracks", dtype="int64"),
    ),
    truth=Output("pdg", "tracks", dtype="int64"),
    conditions=(
        Condition("refractive_index", 1.001, 1.5),
        Condition("shift_x", -50.0, 50.0, "mm"),
        Condition("shift_y", -50.0, 50.0, "mm"),
        Condition("light", 0.1, 3.0),
        # Up to here a float32 time keeps a picosecond.
        Condition("start_time", -10_000.0, 10_000.0, "ns"),
    ),
    details=(Output("photons_seen", "tracks"), Output("photons_expected", "tracks")),
)


def with_track_columns(names: tuple[str, ...]) -> Signature:
    """Return the signature of a model that takes further track columns, and no conditions."""
    hits, tracks = SIGNATURE.inputs
    tracks = replace(
        tracks, columns=tracks.columns + names, units=tracks.units + ("",) * len(names)
    )
    return replace(SIGNATURE, inputs=(hits, tracks), conditions=())
