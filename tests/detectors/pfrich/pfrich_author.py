"""Somebody's own pfRICH analysis. It imports nothing from ringserve."""

import numpy as np
import torch
import xgboost
from torch import nn

CLASSES = (2212, 11, 321, 211)
COLUMNS = ["momentum", "pz", "theta_c", "n_hits", *(f"z{index}" for index in range(6))]


class RingNet(nn.Sequential):
    def __init__(self, width):
        stages = [
            (nn.Conv2d(i, o, 3, padding=1), nn.BatchNorm2d(o), nn.ReLU(), nn.MaxPool2d(2))
            for i, o in ((1, 4), (4, 8), (8, 8))
        ]
        head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, width), nn.LayerNorm(width)
        super().__init__(*sum(stages, ())[:-1], *head)


def picture(hits):
    """As on a screen: x to the right and y upwards."""
    counts, *_ = np.histogram2d(hits[:, 0], hits[:, 1], 32, [[-500, 500], [-600, 600]])
    return np.log1p(np.rot90(counts))


def angle(hits, track):
    """The median angle between the track and the straight lines to its hits."""
    if not len(hits):
        return np.nan
    rays = np.c_[hits[:, :2] - track[:2], np.full(len(hits), -424.5)]
    cos = rays @ track[2:] / np.linalg.norm(rays, axis=1) / np.linalg.norm(track[2:])
    return np.median(np.arccos(cos))


def analyse(events, folder):
    """Train on events of one track each, save the model, and return the angles and answers."""
    hits, tracks = np.split(events["hits"], np.cumsum(events["hit_counts"])[:-1]), events["tracks"]
    images = torch.tensor(np.float32([picture(each) for each in hits]))[:, None]
    torch.manual_seed(0)
    network = RingNet(width=6)
    with torch.no_grad():
        for _ in range(40):
            network(images[:16])
        embeddings = network.eval()(images).numpy()
    angles = np.float32([angle(*event) for event in zip(hits, tracks, strict=True)])
    momenta = np.linalg.norm(np.float64(tracks[:, 2:]), axis=1)
    table = np.c_[momenta, tracks[:, 4], angles, events["hit_counts"], embeddings]
    labels = [CLASSES.index(code) for code in events["pdg"]]
    half = len(labels) // 2
    data = xgboost.DMatrix(table[:half], labels[:half], feature_names=COLUMNS)
    trees = xgboost.train({"objective": "multi:softprob", "num_class": 4, "nthread": 1}, data, 5)
    trees.save_model(folder / "trees.ubj")
    weights = {f"model.{name}": tensor for name, tensor in network.state_dict().items()}
    torch.save({"epoch": 3, "state_dict": weights}, folder / "last.ckpt")
    return angles, trees.predict(xgboost.DMatrix(table, feature_names=COLUMNS))
