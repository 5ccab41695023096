"""What a plain model's arrays look like to a caller, from its graph and its ``config.pbtxt``."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from ringserve.batch import BundleError, quoted
from ringserve.batch.shapes import DTYPES
from ringserve.batch.signature import Tensor, Tensors
from ringserve.triton import repository_pb2 as pb
from ringserve.triton.config import DATATYPES

_ONNX_TYPES = {f"tensor({name})": name for name in DTYPES} | {
    "tensor(float)": "float32",
    "tensor(double)": "float64",
}
# What Triton reports for a model that has no configuration and whose first axes are all free.
_DEFAULT_BATCH = 4


@dataclass(frozen=True)
class Reshape:
    """From one shape to another, in which the free axes keep their order."""

    source: tuple[int, ...]
    target: tuple[int, ...]

    def __call__(self, array: NDArray[Any]) -> NDArray[Any]:
        free = (size for size, stated in zip(array.shape, self.source, strict=True) if stated < 0)
        return array.reshape([next(free) if size < 0 else size for size in self.target])


def describe(session: Any, config: pb.ModelConfig) -> tuple[Tensors, list[dict[str, Reshape]]]:
    """The arrays, and how each input is reshaped for the graph and each output for the caller."""
    inputs, outputs = session.get_inputs(), session.get_outputs()
    if not inputs:
        raise BundleError("its graph has no input")
    most = config.max_batch_size
    unconfigured = not (most or config.input or config.output)
    if unconfigured and all(len(n.shape) > 1 and _shape(n)[0] < 0 for n in (*inputs, *outputs)):
        most = _DEFAULT_BATCH
    if config.output:
        wanted = {entry.name for entry in config.output}
        outputs = [node for node in outputs if node.name in wanted]
    taken, given = _pairs(inputs, config.input, most), _pairs(outputs, config.output, most)
    tensors = Tensors(
        tuple(tensor for tensor, _ in taken),
        tuple(tensor for tensor, _ in given),
        most,
        # A free first axis may count the hits of one event, so only the owner can allow batches.
        independent_rows=config.max_batch_size > 0,
    )
    return tensors, [
        {t.name: Reshape(t.shape, inner) for t, inner in taken if inner != t.shape},
        {t.name: Reshape(inner, t.shape) for t, inner in given if inner != t.shape},
    ]


def _shape(node: Any) -> tuple[int, ...]:
    return tuple(size if isinstance(size, int) else -1 for size in node.shape)


def _pairs(
    nodes: Sequence[Any], entries: Sequence[Any], max_batch_size: int
) -> list[tuple[Tensor, tuple[int, ...]]]:
    """Each array as a caller sees it, with its shape in the graph. Listed ones come first."""
    by_name, listed = {node.name: node for node in nodes}, {e.name: e for e in entries}
    if unknown := listed.keys() - by_name.keys():
        raise BundleError(f"its configuration lists {quoted(min(unknown))}, which its graph lacks")
    return [_pair(by_name[name], listed.get(name), max_batch_size) for name in listed | by_name]


def _pair(node: Any, entry: Any, max_batch_size: int) -> tuple[Tensor, tuple[int, ...]]:
    name, in_graph = quoted(node.name), _shape(node)
    if (dtype := _ONNX_TYPES.get(node.type)) is None:
        raise BundleError(f"{name} is a {node.type}; only tensors of numbers are served")
    batch = (-1,) if max_batch_size else ()
    if max_batch_size > 1 and in_graph and in_graph[0] >= 0:
        raise BundleError(
            f"{name} has a first axis fixed at {in_graph[0]}; set max_batch_size to 0"
        )
    if entry is None or not entry.dims:
        # Triton has no arrays without an axis, and gives them one of length 1.
        outer = in_graph if len(in_graph) > len(batch) else (*batch, 1)
        return Tensor(node.name, dtype, outer), in_graph
    if entry.data_type and pb.DataType.Name(entry.data_type) != f"TYPE_{DATATYPES[dtype]}":
        raise BundleError(
            f"{name} is {pb.DataType.Name(entry.data_type)} in its configuration, "
            f"but {dtype} in its graph"
        )
    outer = (*batch, *entry.dims)
    inner = (*batch, *entry.reshape.shape) if entry.HasField("reshape") else outer
    # ONNX Runtime gives an unknown number of axes as none.
    fits = not in_graph or (
        len(inner) == len(in_graph)
        and all(min(a, b) < 0 or a == b for a, b in zip(inner, in_graph, strict=True))
    )
    if not fits or inner.count(-1) != outer.count(-1):
        raise BundleError(
            f"{name} has the shape {list(inner)} in its configuration, "
            f"but {list(in_graph)} in its graph"
        )
    if inner == outer and in_graph:
        # Where only the graph fixes a size, a request with another is refused by name.
        inner = outer = (*batch, *list(map(max, outer, in_graph))[len(batch) :])
    return Tensor(node.name, dtype, outer), inner
