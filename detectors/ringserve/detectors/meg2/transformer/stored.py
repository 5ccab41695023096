"""How a bundle holds the calibration, the first stage and the thresholds."""

import io
from dataclasses import dataclass, field, replace

import numpy as np

from ringserve.batch import BundleError, Condition, Signature
from ringserve.detectors.meg2.conventions import Conventions
from ringserve.detectors.meg2.features import uncalibrated
from ringserve.detectors.meg2.first_stage import FirstStage
from ringserve.detectors.meg2.geometry import Detector
from ringserve.detectors.meg2.ordering import Window
from ringserve.detectors.meg2.selector import Inputs, Selector
from ringserve.detectors.meg2.signature import MAX_HITS, Z_RESOLUTION, signature_with
from ringserve.detectors.meg2.transformer.thresholds import Thresholds
from ringserve.runtime.bundle import Bundle

NETWORK = "transformer.onnx"
FIRST_STAGE = "first_stage.npz"

Typical = tuple[float, float, float, float]


@dataclass(frozen=True)
class BundleSettings:
    """The `settings` of a manifest."""

    inputs: Inputs
    hit_features: tuple[str, ...]
    tile_features: tuple[str, ...]
    window: Window
    calibration: tuple[tuple[Typical, Typical], ...]
    parameters: int
    """The size of the network, from which its cost is judged."""
    thresholds: Thresholds
    further_columns: tuple[str, ...] = ()
    conventions: Conventions = field(default_factory=Conventions)
    max_hits: int = MAX_HITS
    """Lower for a network that would take seconds over more."""

    def __post_init__(self) -> None:
        if not 0 < self.max_hits <= MAX_HITS:
            raise BundleError(f"max_hits must be from 1 to {MAX_HITS}, not {self.max_hits}")

    @property
    def format(self) -> int:
        """The oldest bundle format that has these settings."""
        found = self.further_columns, self.conventions, self.max_hits, self.thresholds.most_hits
        return 1 if found == ((), Conventions(), MAX_HITS, None) else 2

    def signature(self) -> Signature:
        """This bundle's columns, and a condition only if its thresholds can follow it."""
        conditions: tuple[Condition, ...] = ()
        if levels := self.thresholds.by_z_resolution:
            # Far finer than the bundle has seen is a mistake of units.
            low, high = levels[0].z_resolution / 4, levels[-1].z_resolution
            conditions = (replace(Z_RESOLUTION, low=low, high=high),)
        any_origin = self.conventions.time_origin != "none"
        signature = signature_with(self.further_columns, any_origin, self.max_hits)
        return replace(signature, conditions=conditions)


def stage_files(stage: FirstStage) -> dict[str, bytes]:
    """The file of the first stage, if it has any round."""
    if not len(stage.cuts):
        return {}
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **stage._asdict())
    return {FIRST_STAGE: file.getvalue()}


def read_selector(bundle: Bundle) -> Selector:
    """The bundle's selector. Kernels trust the arrays' shapes, so they are checked here."""
    settings = bundle.settings(BundleSettings)
    calibration = np.array(settings.calibration, np.float64)
    if calibration.shape != uncalibrated().shape or not (calibration[..., -1] > 0).all():
        raise BundleError(f"{bundle.path} needs a calibration with a spread for every segment")
    stage = _read_stage(bundle) if FIRST_STAGE in bundle.manifest.files else FirstStage.absent()
    detector = bundle.detector(Detector)
    selector = Selector(
        detector, settings.window, calibration, stage, settings.inputs,
        settings.further_columns, settings.conventions,
    )  # fmt: skip
    if (settings.hit_features, settings.tile_features) != (
        selector.hit_features,
        selector.tile_features,
    ):
        raise BundleError(f"{bundle.path} lists other features than ringserve's; train it again")
    return selector


def _read_stage(bundle: Bundle) -> FirstStage:
    with np.load(io.BytesIO(bundle.read(FIRST_STAGE))) as arrays:
        stage = FirstStage(
            *(np.ascontiguousarray(arrays[n], np.float32) for n in FirstStage._fields)
        )
    rounds, width = stage.entry.shape[:2]
    expected = [(rounds, *empty.shape[1:]) for empty in FirstStage.absent(width)]
    if not width or [array.shape for array in stage] != expected:
        raise BundleError(f"the layers of {FIRST_STAGE} in {bundle.path} do not fit each other")
    return stage
