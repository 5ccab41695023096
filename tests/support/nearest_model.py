"""Bundles of the `nearest` pipeline, which takes a track at x = origin + k for species k."""

import numpy as np
import onnx.parser

from ringserve.detectors.rich1.geometry import PDG_CODES
from ringserve.export.gpu import GpuOptions, write_gpu_bundle
from ringserve.export.writer import Destination
from ringserve.runtime import Manifest


def onnx_graph(text, opsets='"": 18'):
    return onnx.parser.parse_model(f"<ir_version: 9, opset_import: [{opsets}]>{text}")


def nearest_graph(origin=0.0):
    centres = ", ".join(str(float(origin + k)) for k in range(5))
    text = f"""nearest (float[N, 1] x) => (float[N, 5] p) <float[5] centres = {{{centres}}}> {{
        ahead = Sub(x, centres)
        behind = Sub(centres, x)
        logits = Mul(ahead, behind)
        p = Softmax(logits)
    }}"""
    return onnx_graph(text).SerializeToString()


def labelled(count, origin=0.0, seed=0):
    rng = np.random.default_rng(seed)
    species, tracks = rng.integers(5, size=count), np.ones((count, 3), np.float32)
    tracks[:, 0] = origin + species + rng.uniform(-0.3, 0.3, count)
    return {"hits": np.zeros((0, 2)), "tracks": tracks, "pdg": np.array(PDG_CODES)[species]}


def write_nearest(models, cost=1e4, origin=0.0, precision="float32", expectation=None, **options):
    return write_gpu_bundle(
        Destination(models, "nearest"),
        Manifest("nearest", {}, {"cost": cost}, precision),
        {"nearest.onnx": nearest_graph(origin)},
        labelled(10, origin),
        options=GpuOptions(**options),
        torch_networks={"nearest.onnx": None},
        labelled=lambda: labelled(1000, origin, seed=1),
        expectation=expectation,
    )
