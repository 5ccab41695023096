"""Bundles at the papers' sizes with random weights, which take as long to run as trained ones."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import xgboost

from ringserve.batch import Floats
from ringserve.bench.gpu.cases import CNN, FUSED, FUSED_FLOAT16, PLAIN, TRANSFORMER
from ringserve.detectors.meg2.transformer.export.bundle import write_untrained
from ringserve.detectors.pfrich.features import EMBEDDING, feature_names
from ringserve.detectors.pfrich.geometry import SPECIES
from ringserve.detectors.pfrich.hybrid.encoder import probe_images
from ringserve.detectors.pfrich.hybrid.export import bundle as pfrich
from ringserve.detectors.rich1 import simulation
from ringserve.detectors.rich1.yolo.bins import UNGROUPED, Bin, Binning, derive_bins
from ringserve.detectors.rich1.yolo.contents import FUSED_FILE
from ringserve.detectors.rich1.yolo.export import bundle as yolo
from ringserve.detectors.rich1.yolo.export.events import images_in, reference_events
from ringserve.detectors.rich1.yolo.export.packaging import Packaging
from ringserve.detectors.rich1.yolo.export.weights import Weights
from ringserve.detectors.rich1.yolo.images import Imager
from ringserve.detectors.rich1.yolo.recipe import Recipe
from ringserve.export.gpu import GpuOptions, float16
from ringserve.export.writer import Destination, write_bundle
from ringserve.networks.pfrich import Encoder
from ringserve.networks.yolo import Yolo
from ringserve.networks.yolo_layers import Size
from ringserve.runtime import Bundle

_BOTH_ENGINES = GpuOptions(safetensors=True)
_RANDOM = {"weights": "random"}
_FEW_BINS = (Bin(2.0, 10.0, UNGROUPED), Bin(10.0, 100.0, UNGROUPED))


def write_all(models: Path, small: bool) -> None:
    """Write every case's bundle into ``models``; with ``small``, at the shipped models' sizes."""
    torch.manual_seed(0)
    _write_yolos(models, small)
    _write_cnn(Destination(models, CNN))
    write_untrained(
        Destination(models, TRANSFORMER), "compact" if small else "paper", _BOTH_ENGINES
    )


def _write_yolos(models: Path, small: bool) -> None:
    source = simulation.Settings()
    bins = _FEW_BINS if small else derive_bins(source.detector, Binning())
    recipe = Recipe(32 if small else 64)
    size: Size = "narrow" if small else "s"
    imager = Imager(source.detector, recipe)
    networks = [_yolo(size, each, images_in(each, 20, imager, source)) for each in bins]

    def write(name: str, packaging: Packaging) -> Path:
        destination = Destination(models, name)
        return yolo.write_model(networks, bins, recipe, destination, packaging, source, _RANDOM)

    write(PLAIN, Packaging("plain", gpu=_BOTH_ENGINES))
    fused = Bundle.open(write(FUSED, Packaging("fused", gpu=_BOTH_ENGINES)))
    # Not through --float16, as random weights have no physics figures for it to keep.
    files = {file: fused.read(file) for file in fused.manifest.files}
    files[FUSED_FILE] = float16.convert(files[FUSED_FILE])
    manifest = replace(fused.manifest, precision="float16", tolerance=float16.TOLERANCE)
    write_bundle(
        Destination(models, FUSED_FLOAT16), manifest, files, reference_events(bins, source)
    )


def _yolo(size: Size, momentum_bin: Bin, images: Floats) -> Weights:
    """A random network whose norms are fitted to ``images``.

    Otherwise its answers would either ignore the image or saturate, and hide a wrong input.
    """
    network = Yolo(size, len(momentum_bin.classes))
    for norm in network.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = 1.0
            # With the usual gain of 1, so deep a random network magnifies rounding errors.
            torch.nn.init.constant_(norm.weight, 0.3)
    torch.nn.init.normal_(network.linear.weight, std=4 / network.linear.in_features**0.5)
    with torch.no_grad():
        network(torch.from_numpy(images))
    return Weights.of(network.eval())


def _write_cnn(destination: Destination) -> None:
    """The paper's CNN, under a few trees that cut its embeddings at random."""
    encoder, rng = Encoder().eval(), np.random.default_rng(0)
    with torch.no_grad():
        typical = encoder(torch.from_numpy(probe_images(64).dense(np.array([4]), 64))).numpy()
    table = rng.normal(typical, 0.1, (500, typical.shape[1]))
    trees = xgboost.train(
        {"objective": "multi:softprob", "num_class": len(SPECIES), "nthread": 1},
        xgboost.DMatrix(table, rng.integers(len(SPECIES), size=len(table))),
        num_boost_round=4,
    )
    model = pfrich.Hybrid(encoder, trees, feature_names(table.shape[1])[EMBEDDING:])
    pfrich.write_model(model, destination, _RANDOM, gpu=_BOTH_ENGINES)
