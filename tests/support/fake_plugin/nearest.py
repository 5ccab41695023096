"""A pipeline with one small ONNX graph, whose cost is whatever its manifest says."""

import numpy as np

from ringserve.detectors.rich1.signature import SIGNATURE
from ringserve.runtime import Pipeline


class Nearest(Pipeline):
    signature = SIGNATURE

    def __init__(self, bundle, placement):
        super().__init__(bundle, placement)
        if self.offloads(bundle.manifest.settings["cost"]):
            buckets = [{"x": np.zeros((rows, 1), np.float32)} for rows in (4, 16, 256)]
            self.network = self.device_engine("nearest.onnx", buckets)
        else:
            self.network = self.engine("nearest.onnx")

    def cost(self, batch):
        return np.ones(batch.events)

    def compute(self, batch, trace):
        (probabilities,) = self.network.run({"x": batch.arrays["tracks"][:, :1].copy()})
        return {"probabilities": probabilities, "status": np.zeros(len(probabilities), np.int64)}
