"""What a call returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from ringserve.batch import Arrays, Floats, Ints, Signature, dll
from ringserve.batch.jagged import nested
from ringserve.v1 import service_pb2 as pb
from ringserve.v1.raw import raw_message
from ringserve.v1.signatures import signature_of
from ringserve.v1.tensors import read_tensor


@dataclass(frozen=True, slots=True)
class Timing:
    """Where the server's time went. The stages are those of the batch that the request rode in."""

    queue_us: float
    features_us: float
    inference_us: float
    batch_size: int
    """Events in that batch."""
    batch_requests: int
    """Messages in that batch."""


@dataclass(frozen=True, slots=True)
class Provenance:
    """Which model answered."""

    name: str
    version: int
    checksum: str
    device: str
    precision: str


@dataclass(frozen=True, slots=True)
class ModelInfo(Provenance):
    """A model being served, with the columns of each of its arrays."""

    pipeline: str
    inputs: dict[str, tuple[str, ...]]
    outputs: dict[str, tuple[str, ...]]
    signature: Signature
    """All that it takes and returns, with units, limits and conditions."""


def _provenance(model: Any) -> tuple[str, int, str, str, str]:
    return model.name, model.version, model.checksum, model.device, model.precision


def listed_models(data: bytes) -> list[ModelInfo]:
    return [
        ModelInfo(
            *_provenance(listed.model),
            listed.pipeline,
            {array.name: tuple(array.columns) for array in listed.inputs},
            {array.name: tuple(array.columns) for array in listed.outputs},
            signature_of(listed),
        )
        for listed in pb.ListModelsReply.FromString(data).models
    ]


class Reply:
    """The arrays of an answer. The rest is decoded only if it is asked for.

    After a jagged request, each array is split into events as the inputs were.
    """

    __slots__ = ("_flat", "_jagged", "_message", "arrays")
    _CLASSES: ClassVar[str]
    _FLAGS: ClassVar[str]
    _PER: ClassVar[str]

    def __init__(self, message: Any, arrays: Arrays) -> None:
        self._message = message
        self._flat = arrays
        self._jagged: tuple[Mapping[str, Any], dict[str, str]] | None = None
        self.arrays = arrays
        """Every output by name, as `ringserve.runtime.Pipeline.run` returns them."""

    @classmethod
    def of(cls, message: Any) -> Self:
        # Through bytearray, so that the caller may write to the arrays.
        flags = np.frombuffer(bytearray(getattr(message, cls._FLAGS)), np.int64)
        shape = len(flags), len(getattr(message, cls._CLASSES))
        arrays: Arrays = {
            "probabilities": np.ndarray(shape, np.float32, bytearray(message.probabilities)),
            cls._FLAGS: flags,
        }
        if cls is IdentifyReply and message.has_cherenkov_angle:
            arrays["cherenkov_angle"] = np.frombuffer(
                bytearray(message.cherenkov_angle), np.float32
            )
        if details := message.details:
            arrays |= _arrays(details)
        return cls(message, arrays)

    def nest(self, given: Mapping[str, Any]) -> None:
        """Split the arrays into the events of the request's `flattened` inputs."""
        per = self._inputs_of_outputs()
        self.arrays = nested(given, self._flat, per)
        self._jagged = given, per

    def _inputs_of_outputs(self) -> dict[str, str]:
        return dict.fromkeys(self._flat, self._PER) | {t.name: t.per for t in self._message.details}

    def _like(self, output: str, arrays: Arrays) -> dict[str, Any]:
        """``arrays``, split into events if ``output`` is."""
        if self._jagged is None:
            return arrays
        given, per = self._jagged
        return nested(given, arrays, dict.fromkeys(arrays, per[output]))

    def rows(self, first: int, last: int) -> Self:
        """The same reply with only those rows."""
        return type(self)(self._message, {n: rows[first:last] for n, rows in self._flat.items()})

    def __reduce__(self) -> tuple[Any, ...]:
        kind, kept = type(self._message), ("model", "timing", self._CLASSES)
        head = kind(**{field: getattr(self._message, field) for field in kept}).SerializeToString()
        return _unpickled, (type(self), kind.DESCRIPTOR.name, head, self._flat, self._jagged)

    @property
    def classes(self) -> tuple[str, ...]:
        """What the columns of ``probabilities`` stand for."""
        return tuple(getattr(self._message, self._CLASSES))

    @property
    def probabilities(self) -> Floats:
        """One row a track or hit, summing to 1."""
        return self.arrays["probabilities"]

    @property
    def dll(self) -> dict[str, Floats]:
        """log(P(species) / P(pi)) of each track, for each species but the pion. Always finite."""
        return self._like("probabilities", dll(self._flat["probabilities"], self.classes))

    @property
    def timing(self) -> Timing:
        t = self._message.timing
        return Timing(t.queue_us, t.features_us, t.inference_us, t.batch_size, t.batch_requests)

    @property
    def model(self) -> Provenance:
        return Provenance(*_provenance(self._message.model))

    def __repr__(self) -> str:
        model, rows = self.model, len(next(iter(self._flat.values())))
        return f"<{type(self).__name__}: {rows} rows from {model.name} version {model.version}>"


class IdentifyReply(Reply):
    """Species probabilities for each track, for equal priors."""

    __slots__ = ()
    _CLASSES, _FLAGS, _PER = "species", "status", "tracks"

    @property
    def species(self) -> tuple[str, ...]:
        """What the columns of ``probabilities`` stand for."""
        return self.classes

    @property
    def status(self) -> Ints:
        """A `Status` for each track. A flagged one has equal probabilities."""
        return self.arrays["status"]

    @property
    def cherenkov_angle(self) -> Floats | None:
        """Each track's angle in rad, or None from a model that does not reconstruct it."""
        return self.arrays.get("cherenkov_angle")


class FilterReply(Reply):
    """Each hit's probabilities of pileup and of each turn segment, and whether to keep it."""

    __slots__ = ()
    _CLASSES, _FLAGS, _PER = "labels", "mask", "hits"

    @property
    def labels(self) -> tuple[str, ...]:
        """What the columns of ``probabilities`` stand for."""
        return self.classes

    @property
    def mask(self) -> NDArray[np.bool_]:
        """True for the hits to keep, so that ``hits[reply.mask]`` selects them."""
        mask: NDArray[np.bool_] = self._like("mask", {"mask": self._flat["mask"] != 0})["mask"]
        return mask


class RunReply(Reply):
    """Any model's outputs, in ``arrays``."""

    __slots__ = ()
    _CLASSES = "classes"

    @classmethod
    def of(cls, message: Any) -> Self:
        return cls(message, _arrays(message.arrays))

    def _inputs_of_outputs(self) -> dict[str, str]:
        return {tensor.name: tensor.per for tensor in self._message.arrays}


def _arrays(tensors: Any) -> Arrays:
    return {tensor.name: read_tensor(tensor, writable=True) for tensor in tensors[:]}


def _unpickled(kind: type[Reply], message: str, head: bytes, flat: Arrays, jagged: Any) -> Reply:
    reply = kind(raw_message(message).FromString(head), flat)
    if jagged:
        reply._jagged, reply.arrays = jagged, nested(jagged[0], flat, jagged[1])
    return reply
