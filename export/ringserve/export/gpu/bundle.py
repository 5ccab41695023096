"""`write_bundle`, with the options that only matter on a GPU."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ringserve.batch import Arrays, InternalError, UsageError, setting
from ringserve.export.expected import Expectation
from ringserve.export.gpu import float16
from ringserve.export.writer import Check, Destination, plain, rehearse, write_bundle
from ringserve.runtime import Manifest, Pipeline, Placement
from ringserve.runtime.engines.torch_records import TorchRecord, TorchSettings
from ringserve.runtime.loading import disagreement, open_pipeline, reference

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class GpuOptions:
    """The command-line options of every model whose networks can go to a GPU."""

    float16: bool = setting(False, "Compute in float16, for GPUs; refused if it costs physics")
    safetensors: bool = setting(False, "Add the weights that `serve --engine torch` needs")


@dataclass(frozen=True)
class TorchNetwork:
    """A network of `ringserve.networks` that gives what an ONNX file gives."""

    module: torch.nn.Module
    arguments: Mapping[str, Any]
    """The keyword arguments that rebuild it."""


def write_gpu_bundle(
    destination: Destination,
    manifest: Manifest,
    files: Mapping[str, bytes],
    events: Arrays,
    check: Check | None = None,
    *,
    options: GpuOptions,
    torch_networks: Mapping[str, TorchNetwork | None],
    labelled: Callable[[], Arrays],
    expectation: Expectation | None = None,
) -> Path:
    """Write the next version of a model, as `write_bundle` does.

    Parameters
    ----------
    check, expectation
        They are given the float32 pipeline.
    torch_networks
        Every ONNX file that may go to a GPU, with None for a network that is not one of ours.
    labelled
        Makes the events on which float16 is judged.
    """
    if manifest.precision != "float32" and (options.float16 or options.safetensors):
        raise UsageError(
            f"--float16 and --safetensors cannot be combined with {manifest.precision}"
        )
    settings, weights = _torch_weights(torch_networks, options) if options.safetensors else ({}, {})
    if options.float16:
        with rehearse(manifest, files, events, check, expectation) as exact:
            events, expectation = reference(exact)[0], None
            manifest, check = _accepted(exact, files, list(torch_networks), labelled())
        files = {**files, **{file: float16.convert(files[file]) for file in torch_networks}}

    def check_engines(pipeline: Pipeline) -> None:
        if check:
            check(pipeline)
        if weights:
            open_pipeline(pipeline.bundle, Placement(engine="torch"))

    manifest = replace(manifest, settings=manifest.settings | settings)
    return write_bundle(
        destination, manifest, {**files, **weights}, events, check_engines, expectation
    )


def _torch_weights(
    torch_networks: Mapping[str, TorchNetwork | None], options: GpuOptions
) -> tuple[dict[str, Any], dict[str, bytes]]:
    records, weights = {}, {}
    for file, source in torch_networks.items():
        if source is None:
            raise UsageError(
                f"--safetensors: the torch engine rebuilds only ringserve's own networks, and "
                f"{file} is not one; leave the option out and serve it with ONNX Runtime"
            )
        kind, name = type(source.module), str(Path(file).with_suffix(".safetensors"))
        network = f"{kind.__module__.rpartition('.')[2]}.{kind.__name__}"
        records[file] = TorchRecord(network, dict(source.arguments), name)
        state = {
            key: (x.half() if options.float16 and x.is_floating_point() else x).cpu().contiguous()
            for key, x in source.module.state_dict().items()
        }
        weights[name] = import_module("safetensors.torch").save(state)
    return plain(TorchSettings(records)), weights


def _accepted(
    exact: Pipeline, files: Mapping[str, bytes], networks: list[str], sample: Arrays
) -> tuple[Manifest, Check]:
    """The float16 bundle's manifest and check, if rounding to float16 keeps the physics figures."""
    half = replace(exact.bundle.manifest, precision="float16", tolerance=float16.TOLERANCE)
    rounded = {**files, **{file: float16.imitate(files[file]) for file in networks}}
    before, (events, expected) = float16.figures(exact, sample), reference(exact)
    try:
        with rehearse(half, rounded, events) as imitation:
            after = float16.figures(imitation, sample)
    except InternalError as error:
        raise UsageError("--float16 is refused: the network's numbers overflow it") from error
    float16.require_kept(before, after)

    def check_converted(pipeline: Pipeline) -> None:
        found = reference(pipeline)[1]
        if fault := disagreement(found, expected, float16.TOLERANCE, pipeline.may_differ):
            raise UsageError(f"--float16 is refused: it changes the reference {fault}")

    judged = {"float16_figures": {"float32": before, "float16": after}}
    return replace(half, provenance=half.provenance | judged), check_converted
