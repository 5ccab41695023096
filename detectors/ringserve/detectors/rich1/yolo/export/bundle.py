"""Write every bin's network into one bundle, fused or plain."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ringserve.batch import UNLIMITED, Arrays, UsageError
from ringserve.detectors.rich1 import simulation
from ringserve.detectors.rich1.constants import Corrections
from ringserve.detectors.rich1.yolo.bins import Bin
from ringserve.detectors.rich1.yolo.contents import (
    FUSED_FILE,
    Contents,
    bin_file,
    fused_layers,
    read_stacks,
)
from ringserve.detectors.rich1.yolo.export import int8
from ringserve.detectors.rich1.yolo.export.events import (
    images_in,
    labelled_events,
    reference_events,
)
from ringserve.detectors.rich1.yolo.export.graphs import fused_graph, plain_graph
from ringserve.detectors.rich1.yolo.export.packaging import Packaging
from ringserve.detectors.rich1.yolo.export.weights import Weights, stack, stacked_network, unstack
from ringserve.detectors.rich1.yolo.images import Imager
from ringserve.detectors.rich1.yolo.pipeline import YoloPipeline
from ringserve.detectors.rich1.yolo.recipe import Recipe
from ringserve.export.expected import Expectation
from ringserve.export.gpu import TorchNetwork, write_gpu_bundle
from ringserve.export.writer import Destination, plain, rehearse
from ringserve.networks.yolo_layers import Size
from ringserve.runtime import Bundle, Manifest, Pipeline, Trace
from ringserve.runtime.engines.ort import CpuEngine
from ringserve.runtime.loading import reference

PARITY = 1e-4

# One protobuf message holds at most 2 GiB.
_MOST_FUSED_WEIGHTS = 500_000_000
_PRODUCTS_A_MICROSECOND = 55_000
# The networks' tails are honest as they are, so this does little but keep them from 0.
_TAIL_POWER = 16

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Opaque:
    """A network of any architecture: ``images`` [rings, 1, size, size] to ``probabilities``."""

    graph: bytes
    fixed_batch: int
    """The only number of rings that it takes, or 0 for any."""
    ring_cost: float


Network = Weights | Opaque


def write_model(
    networks: Sequence[Network],
    bins: Sequence[Bin],
    recipe: Recipe,
    destination: Destination,
    packaging: Packaging | None = None,
    source: simulation.Settings | None = None,
    provenance: Mapping[str, Any] | None = None,
    *,
    corrections: Corrections | None = None,
    expectation: Expectation | None = None,
    measure: Callable[[Pipeline], Mapping[str, Any]] | None = None,
) -> Path:
    """Write the next version of a ``rich1_yolo`` model, and return its folder.

    Parameters
    ----------
    networks
        One for each of ``bins``, with an output for each of that bin's classes.
    source
        The detector, and how to simulate the events that the bundle is checked on.
    measure
        Given the float32 pipeline, it returns more provenance, or raises to refuse the bundle.
    """
    packaging, source = packaging or Packaging(), source or simulation.Settings()
    networks = [each.grey() if isinstance(each, Weights) else each for each in networks]
    cost = max(_ring_cost(each, recipe) for each in networks)
    contents = Contents(recipe, tuple(bins), cost, _size_to_fuse(networks, packaging))
    torch_networks: dict[str, TorchNetwork | None] = {}
    if contents.fused:
        pairs = zip(networks, bins, strict=True)
        stacks = stack([n.by_species(b) for n, b in pairs if isinstance(n, Weights)], recipe.size)
        graph = fused_graph(fused_layers(contents.fused), stacks, recipe.size)
        files = {FUSED_FILE: graph.SerializeToString()}
        if packaging.gpu.safetensors:
            torch_networks[FUSED_FILE] = stacked_network(contents.fused, stacks, recipe.size)
        del graph, stacks
    else:
        fixed = tuple(each.fixed_batch if isinstance(each, Opaque) else 0 for each in networks)
        contents = replace(contents, fixed_batches=fixed)
        files = {bin_file(index): _graph(each, recipe) for index, each in enumerate(networks)}
        for file, network in zip(files, networks, strict=True):
            if packaging.gpu.safetensors and isinstance(network, Weights):
                torch_networks[file] = network.torch_network()

    manifest = Manifest("rich1_yolo", plain(source.detector), plain(contents))
    manifest = replace(manifest, provenance=dict(provenance or {}))
    if corrections:
        manifest.settings["calibration"] = plain(corrections)
    events = reference_events(bins, source)
    if measure or expectation or packaging.int8:
        with rehearse(manifest, files, events, expectation=expectation) as exact:
            manifest, joined = exact.bundle.manifest, reference(exact)[0]
            if measure:
                manifest = replace(manifest, provenance=manifest.provenance | dict(measure(exact)))
            if packaging.int8:
                sample = labelled_events(packaging.check_events, source)
                manifest, files = _quantised(exact, manifest, files, sample, source)
    else:
        joined = events

    def check(pipeline: Pipeline) -> None:
        if contents.fused:
            _check_fused(pipeline, networks, events)

    return write_gpu_bundle(
        destination,
        manifest,
        files,
        joined,
        check,
        options=packaging.gpu,
        torch_networks={file: torch_networks.get(file) for file in files},
        labelled=lambda: labelled_events(packaging.check_events, source),
    )


def self_calibrating(corrections: Corrections) -> Corrections:
    """``corrections`` with all that a model from ``train`` has."""
    return replace(corrections, self_calibration=True, flag_mismatch=True, tail_power=_TAIL_POWER)


def networks_of(bundle: Bundle) -> list[Weights]:
    """Each bin's network in a fused float32 bundle, with an output for each species."""
    contents = bundle.settings(Contents)
    size, bins, side = contents.fused, len(contents.bins), contents.image.size
    if size is None:
        raise UsageError(f"{bundle.path} is not fused; each bin has an ONNX file of its own there")
    stacks = read_stacks(bundle.read(FUSED_FILE), size, bins, side)
    return [unstack(size, stacks, index, side) for index in range(bins)]


