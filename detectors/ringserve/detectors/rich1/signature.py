"""What every RICH1 model takes and returns."""

from ringserve.batch import Input, Output, Signature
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
