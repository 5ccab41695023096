"""Identify the tracks of many ROOT files with dask-awkward, in the workers or through a server.

python examples/dask_pid.py FILE.root... [--server HOST:PORT]
"""

import argparse
from functools import cache, partial

import awkward as ak
import dask_awkward as dak
import numpy as np
import uproot

from ringserve.client import Client
from ringserve.runtime import load

MODEL = "rich1_likelihood"
SPECIES = ("e", "mu", "pi", "K", "p")


@cache
def runner(server):
    """Each worker process loads the model, or connects, only once."""
    return partial(Client(server).run, MODEL) if server else load(MODEL).run


def identify(events, server):
    """One partition's probabilities, as [event, track, species]."""
    # dask first calls this without data, to learn which branches are used and what comes back.
    if ak.backend(events) == "typetracer":
        ak.typetracer.touch_data(events)
        nothing = ak.unflatten(np.zeros((0, len(SPECIES)), np.float32), [0])
        return ak.Array(nothing.layout.to_typetracer(forget_length=True))
    hits = ak.zip({"x": events.hits_x, "y": events.hits_y})
    tracks = ak.zip({name: events[f"tracks_{name}"] for name in ("x", "y", "momentum")})
    return runner(server)(hits=hits, tracks=tracks)["probabilities"]


def probabilities(files, server=None):
    """A lazy array with a partition for each file, in the order given."""
    trees = dict.fromkeys(files, "events")
    events = uproot.dask(trees, filter_name=["hits_*", "tracks_*"], open_files=False)
    return dak.map_partitions(identify, events, server)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("files", nargs="+")
    parser.add_argument("--server")
    tracks = dak.flatten(probabilities(**vars(parser.parse_args())))
    kaons = dak.sum(tracks[:, SPECIES.index("K")] > 0.9)
    print(kaons.compute(), "tracks have a kaon probability above 90%")
