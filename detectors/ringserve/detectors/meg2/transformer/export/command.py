"""``ringserve export meg2``: a user's own hit filter, in torch or as an ONNX file."""

import copy
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any, Literal, cast, get_args, get_type_hints

from ringserve.analysis.files import read_events
from ringserve.batch import Arrays, UsageError, required, section, setting
from ringserve.detectors.meg2 import simulation
from ringserve.detectors.meg2.conventions import Conventions
from ringserve.detectors.meg2.first_stage import FirstStage
from ringserve.detectors.meg2.geometry import Detector
from ringserve.detectors.meg2.ordering import Window
from ringserve.detectors.meg2.samples import check_labels
from ringserve.detectors.meg2.selector import Selector, window_of
from ringserve.detectors.meg2.signature import HIT_TIME, MAX_HITS, SIGNATURE, signature_with
from ringserve.detectors.meg2.transformer import MODEL
from ringserve.detectors.meg2.transformer.calibrate.measure import Scores, measure_thresholds
from ringserve.detectors.meg2.transformer.export.bundle import Draft
from ringserve.detectors.meg2.transformer.export.graph import onnx_filter
from ringserve.detectors.meg2.transformer.pipeline import Meg2Pipeline
from ringserve.detectors.meg2.transformer.stored import read_selector
from ringserve.export.expected import Convention, Expect, Expectation
from ringserve.export.gpu import GpuOptions
from ringserve.export.writer import Destination
from ringserve.runtime import Bundle, load
from ringserve.runtime.loading import locate

_INPUT_CONVENTIONS = ("time_origin", "length_unit", "time_unit")
_COLUMN_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
# Later samples will reach a little further in time than those at hand.
_WINDOW_MARGIN = 0.1
_INPUTS = "the network's inputs"


@dataclass(frozen=True)
class Settings:
    """The user's network, what it takes, and the samples that set its thresholds."""

    weights: Path = required("The network: an .onnx file, or a torch checkpoint or state_dict")
    network_class: str | None = setting(
        None,
        "FILE.py:NAME or FILE.py:NAME(ARGUMENTS), which is run to build the torch module "
        "(default: our Transformer)",
        common=True,
    )
    preset: Literal["compact", "paper"] = setting(
        "compact", "The size of our Transformer, without --network-class"
    )
    features_from: str | None = setting(
        None,
        "The meg2 model or bundle whose features and detector the network was trained with "
        "(default: it takes the request's own columns)",
        group=_INPUTS,
    )
    first_stage: bool = setting(True, "Keep the first stage of --features-from", group=_INPUTS)
    validation: tuple[str, ...] = setting(
        (), "Labelled samples that set the thresholds (default: simulate them)", common=True
    )
    validation_samples: int = setting(1000, "Samples to simulate when there is no --validation")
    hit_columns: tuple[str, ...] = setting(
        (), "Names of your own further hit columns, which follow wire, z and t", common=True
    )
    time_window: tuple[float, float] | None = setting(
        None,
        "The times from the cluster's mean, in ns, outside which a hit is pileup and the network "
        "does not see it (default: a little more than your samples span)",
        group=_INPUTS,
    )
    max_hits: int | None = setting(
        None, "Refuse samples with more hits (default: what takes about a second)", group=_INPUTS
    )
    conventions: Conventions = section(Conventions, "the network's conventions")
    detector: Detector = field(default_factory=Detector)
    gpu: GpuOptions = field(default_factory=GpuOptions)
    expect: Expect = field(kw_only=True, metadata={"common": ("expect", "no_expect")})

    def __post_init__(self) -> None:
        if self.validation_samples < 1:
            raise UsageError(f"validation_samples must be positive, not {self.validation_samples}")
        if self.max_hits is not None and not 0 < self.max_hits <= MAX_HITS:
            raise UsageError(f"max_hits must be from 1 to {MAX_HITS}, not {self.max_hits}")
        if self.time_window and not -1e9 < self.time_window[0] < self.time_window[1] < 1e9:
            raise UsageError("time_window takes the earliest time and then the latest, in ns")
        if self.is_onnx and self.network_class:
            raise UsageError("an .onnx file holds its own network; leave --network-class out")
        ours = not _options(Conventions(), self.conventions)
        if self.features_from and (self.detector != Detector() or self.time_window or not ours):
            raise UsageError(
                "--features-from brings its own detector, times and units; leave those options out"
            )
        names = SIGNATURE.inputs[0].columns + self.hit_columns
        if len(set(names)) < len(names) or not all(map(_COLUMN_NAME.fullmatch, names)):
            raise UsageError(
                "--hit-columns takes only the columns after wire, z and t, each with a name of "
                "its own made of letters, digits and '_'"
            )
        if self.hit_columns and not (self.validation or self.expect.expect):
            raise UsageError("the simulation lacks your --hit-columns; give --validation")

    @property
    def is_onnx(self) -> bool:
        return self.weights.suffix.lower() == ".onnx"


