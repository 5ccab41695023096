"""A few RICH1 events, and ways to store them as other people's tools do."""

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import uproot

from ringserve.detectors.rich1.signature import SIGNATURE as RICH1

KINDS = ["TTree", "RNTuple", "Parquet"]


def events_of(hit_counts, track_counts):
    rng = np.random.default_rng(0)
    hits, tracks = sum(hit_counts), sum(track_counts)
    return {
        "hits": rng.integers(-600, 600, (hits, 2)).astype(np.float32),
        "tracks": rng.uniform((-600, -600, 2), (600, 600, 90), (tracks, 3)).astype(np.float32),
        "hit_counts": np.array(hit_counts),
        "track_counts": np.array(track_counts),
        "pdg": rng.choice([-211, 211, 321, 0], tracks),
    }


def branches_of(events):
    """One list an event for each column, under ringserve's own names."""
    branches = {
        f"{spec.name}_{column}": ak.unflatten(events[spec.name][:, i].copy(), events[spec.counts])
        for spec in RICH1.inputs
        for i, column in enumerate(spec.columns)
    }
    return branches | {"pdg": ak.unflatten(events["pdg"], events["track_counts"])}


def write_tree(path, **trees):
    with uproot.recreate(path) as file:
        for name, branches in trees.items():
            types = {key: ak.Array(values).type.content for key, values in branches.items()}
            file.mktree(name, types).extend(branches)
    return path


def store(path, kind, branches):
    if kind == "TTree":
        write_tree(path, events=branches)
    elif kind == "RNTuple":
        with uproot.recreate(path) as file:
            file.mkrntuple("events", branches)
    elif kind == "Parquet":
        columns = {n: ak.to_arrow(ak.Array(v), extensionarray=False) for n, v in branches.items()}
        pq.write_table(pa.table(columns), path, row_group_size=3)
    else:
        with path.open("wb") as file:
            np.savez(file, **branches)
    return path


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name], values, strict=True, err_msg=name)
