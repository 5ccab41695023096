"""Write a hit filter as a `meg2` bundle, with thresholds from validation samples."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ringserve.batch import Arrays
from ringserve.detectors.meg2 import simulation
from ringserve.detectors.meg2.geometry import Detector
from ringserve.detectors.meg2.samples import take
from ringserve.detectors.meg2.selector import Selector
from ringserve.detectors.meg2.signature import HIT_TIME, MAX_HITS
from ringserve.detectors.meg2.transformer.network import network_cost
from ringserve.detectors.meg2.transformer.pipeline import Meg2Pipeline
from ringserve.detectors.meg2.transformer.stored import NETWORK, BundleSettings, stage_files
from ringserve.detectors.meg2.transformer.thresholds import Thresholds
from ringserve.export.expected import Expectation
from ringserve.export.gpu import GpuOptions, TorchNetwork, write_gpu_bundle
from ringserve.export.writer import Destination, plain, rehearse
from ringserve.runtime import Manifest
from ringserve.runtime.onnx_nodes import read_weights

if TYPE_CHECKING:
    from ringserve.networks.meg2 import Preset

_FLOAT16_SAMPLES = 300
_LONGEST_SAMPLE_US, _LEAST_LIMIT = 1e6, 2048
_KEEP_ALL = Thresholds((1.0,), (0.0,))


@dataclass(frozen=True)
class Draft:
    """A hit filter that lacks only its thresholds."""

    graph: bytes
    torch_network: TorchNetwork | None
    selector: Selector
    """What made the network's inputs in training."""
    validation: Arrays
    """Labelled samples that the network did not learn from."""
    max_hits: int | None = None

    @contextmanager
    def rehearse(self) -> Iterator[Meg2Pipeline]:
        """Its pipeline, with which to measure the thresholds."""
        with rehearse(self._manifest(_KEEP_ALL, {}), self._files, self._reference) as pipeline:
            yield cast(Meg2Pipeline, pipeline)

    def publish(
        self,
        thresholds: Thresholds,
        destination: Destination,
        provenance: dict[str, Any],
        gpu: GpuOptions,
        expectation: Expectation | None = None,
    ) -> Path:
        """Write the next version of a bundle."""
        first = np.arange(len(self.validation["hit_counts"]))[:_FLOAT16_SAMPLES]
        return write_gpu_bundle(
            destination,
            self._manifest(thresholds, provenance),
            self._files,
            self._reference,
            options=gpu,
            torch_networks={NETWORK: self.torch_network},
            labelled=lambda: take(self.validation, first),
            expectation=expectation,
        )

    @property
    def _files(self) -> dict[str, bytes]:
        return {NETWORK: self.graph, **stage_files(self.selector.stage)}

    @cached_property
    def _reference(self) -> Arrays:
        """Simulated, so that only the events of ``--expect`` are ever an experiment's."""
        samples = simulation.simulate(
            2, 0, simulation.Settings(30.0, detector=self.selector.detector)
        )
        typical = np.median(self.validation["hits"][:, HIT_TIME + 1 :], axis=0)
        further = np.tile(typical, (len(samples["hits"]), 1))
        return samples | {"hits": np.hstack([samples["hits"], further])}

    def _manifest(self, thresholds: Thresholds, provenance: dict[str, Any]) -> Manifest:
        selector = self.selector
        parameters = sum(weights.size for weights in read_weights(self.graph).values())
        settings = BundleSettings(
            selector.inputs,
            selector.hit_features,
            selector.tile_features,
            selector.window,
            selector.calibration.tolist(),
            parameters,
            thresholds,
            selector.further_columns,
            selector.conventions,
            self.max_hits or self._affordable_hits(parameters),
        )
        return Manifest("meg2", plain(selector.detector), plain(settings), provenance=provenance)

    def _affordable_hits(self, parameters: int) -> int:
        """As many as take about a second, but well above the validation samples."""
        if len(self.selector.stage.cuts):
            return MAX_HITS
        quick = bisect(range(MAX_HITS), _LONGEST_SAMPLE_US, key=partial(network_cost, parameters))
        return min(max(quick, 2 * int(self.validation["hit_counts"].max()), _LEAST_LIMIT), MAX_HITS)


def write_untrained(
    destination: Destination, preset: Preset = "paper", gpu: GpuOptions | None = None
) -> Path:
    """Write a bundle with random weights and no first stage, to measure speed and memory."""
    from ringserve.detectors.meg2.transformer.export.torch_filter import new_network, torch_filter

    samples = simulation.simulate(2, 1)
    selector = Selector.calibrated(Detector(), samples)
    exported = torch_filter(new_network(selector, preset), selector, samples)
    draft = Draft(*exported, selector, samples, MAX_HITS)
    return draft.publish(_KEEP_ALL, destination, {"weights": "random"}, gpu or GpuOptions())
