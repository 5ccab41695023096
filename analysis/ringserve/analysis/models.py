"""A model as the file commands see it, whether it runs here or on a server."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from ringserve.batch import Arrays, NotFoundError, Signature, quoted
from ringserve.client import Client, Provenance
from ringserve.runtime import Pipeline
from ringserve.runtime.registry import pipeline_class

_LISTING_TIMEOUT_S = 10.0


@dataclass(frozen=True)
class Model:
    """``run`` takes and returns what `ringserve.runtime.Pipeline.run` does."""

    provenance: Provenance
    signature: Signature
    run: Callable[..., Arrays]
    feature_importance: dict[str, float] = field(default_factory=dict)
    """Each input's share of the trees' gain. Only a bundle knows it, and not a server."""

    @classmethod
    def in_process(cls, pipeline: Pipeline) -> "Model":
        bundle, manifest = pipeline.bundle, pipeline.bundle.manifest
        provenance = Provenance(
            bundle.name, bundle.version, bundle.checksum, pipeline.device, manifest.precision
        )
        importance = manifest.settings.get("feature_importance", {})
        return cls(provenance, pipeline.signature, pipeline.run, importance)

    @classmethod
    def on_server(cls, client: Client, name: str, timeout: float | None = None) -> "Model":
        """The newest version of ``name``, pinned so that a reload cannot mix two in one file."""
        served = client.models(_LISTING_TIMEOUT_S)
        versions = {model.version: model for model in served if model.name == name}
        if not versions:
            names = ", ".join(sorted({model.name for model in served}))
            raise NotFoundError(f"the server has no model {quoted(name)}; it has {names or 'none'}")
        newest = versions[max(versions)]
        return cls(
            Provenance(name, newest.version, newest.checksum, newest.device, newest.precision),
            pipeline_class(newest.pipeline).signature,
            partial(client.run, name, version=newest.version, timeout=timeout),
        )
