"""A pipeline that does what its tracks tell it: mark, seconds to take, and a fault to show.

A fault above 1,000 is the port of a test's gate. Such a track waits there, and only claims seconds.
"""

import socket
import time

import numpy as np

from ringserve.batch import Input, Output, Signature
from ringserve.runtime import Pipeline

RAISES, GIVES_NAN = 1, 2


class Fake(Pipeline):
    batch_cost = 1e6
    signature = Signature(
        inputs=(
            Input("hits", "hit_counts", ("x", "y"), ("mm", "mm"), 10**7),
            Input("tracks", "track_counts", ("mark", "seconds", "fault"), ("", "", ""), 10**6),
        ),
        outputs=(
            Output("probabilities", "tracks", ("mark", "hits")),
            Output("status", "tracks", dtype="int64"),
        ),
        truth=Output("pdg", "tracks", dtype="int64"),
    )

    def cost(self, batch):
        events = np.repeat(np.arange(batch.events), batch.counts["tracks"])
        return 10.0 + 1e6 * np.bincount(events, batch.arrays["tracks"][:, 1], batch.events)

    def compute(self, batch, trace):
        marks, seconds, faults = batch.arrays["tracks"].T
        for port in set(faults[faults > 1000].tolist()):
            with socket.create_connection(("127.0.0.1", int(port))) as gate:
                gate.recv(1)
        if asleep := float(seconds[faults <= 1000].sum()):
            time.sleep(asleep)
        trace.inference_done()
        if (faults == RAISES).any():
            raise RuntimeError("a secret of the server")
        hits = np.repeat(batch.counts["hits"], batch.counts["tracks"])
        rows = np.stack([np.where(faults == GIVES_NAN, np.nan, marks), hits], axis=1)
        return {"probabilities": rows.astype(np.float32), "status": np.zeros(len(rows), np.int64)}