def export(settings: Settings, destination: Destination) -> Path:
    """Write the bundle."""
    selector = _selector_of(settings)
    samples, source = _validation(settings, selector.detector)
    if not settings.features_from:
        selector = replace(selector, window=settings.time_window or _window(settings, samples))
    draft = _draft(settings, selector, samples)
    with draft.rehearse() as pipeline:
        scores = Scores.of(pipeline, samples)
    provenance: dict[str, Any] = {
        "weights": settings.weights.name,
        "thresholds_from": source,
        "held_out": scores.held_out().compare(scores.columns(), _baselines(selector, samples)),
    }
    class_order = "say with --pileup-class whether pileup is the network's first output or its last"
    expectation = Expectation(settings.expect, _other_conventions, class_order)
    thresholds = measure_thresholds(scores)
    return draft.publish(thresholds, destination, provenance, settings.gpu, expectation)


def _draft(settings: Settings, selector: Selector, samples: Arrays) -> Draft:
    if settings.is_onnx:
        graph = onnx_filter(settings.weights, selector, samples)
        return Draft(graph, None, selector, samples, settings.max_hits)
    from ringserve.detectors.meg2.transformer.export.torch_filter import saved_network, torch_filter

    network = saved_network(settings.weights, settings.network_class, selector, settings.preset)
    return Draft(*torch_filter(network, selector, samples), selector, samples, settings.max_hits)


def _selector_of(settings: Settings) -> Selector:
    selector = Selector(settings.detector, inputs="raw")
    if settings.features_from:
        bundle = Bundle.open(locate(settings.features_from))
        if bundle.manifest.pipeline != "meg2":
            raise UsageError(f"--features-from needs a meg2 bundle, and {bundle.path} is not one")
        selector = read_selector(bundle)
        if selector.inputs == "raw":
            raise UsageError(f"{bundle.path} has no features: it takes the request's own columns")
        if not settings.first_stage:
            selector = replace(selector, stage=FirstStage.absent())
    return replace(selector, further_columns=settings.hit_columns, conventions=settings.conventions)


def _validation(settings: Settings, detector: Detector) -> tuple[Arrays, str]:
    """The labelled samples, and where they are from."""
    if not (settings.validation or settings.hit_columns):
        simulated = simulation.Settings(detector=detector)
        return simulation.simulate(settings.validation_samples, 0, simulated), "simulation"
    files = settings.validation or settings.expect.expect
    samples = _read(settings, files, truth=True if settings.validation else "optional")
    if "label" not in samples:
        raise UsageError(
            "the simulation lacks your --hit-columns and --expect has no label; give --validation"
        )
    detector.check_wires(samples["hits"])
    check_labels(samples)
    return samples, ", ".join(Path(file).name for file in files)


def _read(settings: Settings, files: tuple[str, ...], truth: bool | Literal["optional"]) -> Arrays:
    signature = signature_with(settings.hit_columns, settings.conventions.time_origin != "none")
    return read_events(files, signature, settings.expect.layout, truth=truth)


def _window(settings: Settings, validation: Arrays) -> Window:
    times = [*window_of(validation)]
    if files := settings.expect.expect:
        expected = _read(settings, files, truth=False)
        times += window_of(expected) if len(expected["hits"]) else ()
    margin = _WINDOW_MARGIN * (max(times) - min(times))
    return min(times) - margin, max(times) + margin


def _baselines(selector: Selector, samples: Arrays) -> dict[str, Any]:
    """The shipped model's answers, if it is for the same chamber."""
    shipped = cast(Meg2Pipeline, load(cast(Path, MODEL.shipped)))
    if shipped.selector.detector != selector.detector:
        return {}
    ours = samples | {"hits": samples["hits"][:, : HIT_TIME + 1]}
    return {"the shipped model": Scores.of(shipped, ours).columns()}


def _other_conventions(pipeline: Meg2Pipeline) -> Iterator[Convention]:
    selector, hints = pipeline.selector, get_type_hints(Conventions)
    if selector.inputs != "raw":
        return
    choices = product(*(get_args(hints[name]) for name in _INPUT_CONVENTIONS))
    others = [
        replace(selector.conventions, **dict(zip(_INPUT_CONVENTIONS, choice, strict=True)))
        for choice in choices
    ]
    changes = {other: _options(selector.conventions, other) for other in others}
    for other in sorted(filter(changes.get, others), key=lambda other: len(changes[other])):
        changed = copy.copy(pipeline)
        changed.selector = replace(selector, conventions=other)
        yield Convention(" ".join(changes[other]), changed)


def _options(given: Conventions, wanted: Conventions) -> list[str]:
    """What to type to turn the inputs' conventions that were ``given`` into those ``wanted``."""
    return [
        f"--{name.replace('_', '-')} {getattr(wanted, name)}"
        for name in _INPUT_CONVENTIONS
        if getattr(wanted, name) != getattr(given, name)
    ]
