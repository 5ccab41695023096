"""Write a bundle whole or not at all, and only once it has been shown to run."""

import hashlib
import io
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import numpy as np

from ringserve.batch import UNLIMITED, Arrays, Batch, UsageError, merge
from ringserve.export.expected import Expectation
from ringserve.runtime import Bundle, Manifest, Pipeline, Placement, load
from ringserve.runtime.bundle import MANIFEST, MODEL_NAME, REFERENCE, next_version
from ringserve.runtime.loading import open_pipeline
from ringserve.runtime.registry import pipeline_class
from ringserve.triton.config import config_text

Check = Callable[[Pipeline], None]


@dataclass(frozen=True)
class Destination:
    """A models folder, and the name under which the next version goes into it."""

    models: Path
    name: str

    def __post_init__(self) -> None:
        if not MODEL_NAME.fullmatch(self.name):
            raise UsageError(
                f"{self.name!r} cannot name a model; use up to 64 letters, digits, '_', '-' and '.'"
            )

    @property
    def checkpoints(self) -> Path:
        """Where training keeps its checkpoints. A server does not look there."""
        return self.models / ".checkpoints" / self.name


def plain(value: Any) -> dict[str, Any]:
    """A dataclass as the JSON values of a manifest section. A path keeps only its file name."""

    def encode(other: Any) -> Any:
        return other.name if isinstance(other, Path) else other.tolist()

    values: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(value, enc_hook=encode))
    return values


def write_bundle(
    destination: Destination,
    manifest: Manifest,
    files: Mapping[str, bytes],
    events: Arrays,
    check: Check | None = None,
    expectation: Expectation | None = None,
) -> Path:
    """Write the next version of a model, and return its folder.

    Parameters
    ----------
    destination
        Where it goes. No existing version is touched.
    manifest
        Without ``files``, ``classes`` and ``format``, which are filled in here.
    files
        The contents of each file, by name.
    events
        A few events that between them reach every network and kernel. They are stored with their
        outputs, and replayed at each load as its test and warm-up.
    check
        Given the finished pipeline before anything is published; it raises to refuse the bundle.
    expectation
        For a user's own networks: their answers, which the bundle must give.
    """
    folder = destination.models / destination.name
    staging = folder / f".partial-{uuid.uuid4().hex}"
    staging.mkdir(parents=True)
    try:
        made = {"ringserve": version("ringserve"), "created": datetime.now(UTC).date().isoformat()}
        manifest = replace(manifest, provenance=made | manifest.provenance)
        draft = pipeline_class(manifest.pipeline)(_write(staging, manifest, files), Placement())
        signature = draft.signature
        inputs = {name: rows for name, rows in events.items() if name in signature.arguments}
        if expectation:
            proof = expectation.prove(draft)
            manifest = replace(manifest, provenance=manifest.provenance | {"expect": proof.record})
            if proof.events:
                inputs = _joined(draft, inputs, proof.events)
        reference = io.BytesIO()
        np.savez_compressed(reference, allow_pickle=False, **inputs, **draft.run(**inputs))

        manifest = replace(manifest, classes=signature.classes, format=draft.bundle_format)
        bundle = _write(staging, manifest, {**files, REFERENCE: reference.getvalue()})
        # Not checksummed: it is for clients, and a site that renames the model must edit it.
        (staging / "config.pbtxt").write_text(config_text(destination.name, signature))
        pipeline = open_pipeline(bundle, Placement())
        if check:
            check(pipeline)
        return staging.rename(folder / str(next_version(folder)))
    finally:
        shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def rehearse(
    manifest: Manifest,
    files: Mapping[str, bytes],
    events: Arrays,
    check: Check | None = None,
    expectation: Expectation | None = None,
) -> Iterator[Pipeline]:
    """The pipeline of a bundle that is written as `write_bundle` would, but never published."""
    with TemporaryDirectory() as folder:
        trial = Destination(Path(folder), "trial")
        yield load(write_bundle(trial, manifest, files, events, check, expectation))


def _joined(pipeline: Pipeline, inputs: Arrays, more: Batch) -> Arrays:
    batch, specs = merge([pipeline.admit(inputs, UNLIMITED), more]), pipeline.signature.inputs
    flags = {spec.share_flag for spec in specs}
    options = {name: value for name, value in inputs.items() if name not in flags}
    return options | batch.arrays | {spec.counts: batch.counts[spec.name] for spec in specs}


def _write(folder: Path, manifest: Manifest, files: Mapping[str, bytes]) -> Bundle:
    for name, contents in files.items():
        (folder / name).write_bytes(contents)
    checksums = {name: hashlib.sha256(contents).hexdigest() for name, contents in files.items()}
    text = msgspec.json.format(msgspec.json.encode(replace(manifest, files=checksums)))
    (folder / MANIFEST).write_bytes(text + b"\n")
    return Bundle.open(folder)
