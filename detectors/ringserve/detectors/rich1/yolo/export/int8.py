"""Static int8 quantisation of each bin's graph, and the check of what it costs."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from ringserve.analysis import merit
from ringserve.batch import Arrays, Floats, Status, UsageError
from ringserve.detectors.rich1.geometry import KAON, PION, SPECIES
from ringserve.runtime import Pipeline

MAY_LOSE = 0.002
TOLERANCE = 0.1
"""How far two processors' answers may lie apart, as one rounding can tip a step of 1/255."""
CALIBRATION_IMAGES = 100

_FEWEST_TRACKS = 100
_CALIBRATION_BATCH = 20


class _Feeds:
    """What ONNX Runtime calls a calibration data reader."""

    def __init__(self, images: Floats, batch: int) -> None:
        starts = range(0, max(len(images), batch), batch)
        self._batches = (images.take(range(at, at + batch), 0, mode="wrap") for at in starts)

    def get_next(self) -> Arrays | None:
        images = next(self._batches, None)
        return None if images is None else {"images": images}


def quantise(graph: bytes, images: Floats, fixed_batch: int) -> bytes:
    """The graph with int8 convolutions, their ranges measured on ``images``."""
    # Not at the top, as `ringserve.runtime.engines.ort` has to be the first to import the library.
    from onnxruntime import quantization

    # It advises a preprocessing step that these graphs have no use for, once for each.
    logging.disable(logging.WARNING)
    try:
        with TemporaryDirectory() as folder:
            quantization.quantize_static(
                onnx.load_from_string(graph),
                path := Path(folder) / "int8.onnx",
                _Feeds(images, fixed_batch or _CALIBRATION_BATCH),
                quant_format=quantization.QuantFormat.QOperator,
                op_types_to_quantize=["Conv", "Sigmoid", "Mul", "Add", "Concat", "Slice", "Split"],
                per_channel=True,
                # Without VNNI, sums of full 8-bit products saturate and the answers change.
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
            )
            return path.read_bytes()
    finally:
        logging.disable(logging.NOTSET)


def kaon_efficiency(pipeline: Pipeline, events: Arrays) -> float:
    """At 1% pion mis-identification, over all of the pipeline's bins."""
    outputs = pipeline.run(**{name: rows for name, rows in events.items() if name != "pdg"})
    good = outputs["status"] == Status.GOOD
    truth = merit.species_index(events["pdg"], SPECIES)[good]
    if min(np.count_nonzero(truth == each) for each in (KAON, PION)) < _FEWEST_TRACKS:
        raise UsageError(
            f"--int8 cannot be judged on fewer than {_FEWEST_TRACKS} kaons and pions in the bins; "
            "raise --check-events"
        )
    return merit.efficiency_at_misid(outputs["probabilities"][good], truth, KAON, PION)


def require_kept(before: float, after: float) -> None:
    """Refuse int8 unless it costs under `MAY_LOSE` of the kaon efficiency."""
    if not before - after < MAY_LOSE:
        raise UsageError(
            f"--int8 is refused: the kaon efficiency would fall from {before:.2%} to {after:.2%}, "
            f"and under {100 * MAY_LOSE:g} points may be lost; export without it"
        )
