"""What a model takes and returns. Validation, both protocols and the file readers follow it."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Literal


class Status(IntEnum):
    """Why a track was given equal probabilities and no verdict."""

    GOOD = 0
    NON_PHYSICAL = 1
    OUT_OF_RANGE = 2
    NO_LIGHT = 3
    MISMATCHED_LIGHT = 4


@dataclass(frozen=True)
class Input:
    """A float32 array of rows, shared out among events by the int64 array named ``counts``."""

    name: str
    counts: str
    columns: tuple[str, ...]
    units: tuple[str, ...]
    """For each column: ``mm``, ``ns``, ``GeV``, ``rad``, or empty for a plain number."""
    max_per_event: int
    min_per_event: int = 0
    finite: bool = True
    """Whether a NaN or infinity refuses the request. If not, the pipeline flags that row."""
    shareable: bool = False
    """Whether ``share_NAME=True`` may give the same rows to every event of a request."""

    @cached_property
    def share_flag(self) -> str:
        return f"share_{self.name}"


@dataclass(frozen=True)
class Output:
    """An array with one row for each row of the input named ``per``; 1-D without ``columns``."""

    name: str
    per: str
    columns: tuple[str, ...] = ()
    dtype: Literal["float32", "int64"] = "float32"

    def shape(self, rows: int) -> tuple[int, ...]:
        return (rows, len(self.columns)) if self.columns else (rows,)


@dataclass(frozen=True)
class Option:
    """A number that a request may set, from ``low`` to ``high`` inclusive."""

    name: str
    default: float
    low: float
    high: float


@dataclass(frozen=True)
class Condition:
    """A fact about the detector that a request may state, from ``low`` to ``high`` inclusive."""

    name: str
    low: float
    high: float
    unit: str = ""


@dataclass(frozen=True)
class Tensor:
    """An array of a plain ONNX model: NumPy's name for its type, and -1 for an axis of any size."""

    name: str
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Tensors:
    """The arrays of a plain ONNX model, which knows nothing of events."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    max_batch_size: int = 0
    """As in Triton: above 0, the first axis of every array counts the rows of a batch."""
    independent_rows: bool = False
    """Whether the rows of several requests may share a batch."""
    checksums: tuple[tuple[str, str], ...] = ()
    """Those in its ``config.pbtxt``, which CMSSW compares with its own copy."""

    def signature(self) -> "Signature":
        outputs = tuple(Output(tensor.name, self.inputs[0].name) for tensor in self.outputs)
        return Signature((), outputs, tensors=self)


@dataclass(frozen=True)
class Signature:
    """The arrays of one model."""

    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    truth: Output = Output("", "")
    """The label that files carry beside the inputs. It has no name if there is none."""
    options: tuple[Option, ...] = ()
    conditions: tuple[Condition, ...] = ()
    """In the order of the columns of `Batch.conditions`."""
    details: tuple[Output, ...] = ()
    """Further outputs, which only a request with ``details=True`` gets."""
    time_origin: str | None = None
    """The input whose first row starts each event's clock, if only differences of times matter."""
    tensors: Tensors | None = None
    """What a plain ONNX model has in place of ``inputs``."""

    @cached_property
    def arrays(self) -> tuple[str, ...]:
        """The names of the inputs and of their counts."""
        if self.tensors:
            return tuple(tensor.name for tensor in self.tensors.inputs)
        return (*(spec.name for spec in self.inputs), *(spec.counts for spec in self.inputs))

    @cached_property
    def arguments(self) -> frozenset[str]:
        """Every name that a request may carry."""
        return frozenset(
            list(self.arrays)
            + [spec.share_flag for spec in self.inputs if spec.shareable]
            + [option.name for option in self.options]
            + ["conditions", "details"]
        )

    @cached_property
    def every_output(self) -> dict[str, Output]:
        """The outputs and the details, by name."""
        return {out.name: out for out in (*self.outputs, *self.details)}

    def answers(self, details: bool) -> tuple[Output, ...]:
        """What a request gets, with or without ``details``."""
        return self.outputs + self.details if details else self.outputs

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """What the columns of the first output, the probabilities, stand for."""
        return self.outputs[0].columns
