"""Write a torch hit filter as a `meg2` bundle, with thresholds from validation samples."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ringserve.analysis.merit import rejection_at_efficiency, signal_score
from ringserve.batch import Arrays, Floats, UsageError, concatenate
from ringserve.detectors.meg2 import simulation
from ringserve.detectors.meg2.geometry import Detector
from ringserve.detectors.meg2.padding import Padder
from ringserve.detectors.meg2.samples import in_parts, take
from ringserve.detectors.meg2.selector import Selector
from ringserve.detectors.meg2.signature import CLASSES, EFFICIENCY
from ringserve.detectors.meg2.transformer.answers import probabilities_of
from ringserve.detectors.meg2.transformer.export.graph import network_to_onnx
from ringserve.detectors.meg2.transformer.network import Network
from ringserve.detectors.meg2.transformer.stored import NETWORK, BundleSettings, stage_files
from ringserve.detectors.meg2.transformer.thresholds import Thresholds
from ringserve.export.gpu import GpuOptions, TorchNetwork, write_gpu_bundle
from ringserve.export.writer import Destination, plain
from ringserve.networks.meg2 import SIZES, HitFilter, Preset, Size
from ringserve.runtime import Manifest, Pipeline
from ringserve.runtime.engines.ort import CpuEngine

_FLOAT16_SAMPLES = 300


def new_network(selector: Selector, size: Size) -> HitFilter:
    """An untrained Transformer for the features of ``selector``."""
    features = len(selector.hit_features), len(selector.tile_features)
    return HitFilter(*features, len(CLASSES), **asdict(size))


def write_model(
    network: torch.nn.Module,
    selector: Selector,
    validation: Arrays,
    destination: Destination,
    provenance: dict[str, Any] | None = None,
    gpu: GpuOptions | None = None,
) -> Path:
    """Write the next version of a bundle, once it has given torch's answers.

    Parameters
    ----------
    network
        From ``hits``, ``hit_weights``, ``tiles`` and ``tile_weights`` to each hit's logits.
    selector
        What made the network's inputs in training.
    validation
        Labelled samples that the network did not learn from. They set the thresholds.
    """
    # Simulated, so that no bundle carries an experiment's events.
    reference = simulation.simulate(2, 0, simulation.Settings(30.0, detector=selector.detector))
    graph = network_to_onnx(network, selector, reference)
    parameters = sum(values.numel() for values in network.parameters())
    served = Network(CpuEngine(graph, torch.get_num_threads()), parameters)
    scored = concatenate([_scored(served, selector, part) for part in in_parts(validation)])
    score, is_signal = scored["score"], validation["label"] > 0
    settings = BundleSettings(
        selector.inputs,
        selector.hit_features,
        selector.tile_features,
        selector.window,
        selector.calibration.tolist(),
        parameters,
        Thresholds.measure(score[is_signal], scored["sample_hits"][is_signal]),
    )
    rejection = rejection_at_efficiency(score, is_signal, EFFICIENCY.default)
    figures = {"samples": len(validation["hit_counts"]), "rejection": round(rejection, 4)}
    provenance = {"torch": str(torch.__version__), "validation": figures} | (provenance or {})

    def check(pipeline: Pipeline) -> None:
        found = pipeline.run(**{name: reference[name] for name in pipeline.signature.arrays})
        if not np.allclose(
            found["probabilities"], _in_torch(network, selector, reference), 0, 1e-4
        ):
            raise UsageError("the served model and torch give different probabilities")

    return write_gpu_bundle(
        destination,
        Manifest("meg2", plain(selector.detector), plain(settings), provenance=provenance),
        {NETWORK: graph, **stage_files(selector.stage)},
        reference,
        check,
        options=gpu or GpuOptions(),
        torch_networks={
            NETWORK: TorchNetwork(network, network.arguments)
            if type(network) is HitFilter
            else None
        },
        labelled=lambda: take(
            validation, np.arange(len(validation["hit_counts"]))[:_FLOAT16_SAMPLES]
        ),
    )


def write_untrained(
    destination: Destination, preset: Preset = "paper", gpu: GpuOptions | None = None
) -> Path:
    """Write a bundle with random weights and no first stage, to measure speed and memory."""
    samples = simulation.simulate(2, 1)
    selector = Selector.calibrated(Detector(), samples)
    torch.manual_seed(0)
    network = new_network(selector, SIZES[preset])
    return write_model(network, selector, samples, destination, {"weights": "random"}, gpu)


def _scored(network: Network, selector: Selector, samples: Arrays) -> Arrays:
    """Each hit's probability of signal, and the size of its sample."""
    chosen = selector.of(samples)
    probabilities = probabilities_of(chosen, network.logits(chosen, samples["cluster_counts"]))
    return {
        "score": signal_score(probabilities),
        "sample_hits": np.repeat(chosen.in_window, samples["hit_counts"]),
    }


def _in_torch(network: torch.nn.Module, selector: Selector, samples: Arrays) -> Floats:
    """The probabilities with torch in the engine's place, one sample at a time."""
    chosen = selector.of(samples)
    padder = Padder(chosen, samples["cluster_counts"])
    with torch.no_grad():
        logits = [
            network(*map(torch.from_numpy, padder.feeds([sample]).values()))[0].numpy()
            for sample in np.flatnonzero(chosen.counts).tolist()
        ]
    return probabilities_of(chosen, np.concatenate(logits))
