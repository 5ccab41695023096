"""From a name or a path to a pipeline that has proved itself on its reference events."""

import io
import os
from pathlib import Path

import numpy as np

from ringserve.batch import Arrays, BundleError, NotFoundError, RingserveError, UsageError
from ringserve.runtime.bundle import MANIFEST, REFERENCE, Bundle, catalogue, is_plain, versions
from ringserve.runtime.engines import Device, Library, Offload, Placement
from ringserve.runtime.pipeline import Pipeline
from ringserve.runtime.registry import pipeline_class, shipped_models


def load(
    model: str | os.PathLike[str],
    *,
    device: Device = "cpu",
    threads: int = 1,
    engine: Library = "onnxruntime",
    offload: Offload = "costly",
) -> Pipeline:
    """Load a model to run in this process.

    Parameters
    ----------
    model
        A shipped model's name, or a folder: a bundle, a model's folder (its newest version), or a
        models folder that holds one model. A Triton repository's folders work alike.
    device
        ``"cpu"`` or ``"cuda"``.
    threads
        Threads that ONNX Runtime may use within one call.
    engine
        ``"onnxruntime"``, or ``"torch"`` for a bundle that was written with ``--safetensors``.
    offload
        With ``"costly"``, a model that is quicker on the CPU stays there; ``.device`` says where
        it went. ``"all"`` takes the GPU's path wherever there is one, on the CPU too.

    Raises
    ------
    NotFoundError
        If there is no such model.
    BundleError
        If the bundle is corrupt, or does not reproduce its reference outputs.
    UsageError
        If CUDA was asked for and does not work.
    """
    return open_pipeline(Bundle.open(locate(model)), Placement(device, threads, engine, offload))


def locate(model: str | os.PathLike[str]) -> Path:
    """The folder of the bundle that ``model`` names."""
    shipped = shipped_models()
    path = Path(model)
    if isinstance(model, str) and model in shipped:
        if (path / MANIFEST).exists() or versions(path) or (path.is_dir() and catalogue(path)):
            raise UsageError(
                f"{model} is both a shipped model and a folder here; write ./{model} for yours, "
                f"or {shipped[model]} for the shipped one"
            )
        path = shipped[model]
    if (path / MANIFEST).exists() or is_plain(path.absolute()):
        return path
    if found := versions(path):
        return path / str(found[-1])
    if not path.is_dir():
        raise NotFoundError(
            f"{os.fspath(model)!r} is neither a folder nor a shipped model ({', '.join(shipped)})"
        )
    inside = catalogue(path)
    if len(inside) == 1:
        return locate(path / next(iter(inside)))
    if inside:
        raise NotFoundError(f"{path} holds several models; name one of {', '.join(inside)} in it")
    raise BundleError(f"{path} has no {MANIFEST}; `ringserve train` and `export` write bundles")


def open_pipeline(bundle: Bundle, placement: Placement) -> Pipeline:
    """Build the bundle's pipeline and replay its reference events, which also warms it up."""
    try:
        pipeline = pipeline_class(bundle.manifest.pipeline)(bundle, placement)
        if bundle.plain:
            return pipeline
        inputs, expected = reference(pipeline)
        found = pipeline.run(**inputs)
        fault = disagreement(found, expected, bundle.manifest.tolerance, pipeline.may_differ)
    except (RingserveError, ImportError):
        raise
    except Exception as error:
        raise BundleError(f"{bundle.path} does not run: {error}") from error
    if fault:
        remedy = "export it again" if pipeline.device == "cpu" else "see if it does on the CPU"
        raise BundleError(
            f"{bundle.path} does not reproduce its reference {fault} on {pipeline.device}; {remedy}"
        )
    return pipeline


def reference(pipeline: Pipeline) -> tuple[Arrays, Arrays]:
    """The inputs stored in the pipeline's bundle, and the outputs that export got for them."""
    inputs = pipeline.sample() or {}
    if pipeline.bundle.plain:
        return inputs, {}
    with np.load(io.BytesIO(pipeline.bundle.read(REFERENCE))) as stored:
        return inputs, {out.name: stored[out.name] for out in pipeline.signature.outputs}


def disagreement(
    found: Arrays, expected: Arrays, tolerance: float, may_differ: float = 0.0
) -> str | None:
    """How two answers to the same events differ, if in more than that share of their rows."""
    for name, values in expected.items():
        errors = np.abs(found[name] - values).max(axis=tuple(range(1, values.ndim)))
        wrong = np.count_nonzero(~(errors <= tolerance))
        if wrong > may_differ * len(values):
            return f"{name}: {wrong} of {len(values)} rows differ, by up to {errors.max():.2g}"
    return None
