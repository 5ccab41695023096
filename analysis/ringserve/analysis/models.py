"""A model as the file commands see it, whether it runs here or on a server."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ringserve.batch import UNLIMITED, Arrays, NotFoundError, Signature, quoted
from ringserve.client import Client, Provenance
from ringserve.runtime import Pipeline, load
from ringserve.runtime.engines import Device
from ringserve.runtime.pipeline import Trace

_LISTING_TIMEOUT_S = 10.0


@dataclass(frozen=True)
class ModelHandle:
    """``run`` takes and returns what `ringserve.runtime.Pipeline.run` does."""

    provenance: Provenance
    signature: Signature
    run: Callable[..., Arrays]
    feature_importance: dict[str, float] = field(default_factory=dict)
    """Each input's share of the trees' gain. Only a bundle knows it, and not a server."""
    pipeline: Pipeline | None = None
    """None if it runs on a server."""

    @classmethod
    def in_process(cls, pipeline: Pipeline) -> "ModelHandle":
        bundle, manifest = pipeline.bundle, pipeline.bundle.manifest
        provenance = Provenance(
            bundle.name, bundle.version, bundle.checksum, pipeline.device, manifest.precision
        )
        importance = manifest.settings.get("feature_importance", {})
        return cls(provenance, pipeline.signature, pipeline.run, importance, pipeline)

    @classmethod
    def on_server(cls, client: Client, name: str, timeout: float | None = None) -> "ModelHandle":
        """``NAME:VERSION``, or the newest of ``NAME``. It is held, so that no job mixes two."""
        name, _, number = name.partition(":")
        served = client.models(_LISTING_TIMEOUT_S)
        versions = {str(model.version): model for model in served if model.name == name}
        if not versions:
            names = ", ".join(sorted({model.name for model in served}))
            raise NotFoundError(f"the server has no model {quoted(name)}; it has {names or 'none'}")
        if (chosen := versions.get(number or max(versions, key=int))) is None:
            raise NotFoundError(
                f"the server has no version {quoted(number)} of {name}; "
                f"it has {', '.join(versions)}"
            )
        return cls(
            Provenance(name, chosen.version, chosen.checksum, chosen.device, chosen.precision),
            chosen.signature,
            partial(
                client.run, name, version=chosen.version, checksum=chosen.checksum, timeout=timeout
            ),
        )

    def answer(self, request: Mapping[str, Any], traces: list[Trace]) -> Arrays:
        """As ``run``. In process, what the model noted on the way joins ``traces``."""
        if self.pipeline is None:
            return self.run(**request)
        return self.pipeline.run_batch(self.pipeline.admit(request, UNLIMITED), traces)


@dataclass(frozen=True)
class ModelSource:
    """Where a model is to be had, in a form that can be sent to another process."""

    name: str
    device: Device = "cpu"
    connect: Callable[[], Client] | None = None
    """Makes a client of the server that has it, if it is not to run in process."""
    timeout: float | None = None
    checksum: str | None = None

    @contextmanager
    def open(self) -> Iterator[ModelHandle]:
        with ExitStack() as stack:
            if self.connect is None:
                model = ModelHandle.in_process(load(self.name, device=self.device))
            else:
                client = stack.enter_context(self.connect())
                model = ModelHandle.on_server(client, self.name, self.timeout)
            if self.checksum not in (None, model.provenance.checksum):
                raise NotFoundError(
                    f"{self.name} has been given other contents since the job began"
                )
            yield model

    def held_at(self, model: ModelHandle) -> "ModelSource":
        """The source of exactly ``model``, whatever is published later."""
        known = model.provenance
        name = (
            str(model.pipeline.bundle.path) if model.pipeline else f"{known.name}:{known.version}"
        )
        return replace(self, name=name, checksum=known.checksum)
