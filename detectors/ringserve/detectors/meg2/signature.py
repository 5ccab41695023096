"""What the MEG II hit filter takes and returns."""

from dataclasses import replace

from ringserve.batch import Condition, Input, Option, Output, Signature

SEGMENTS = 7
CLASSES = ("pileup", *(f"segment{number}" for number in range(1, SEGMENTS + 1)))
MAX_HITS = 8192
MAX_TILES = 512
HIT_WIRE, HIT_Z, HIT_TIME = range(3)
PER_HIT = ("hits", "label", "weight")
"""The arrays of labelled samples that have a row for each hit. ``weight`` is optional."""
EFFICIENCY = Option("efficiency", default=0.98, low=0.5, high=1.0)
Z_RESOLUTION = Condition("z_resolution", 25.0, 300.0, "mm")

SIGNATURE = Signature(
    inputs=(
        Input("hits", "hit_counts", ("wire", "z", "t"), ("", "mm", "ns"), MAX_HITS, shareable=True),
        Input(
            "cluster",
            "cluster_counts",
            ("x", "y", "z", "t"),
            ("mm", "mm", "mm", "ns"),
            MAX_TILES,
            min_per_event=1,
        ),
    ),
    outputs=(Output("probabilities", "hits", CLASSES), Output("mask", "hits", dtype="int64")),
    truth=Output("label", "hits", dtype="int64"),
    options=(EFFICIENCY,),
    conditions=(Z_RESOLUTION,),
    time_origin="cluster",
)


def signature_with(
    further_columns: tuple[str, ...], any_origin: bool, max_hits: int = MAX_HITS
) -> Signature:
    """`SIGNATURE`, for a network with hit columns of the caller's own, or on the caller's clock."""
    hits, cluster = SIGNATURE.inputs
    columns, units = hits.columns + further_columns, hits.units + ("",) * len(further_columns)
    hits = replace(hits, columns=columns, units=units, max_per_event=max_hits)
    return replace(SIGNATURE, inputs=(hits, cluster), time_origin="cluster" if any_origin else None)