def _graph(network: Network, recipe: Recipe) -> bytes:
    if isinstance(network, Opaque):
        return network.graph
    return bytes(plain_graph(network, recipe.size).SerializeToString())


def _ring_cost(network: Network, recipe: Recipe) -> float:
    if isinstance(network, Opaque):
        return network.ring_cost
    products = sum(x.window(recipe.size).sources.size * x.fan_in * x.width for x in network.layers)
    return round(8 + products / _PRODUCTS_A_MICROSECOND, 1)


def _size_to_fuse(networks: Sequence[Network], packaging: Packaging) -> Size | None:
    if packaging.dispatch == "plain" or packaging.int8:
        return None
    ours = [each for each in networks if isinstance(each, Weights)]
    sizes = sorted({each.size for each in ours})
    if len(ours) < len(networks):
        reason = f"{len(networks) - len(ours)} of the networks are not YOLO11 narrow, n, s or m"
    elif len(sizes) > 1:
        reason = f"the networks differ in size: {', '.join(sizes)}"
    elif sum(weight.size for each in ours for weight, _ in each.arrays) > _MOST_FUSED_WEIGHTS:
        reason = "their weights do not fit the 2 GiB of one ONNX file"
    else:
        return sizes[0]
    if packaging.dispatch == "fused":
        raise UsageError(f"the bins cannot be fused, as {reason}; use --dispatch plain")
    log.warning("each bin gets a graph of its own, as %s", reason)
    return None


def _check_fused(pipeline: Pipeline, networks: Sequence[Network], events: Arrays) -> None:
    """Compare the fused bundle with each bin's own graph."""
    assert isinstance(pipeline, YoloPipeline)
    batch = pipeline.admit({name: events[name] for name in pipeline.signature.arrays}, UNLIMITED)
    *_, rings = pipeline.route(batch)
    fused = pipeline.classify(rings, Trace())
    images, contents = rings.images(pipeline.imager, slice(None)), pipeline.contents
    for index in np.unique(rings.bins):
        momentum_bin, inside = contents.bins[index], rings.bins == index
        (own,) = CpuEngine(_graph(networks[index], contents.image)).run({"images": images[inside]})
        difference = np.abs(own @ momentum_bin.shares() - fused[inside]).max()
        if not difference <= PARITY:
            raise UsageError(
                f"fused, the network of {momentum_bin.label} GeV changes by {difference:.2g}; "
                "use --dispatch plain"
            )


def _quantised(
    exact: Pipeline,
    manifest: Manifest,
    files: dict[str, bytes],
    sample: Arrays,
    source: simulation.Settings,
) -> tuple[Manifest, dict[str, bytes]]:
    """The manifest and files in int8, if that keeps the efficiency of ``exact`` on ``sample``."""
    contents = exact.bundle.settings(Contents)
    imager = Imager(source.detector, contents.image)
    small = {
        file: int8.quantise(graph, images_in(each, int8.CALIBRATION_IMAGES, imager, source), fixed)
        for (file, graph), each, fixed in zip(
            files.items(), contents.bins, contents.fixed_batches, strict=True
        )
    }
    with rehearse(manifest, small, reference(exact)[0]) as rounded:
        before, after = (int8.kaon_efficiency(each, sample) for each in (exact, rounded))
    int8.require_kept(before, after)
    log.warning("int8 takes the kaon efficiency from %.2f%% to %.2f%%", 100 * before, 100 * after)
    figures = {"kaon_efficiency": {"float32": round(before, 5), "int8": round(after, 5)}}
    provenance = manifest.provenance | figures
    return replace(
        manifest, precision="int8", tolerance=int8.TOLERANCE, provenance=provenance
    ), small
