"""What the pfRICH models take and return."""

from ringserve.batch import Input, Output, Signature
from ringserve.detectors.pfrich.geometry import SPECIES

SIGNATURE = Signature(
    inputs=(
        Input("hits", "hit_counts", ("x", "y", "t"), ("mm", "mm", "ns"), max_per_event=20_000),
        Input(
            "tracks",
            "track_counts",
            ("x", "y", "px", "py", "pz"),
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
)
