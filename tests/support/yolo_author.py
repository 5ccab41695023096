"""A physicist's own per-bin classifiers and preprocessing. It imports nothing from ringserve."""

import warnings

import numpy as np
import onnx
import torch

SIZE = 24
# The folders' names, sorted as text, which is how Ultralytics numbers the classes.
BINS = {(3, 20): ["heavy", "light"], (20, 100): ["kaon", "pion", "proton"]}
SHARES = {
    "light": [1 / 3, 1 / 3, 1 / 3, 0, 0],
    "heavy": [0, 0, 0, 0.5, 0.5],
    "pion": [0, 0, 1, 0, 0],
    "kaon": [0, 0, 0, 1, 0],
    "proton": [0, 0, 0, 0, 1],
}


def classifier(low, names):
    torch.manual_seed(low)
    head = torch.nn.Linear(4 * 11 * 11, len(names))
    torch.nn.init.normal_(head.weight, std=0.5)
    layers = torch.nn.Conv2d(3, 4, 3, 2), torch.nn.SiLU(), torch.nn.Flatten(), head
    return torch.nn.Sequential(*layers, torch.nn.Softmax(1)).eval()


MODELS = {edges: classifier(edges[0], names) for edges, names in BINS.items()}


def image(hits, track):
    dx, dy = hits[:, 0] - track[0], hits[:, 1] - track[1]
    ranges = [[0, 110], [-np.pi, np.pi]]
    counts = np.histogram2d(np.hypot(dx, dy), np.arctan2(dy, dx), SIZE, ranges)[0]
    return torch.tensor(counts / max(counts.max(), 1), dtype=torch.float32).expand(1, 3, -1, -1)


def predict(hits, tracks):
    """Each track's probabilities of e, mu, pi, K and p, or NaN outside the bins."""
    rows = np.full((len(tracks), 5), np.nan)
    for row, track in zip(rows, tracks, strict=True):
        for (low, high), names in BINS.items():
            if low <= track[2] < high:
                own = MODELS[low, high](image(hits, track))[0].numpy(force=True)
                row[:] = own @ [SHARES[name] for name in names]
    return rows


def save(folder):
    for (low, high), names in BINS.items():
        path = folder / f"from_{low}.onnx"
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(MODELS[low, high], torch.zeros(1, 3, SIZE, SIZE), path, dynamo=False)
        model = onnx.load(path)
        onnx.helper.set_model_props(model, {"names": str(dict(enumerate(names)))})
        onnx.save(model, path)
