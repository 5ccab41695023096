"""Write a torch encoder and XGBoost classifiers as a `pfrich` bundle."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xgboost

from ringserve.batch import UsageError
from ringserve.detectors.pfrich.features import EMBEDDING, GOOD
from ringserve.detectors.pfrich.geometry import SPECIES, Detector
from ringserve.detectors.pfrich.hits import ImageRecipe
from ringserve.detectors.pfrich.hybrid.encoder import INPUT, TOLERANCE, probe_images
from ringserve.detectors.pfrich.hybrid.pipeline import (
    ENCODER,
    TREES,
    BundleSettings,
    PfrichPipeline,
    pair_file,
)
from ringserve.detectors.pfrich.likelihood.export import reference_events
from ringserve.detectors.pfrich.simulation import covering, simulate
from ringserve.export.gpu import GpuOptions, TorchNetwork, write_gpu_bundle
from ringserve.export.torch_graph import check_parity, to_onnx
from ringserve.export.writer import Destination, plain
from ringserve.export.xgboost_graph import best_rounds, booster_probabilities, trees_to_onnx
from ringserve.networks.pfrich import Encoder
from ringserve.runtime import Manifest, Pipeline
from ringserve.runtime.forest import predict

FLOAT16_EVENTS = 10_000


@dataclass(frozen=True)
class Model:
    """A trained hybrid, and what its inputs and classes stand for."""

    encoder: torch.nn.Module
    """From images [N, 1, size, size] to embeddings [N, width]."""
    trees: xgboost.Booster
    features: tuple[str, ...]
    """The trees' columns, from `ringserve.detectors.pfrich.features.feature_names`."""
    species: tuple[str, ...] = SPECIES
    """The trees' classes."""
    detector: Detector = field(default_factory=Detector)
    image: ImageRecipe = field(default_factory=ImageRecipe)
    share_below_threshold: bool = False
    pairs: Mapping[tuple[str, str], xgboost.Booster] = field(default_factory=dict)
    """Dedicated classifiers on the same features, each with its second species as class 1."""


def encoder_to_onnx(encoder: torch.nn.Module, size: int) -> bytes:
    """Export an encoder, and compare it with torch on empty, sparse and busy images."""
    probes = probe_images(size)
    images = probes.dense(np.arange(len(probes.starts) - 1), size)
    graph = to_onnx(encoder, {INPUT: images[:2]}, ["embedding"], {INPUT: {0: "tracks"}})
    check_parity(encoder, graph, [{INPUT: images}, {INPUT: images[:1]}])
    return graph


def write_model(
    model: Model,
    destination: Destination,
    provenance: dict[str, Any] | None = None,
    encoder_graph: bytes | None = None,
    gpu: GpuOptions | None = None,
) -> Path:
    """Write the next version of a bundle, once it has given the answers of torch and XGBoost."""
    classes = booster_probabilities(model.trees, np.zeros((1, len(model.features)), np.float32))
    if classes.shape[1] != len(model.species):
        raise UsageError(
            f"the XGBoost model has {classes.shape[1]} classes, and --species names "
            f"{len(model.species)}: {' '.join(model.species)}"
        )
    files = {
        ENCODER: encoder_graph or encoder_to_onnx(model.encoder, model.image.image_size),
        TREES: trees_to_onnx(model.trees),
        **{pair_file(*pair): trees_to_onnx(trees) for pair, trees in model.pairs.items()},
    }
    settings = BundleSettings(
        model.image,
        model.features,
        model.species,
        model.share_below_threshold,
        tuple(model.pairs),
        feature_importance(model.trees, model.features),
    )
    versions = {"torch": str(torch.__version__), "xgboost": xgboost.__version__}
    manifest = Manifest(
        "pfrich", plain(model.detector), plain(settings), provenance=versions | (provenance or {})
    )
    events = reference_events(model.detector)

    def check(pipeline: Pipeline) -> None:
        assert isinstance(pipeline, PfrichPipeline)
        # Stage by stage, since a last-digit change in an embedding may rightly change a leaf.
        status, table, images = pipeline.features(**events)
        good = np.flatnonzero(status == GOOD)
        with torch.no_grad():
            dense = torch.from_numpy(images.dense(good, model.image.image_size))
            embeddings = model.encoder(dense).numpy()
        if not np.allclose(table[good, EMBEDDING:], embeddings, TOLERANCE, TOLERANCE):
            raise UsageError("the served encoder and torch give different embeddings")
        expected = booster_probabilities(model.trees, table[:, pipeline.columns])
        if not np.allclose(predict(*pipeline.forest, table), expected, 0, TOLERANCE):
            raise UsageError("the served trees and XGBoost give different probabilities")

    encoder = model.encoder
    return write_gpu_bundle(
        destination,
        manifest,
        files,
        events,
        check,
        options=gpu or GpuOptions(),
        torch_networks={
            ENCODER: TorchNetwork(encoder, encoder.arguments) if type(encoder) is Encoder else None
        },
        labelled=lambda: simulate(FLOAT16_EVENTS, 0, covering(model.detector)),
    )


def feature_importance(trees: xgboost.Booster, features: Sequence[str]) -> dict[str, float]:
    """Each feature's share of the total gain, largest first."""
    scores = best_rounds(trees).get_score(importance_type="total_gain")
    keys = trees.feature_names or [f"f{column}" for column in range(len(features))]
    gains = np.array([scores.get(key, 0.0) for key in keys])
    shares = gains / (gains.sum() or 1)
    return {features[i]: round(float(shares[i]), 6) for i in np.argsort(-shares, kind="stable")}
