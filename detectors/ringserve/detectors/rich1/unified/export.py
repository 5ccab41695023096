"""``ringserve export rich1``: a bundle from a checkpoint of ``ringserve train rich1``."""

import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from ringserve.batch import UsageError, required
from ringserve.detectors.rich1.calibration import Fitter
from ringserve.detectors.rich1.constants import Corrections
from ringserve.detectors.rich1.features import BASIC_FEATURES, FEATURES
from ringserve.detectors.rich1.geometry import Detector
from ringserve.detectors.rich1.likelihood.export import reference_events
from ringserve.detectors.rich1.signature import batch_of
from ringserve.detectors.rich1.unified.pipeline import GRAPH, PASSES, Detail
from ringserve.export.torch_graph import check_parity, to_onnx
from ringserve.export.writer import Destination, plain, write_bundle
from ringserve.networks.rich1 import Scorer
from ringserve.runtime import Manifest


@dataclass(frozen=True)
class Settings:
    """Which checkpoint. It holds the detector's constants too."""

    checkpoint: Path = required("DIR/.checkpoints/NAME/scorer.pt, which `ringserve train` keeps")


@dataclass(frozen=True)
class Description:
    """All that a `Scorer` needs beside its weights."""

    detector: Detector
    detail: Detail
    widths: tuple[int, ...]
    features: tuple[str, ...] = FEATURES
    calibration: Corrections = field(default_factory=Corrections)

    def build(self) -> Scorer:
        """An untrained network that carries this description."""
        return Scorer(len(self.features), self.widths, plain(self))


def export(settings: Settings, destination: Destination) -> Path:
    """Write the bundle."""
    scorer = _load(settings.checkpoint)
    return write_model(scorer, destination, {"checkpoint": settings.checkpoint.name})


def write_model(scorer: Scorer, destination: Destination, provenance: dict[str, Any]) -> Path:
    """Export ``scorer``, check it against torch on real features, and write the bundle."""
    described = msgspec.convert(scorer.description, Description)
    events = reference_events(described.detector)
    batch = batch_of(events)
    fitter, columns = Fitter(described.detector, described.calibration), len(described.features)
    method = fitter.method(PASSES, described.detail.few_tracks, columns)
    features = fitter.describe(method, batch).features
    example = {"features": np.zeros((2, columns), np.float32)}
    graph = to_onnx(scorer, example, ["corrections"], {"features": {0: "rings"}})
    parity = check_parity(scorer, graph, ({"features": features[:rows]} for rows in (0, 1, None)))
    manifest = Manifest(
        "rich1",
        plain(described.detector),
        plain(described.detail)
        | {"features": columns, "calibration": plain(described.calibration)},
        provenance=provenance | {"parity": parity},
    )
    return write_bundle(destination, manifest, {GRAPH: graph}, events)


def _load(path: Path) -> Scorer:
    if not path.is_file():
        raise UsageError(f"{path} is not a file")
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)["network"]
        described = msgspec.convert(state["_extra_state"], Description)
        scorer = described.build()
        scorer.load_state_dict(state)
    except (
        pickle.UnpicklingError,
        msgspec.ValidationError,
        EOFError,
        LookupError,
        OSError,
        RuntimeError,
        TypeError,
    ) as error:
        raise UsageError(f"{path} is not a checkpoint of `ringserve train rich1`") from error
    if described.features not in (BASIC_FEATURES, FEATURES):
        raise UsageError(f"{path} was trained on other features than this ringserve's; train again")
    return scorer
