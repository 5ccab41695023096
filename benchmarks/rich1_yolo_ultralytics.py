"""Models built by the real Ultralytics package, served, against Ultralytics' own predictions.

python benchmarks/rich1_yolo_ultralytics.py

Ultralytics is AGPL and no dependency of ringserve: install it yourself, in a scratch environment.
"""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from ringserve.batch import Floats
from ringserve.bench.table import table
from ringserve.cli.main import main as ringserve
from ringserve.client import Client
from ringserve.detectors.rich1.geometry import PDG_CODES, Detector
from ringserve.detectors.rich1.simulation import simulate
from ringserve.detectors.rich1.yolo.images import Imager
from ringserve.detectors.rich1.yolo.recipe import Recipe
from ringserve.runtime import Bundle
from ringserve.server.launch import ServerProcess

os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")

CASES: dict[str, tuple[str, dict[str, Any] | None]] = {
    "11n.pt": ("yolo11n", None),
    "11s.pt": ("yolo11s", None),
    "11m.pt": ("yolo11m", None),
    "v8n.pt": ("yolov8n", None),
    "11s-batch-1.onnx": ("yolo11s", {}),
    "11n-dynamic.onnx": ("yolo11n", {"dynamic": True}),
    "v8n-batch-4.onnx": ("yolov8n", {"batch": 4}),
}
NAMES = sorted(map(str, PDG_CODES))


def build(architecture: str, images: torch.Tensor, path: Path) -> Any:
    """Save an untrained classifier whose batch norms have seen ``images``, and load it again."""
    from ultralytics import YOLO
    from ultralytics.nn.tasks import ClassificationModel

    torch.manual_seed(0)
    model = YOLO(f"{architecture}-cls.yaml")
    model.model = ClassificationModel(f"{architecture}-cls.yaml", nc=len(NAMES), verbose=False)
    model.model.names, model.model.task = dict(enumerate(NAMES)), "classify"
    for layer in model.model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.normal_(layer.bias, std=0.2)
    with torch.no_grad():
        model.model.train()(images)
    model.save(path)
    return YOLO(path)


def predictions(model: Any, images: torch.Tensor) -> Floats:
    """Ultralytics' probabilities, in ringserve's order of species."""
    found = np.array([each.probs.data.numpy() for each in model.predict(images, imgsz=64)])
    return found[:, [NAMES.index(str(code)) for code in PDG_CODES]]


def main() -> None:
    event = simulate(1, seed=0)
    hits, tracks = event["hits"], event["tracks"][event["tracks"][:, 2] > 2]
    imager, spans = Imager(Detector(), Recipe(64)), np.tile([0, len(hits)], (len(tracks), 1))
    grey = imager.draw(imager.blank(len(tracks)), hits, spans, tracks)
    images = torch.tensor(grey).repeat(1, 3, 1, 1)
    with TemporaryDirectory() as scratch:
        folder, expected = Path(scratch), {}
        for name, (architecture, export) in CASES.items():
            model = build(architecture, images, (folder / name).with_suffix(".pt"))
            if export is not None:
                model.export(format="onnx", imgsz=64, simplify=False, **export)
            expected[name] = predictions(model, images)
            bins = folder / "bins.toml"
            bins.write_text(f'[image]\nsize = 64\n[[bin]]\nlow = 2\nhigh = 100\nmodel = "{name}"')
            output = ["--output", str(folder / "models"), "--name", name]
            ringserve(["export", "rich1_yolo", "--bins", str(bins), "--no-expect", *output])

        rows: list[tuple[object, ...]] = [("file", "dispatch", "spread", "largest difference")]
        with (
            ServerProcess("--models", folder / "models") as server,
            Client(server.address) as client,
        ):
            for name, theirs in expected.items():
                ours = client.identify(name, hits=hits, tracks=tracks).probabilities
                fused = Bundle.open(folder / "models" / name / "1").manifest.settings["fused"]
                spread, difference = theirs.std(axis=0).max(), np.abs(ours - theirs).max()
                rows.append(
                    (name, "fused" if fused else "plain", f"{spread:.2f}", f"{difference:.1e}")
                )
        print(table(rows, (0, 1)))


if __name__ == "__main__":
    main()
