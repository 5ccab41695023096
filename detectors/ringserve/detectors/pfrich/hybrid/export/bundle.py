"""Write an encoder and XGBoost classifiers as a `pfrich` bundle."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xgboost

from ringserve.batch import Arrays, Floats, UsageError, validate
from ringserve.detectors.pfrich.features import EMBEDDING, GOOD
from ringserve.detectors.pfrich.geometry import SPECIES, Detector
from ringserve.detectors.pfrich.hybrid.encoder import INPUT, TOLERANCE, Encoder
from ringserve.detectors.pfrich.hybrid.export import splits
from ringserve.detectors.pfrich.hybrid.pipeline import (
    ENCODER,
    TREES,
    BundleSettings,
    PfrichPipeline,
    pair_file,
)
from ringserve.detectors.pfrich.images import ImageRecipe
from ringserve.detectors.pfrich.pipeline import CommonSettings
from ringserve.detectors.pfrich.reconstruction import reconstruct
from ringserve.detectors.pfrich.reference import reference_events
from ringserve.detectors.pfrich.safeguards import OFF, Safeguards
from ringserve.detectors.pfrich.sensor_map import UNIFORM
from ringserve.detectors.pfrich.signature import SIGNATURE
from ringserve.detectors.pfrich.simulation import covering, simulate
from ringserve.export.expected import Expectation
from ringserve.export.gpu import GpuOptions, TorchNetwork, write_gpu_bundle
from ringserve.export.writer import Destination, plain
from ringserve.export.xgboost_graph import best_rounds, booster_probabilities, trees_to_onnx
from ringserve.runtime import Manifest, Pipeline
from ringserve.runtime.engines.ort import CpuEngine
from ringserve.runtime.forest import predict

if TYPE_CHECKING:
    import torch

FLOAT16_EVENTS = 10_000


@dataclass(frozen=True)
class Hybrid:
    """A trained hybrid, and what its inputs and classes stand for."""

    encoder: "torch.nn.Module | None"
    """From images [N, 1, size, size] to embeddings [N, width]; None if it exists only as ONNX."""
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
    track_columns: tuple[str, ...] = ()
    safeguards: Safeguards = OFF


class _Source(NamedTuple):
    """The encoder as its author has it."""

    graph: bytes
    embed: Callable[[Floats], Floats]
    network: TorchNetwork | None
    versions: dict[str, str]


def write_model(
    model: Hybrid,
    destination: Destination,
    provenance: dict[str, Any] | None = None,
    encoder_graph: bytes | None = None,
    gpu: GpuOptions | None = None,
    *,
    expectation: Expectation | None = None,
    labelled: Callable[[], Arrays] | None = None,
) -> Path:
    """Write the next version of a bundle, once it has given the answers of its CNN and XGBoost.

    ``labelled`` makes the events on which float16 is judged, which by default are simulated.
    """
    classes = booster_probabilities(model.trees, np.zeros((1, len(model.features)), np.float32))
    if classes.shape[1] != len(model.species):
        raise UsageError(
            f"the XGBoost model has {classes.shape[1]} classes, and --species names "
            f"{len(model.species)}: {' '.join(model.species)}"
        )
    source, events = _source(model, encoder_graph), reference_events(model.detector)
    if expectation:
        errors = _rounding_errors(model, source, events)
        model = replace(model, trees=splits.lowered(model.trees, model.features, errors))
    files = {
        ENCODER: source.graph,
        TREES: trees_to_onnx(model.trees),
        **{pair_file(*pair): trees_to_onnx(trees) for pair, trees in model.pairs.items()},
    }
    settings = BundleSettings(
        safeguards=model.safeguards,
        image=model.image,
        features=model.features,
        species=model.species,
        share_below_threshold=model.share_below_threshold,
        track_columns=model.track_columns,
        pairs=tuple(model.pairs),
        feature_importance=feature_importance(model.trees, model.features),
    )
    versions = source.versions | {"xgboost": xgboost.__version__}
    manifest = Manifest(
        "pfrich", plain(model.detector), plain(settings), provenance=versions | (provenance or {})
    )
    missing = (0, 0), (0, len(model.track_columns))
    events["tracks"] = np.pad(events["tracks"], missing, constant_values=np.nan)

    def check(pipeline: Pipeline) -> None:
        assert isinstance(pipeline, PfrichPipeline)
        # Stage by stage, since a last-digit change in an embedding may rightly change a leaf.
        status, table, images = pipeline.features(fit_start_time=False, **events)
        good = np.flatnonzero(status == GOOD)
        embeddings = source.embed(images.dense(good, model.image.image_size))
        served = table[good, EMBEDDING : EMBEDDING + embeddings.shape[1]]
        if not np.allclose(served, embeddings, TOLERANCE, TOLERANCE):
            raise UsageError("the served encoder and the original give different embeddings")
        expected = booster_probabilities(model.trees, table[:, pipeline.columns])
        if not np.allclose(predict(*pipeline.forest, table), expected, 0, TOLERANCE):
            raise UsageError("the served trees and XGBoost give different probabilities")

    return write_gpu_bundle(
        destination,
        manifest,
        files,
        events,
        check,
        options=gpu or GpuOptions(),
        torch_networks={ENCODER: source.network},
        labelled=labelled or partial(simulate, FLOAT16_EVENTS, 0, covering(model.detector)),
        expectation=expectation,
    )


def _source(model: Hybrid, graph: bytes | None) -> _Source:
    if model.encoder is None:
        assert graph is not None
        engine = CpuEngine(graph)

        def embed(images: Floats) -> Floats:
            # One at a time, as the server runs it: the graph may have a fixed first axis.
            return np.concatenate([engine.run({INPUT: image[None]})[0] for image in images])

        return _Source(graph, embed, None, {})
    from ringserve.detectors.pfrich.hybrid.export import torch_encoder

    return _Source(
        graph or torch_encoder.encoder_to_onnx(model.encoder, model.image.image_size),
        partial(torch_encoder.embed, model.encoder),
        torch_encoder.rebuildable(model.encoder),
        {"torch": torch_encoder.VERSION},
    )


def _rounding_errors(model: Hybrid, source: _Source, events: Arrays) -> Floats:
    batch = validate(SIGNATURE, {name: events[name] for name in SIGNATURE.arrays})
    method = CommonSettings(image=model.image).method(model.detector)
    served = Encoder(source.graph, CpuEngine(source.graph), model.image.image_size)
    images = reconstruct(method, UNIFORM, batch).features.images
    return splits.rounding_errors(served, source.embed, images)


def feature_importance(trees: xgboost.Booster, features: Sequence[str]) -> dict[str, float]:
    """Each feature's share of the total gain, largest first."""
    scores = best_rounds(trees).get_score(importance_type="total_gain")
    keys = trees.feature_names or [f"f{column}" for column in range(len(features))]
    gains = np.array([scores.get(key, 0.0) for key in keys])
    shares = gains / (gains.sum() or 1)
    return {features[i]: round(float(shares[i]), 6) for i in np.argsort(-shares, kind="stable")}
