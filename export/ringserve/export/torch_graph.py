"""A torch module as an ONNX graph that has been shown to give the same numbers."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ringserve.batch import Arrays, UsageError
from ringserve.export.onnx_graph import serialise
from ringserve.runtime.engines.ort import CpuEngine

if TYPE_CHECKING:
    import torch

OPSET = 20


def to_onnx(
    module: torch.nn.Module,
    example: Arrays,
    outputs: Sequence[str],
    free_axes: Mapping[str, Mapping[int, str]],
) -> bytes:
    """Export ``module``, whose ``forward`` takes the arrays of ``example`` in that order.

    ``free_axes`` names each input's axes of any length, as in ``{"features": {0: "tracks"}}``.
    In ``example`` they must be longer than 1, or torch fixes them.
    """
    import torch

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.cpu().eval(),
            tuple(torch.tensor(array) for array in example.values()),
            input_names=list(example),
            output_names=list(outputs),
            dynamic_shapes=tuple(dict(free_axes.get(name, {})) for name in example),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    return serialise(program.model_proto)


def check_parity(
    module: torch.nn.Module, graph: bytes, cases: Iterable[Arrays], tolerance: float = 1e-4
) -> float:
    """The largest difference between ``module`` and ``graph`` over ``cases``.

    Raises
    ------
    UsageError
        If it is above ``tolerance``, taken as relative for outputs larger than 1.
    """
    import torch

    engine = CpuEngine(graph)
    module = module.cpu().eval()
    worst = 0.0
    for case in cases:
        shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in case.items())
        with torch.no_grad():
            result = module(*(torch.tensor(array) for array in case.values()))
        results = [result] if isinstance(result, torch.Tensor) else result
        for tensor, found in zip(results, engine.run(case), strict=True):
            expected = tensor.numpy()
            if found.shape != expected.shape:
                raise UsageError(
                    f"for {shapes}, ONNX gives shape {list(found.shape)} "
                    f"and torch {list(expected.shape)}"
                )
            scale = np.maximum(np.abs(expected), 1)
            difference = float(np.max(np.abs(found - expected) / scale, initial=0))
            if not difference <= tolerance:
                raise UsageError(f"for {shapes}, ONNX and torch differ by {difference:.2g}")
            worst = max(worst, difference)
    return worst
