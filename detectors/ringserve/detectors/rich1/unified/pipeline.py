"""RICH1 with no momentum bins: two passes of the fit, then one network for every ring."""

from dataclasses import dataclass

from ringserve.batch import BundleError, Floats, UsageError, setting
from ringserve.detectors.rich1.features import BASIC_FEATURES, FEATURES
from ringserve.detectors.rich1.likelihood.pipeline import FitPipeline
from ringserve.detectors.rich1.signature import MAX_TRACKS
from ringserve.detectors.rich1.unified.network import add_corrections, read_perceptron
from ringserve.runtime.bundle import Bundle
from ringserve.runtime.engines import Placement

GRAPH = "scorer.onnx"
PASSES = 2


@dataclass(frozen=True)
class Detail:
    """The settings in the manifest."""

    few_tracks: int = setting(
        32, "In events with at most this many tracks, the network also sees each ring's shape"
    )

    def __post_init__(self) -> None:
        if not 0 <= self.few_tracks <= MAX_TRACKS:
            raise UsageError(f"few_tracks must lie in 0-{MAX_TRACKS}, not {self.few_tracks}")


@dataclass(frozen=True)
class _Network:
    features: int = len(BASIC_FEATURES)


class Rich1Pipeline(FitPipeline):
    """The `rich1` model. Its network is too small to gain from a GPU."""

    def __init__(self, bundle: Bundle, placement: Placement) -> None:
        super().__init__(bundle, placement)
        columns = bundle.settings(_Network).features
        if columns not in (len(BASIC_FEATURES), len(FEATURES)):
            raise BundleError(f"{bundle.path} needs {columns} features; upgrade ringserve")
        if columns != len(BASIC_FEATURES):
            self.bundle_format = 2
        self.method = self.calibrator.method(PASSES, bundle.settings(Detail).few_tracks, columns)
        self.scorer = self.engine(GRAPH)
        self.network = read_perceptron(bundle.read(GRAPH), self.scorer, columns)
        if self.network:
            self.runs_on[GRAPH] = "kernel"

    def correct(self, scores: Floats, features: Floats) -> None:
        if self.network:
            add_corrections(*self.network, features, scores)
        else:
            scores += self.scorer.run({"features": features})[0].ravel()
