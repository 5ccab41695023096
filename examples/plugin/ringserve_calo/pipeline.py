"""From a cluster's cells to its shower shape, and from that to probabilities."""

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Arrays, Batch, Floats, Input, Output, Signature
from ringserve.runtime import Bundle, Pipeline, Placement, Trace

NETWORK = "network.onnx"

SIGNATURE = Signature(
    inputs=(
        Input("cells", "cell_counts", ("x", "y", "energy"), ("mm", "mm", "GeV"), 1000),
        Input("seed", "seed_counts", ("x", "y"), ("mm", "mm"), max_per_event=1, min_per_event=1),
    ),
    outputs=(Output("probabilities", per="seed", columns=("photon", "pi0")),),
    truth=Output("label", per="seed", dtype="int64"),
)


def shower_shapes(batch: Batch) -> Floats:
    """For each cluster: the logarithms of its energy, and of its variance along both its axes."""
    event = np.repeat(np.arange(batch.events), batch.counts["cells"])
    cells = batch.arrays["cells"].astype(np.float64)
    x, y = (cells[:, :2] - batch.arrays["seed"][event]).T
    energy = cells[:, 2].clip(0)
    total = np.bincount(event, energy, batch.events) + 1e-3

    def mean(values: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(np.bincount(event, energy * values, batch.events) / total)

    x, y = x - mean(x)[event], y - mean(y)[event]
    xx, yy, xy = mean(x * x), mean(y * y), mean(x * y)
    middle, half_gap = (xx + yy) / 2, np.hypot((xx - yy) / 2, xy)
    shapes = np.column_stack([total, middle + half_gap, middle - half_gap])
    return np.log1p(shapes.clip(0)).astype(np.float32)


class CaloPipeline(Pipeline):
    signature = SIGNATURE

    def __init__(self, bundle: Bundle, placement: Placement) -> None:
        super().__init__(bundle, placement)
        self.network = self.engine(NETWORK)

    def cost(self, batch: Batch) -> NDArray[np.float64]:
        return 1.0 + 0.05 * batch.counts["cells"]

    def compute(self, batch: Batch, trace: Trace) -> Arrays:
        shapes = shower_shapes(batch)
        trace.features_done()
        (probabilities,) = self.network.run({"shapes": shapes})
        trace.inference_done()
        return {"probabilities": probabilities}
