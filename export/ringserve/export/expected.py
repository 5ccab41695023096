"""``--expect``: prove that a bundle gives its author's own answers to their own raw events.

A parity check feeds both sides our inputs, so only this can see a difference in preprocessing.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from ringserve.analysis.files import Layout, read_events
from ringserve.batch import UNLIMITED, Batch, UsageError, edges_within, setting
from ringserve.export.comparison import Comparison, Convention, Mask, diagnose
from ringserve.runtime import Pipeline

__all__ = ["Convention", "Expect", "Expectation", "with_manifest"]

# Every load replays the reference, so it takes no more of the author's events than this.
_REFERENCE_COST = 500_000.0
_REFERENCE_BYTES = 4 * 2**20


@dataclass(frozen=True)
class Expect:
    """The options of every command that exports a user's own networks."""

    expect: tuple[str, ...] = setting(
        (), "Raw events with your own `probabilities`, which the bundle must reproduce"
    )
    no_expect: bool = setting(False, "Publish without that proof")
    layout: Layout = field(default_factory=Layout)

    def __post_init__(self) -> None:
        if self.expect and self.no_expect:
            raise UsageError("give --expect FILE or --no-expect, not both")
        if not (self.expect or self.no_expect):
            raise UsageError(
                "give --expect FILE, an event file with the `probabilities` that your own code "
                "gets, so that export can prove that the bundle answers as you do; or --no-expect"
            )


class Proof(NamedTuple):
    """What a bundle keeps of the check."""

    record: dict[str, Any]
    """The manifest's ``provenance.expect``."""
    events: Batch | None
    """The author's events that join the reference."""


@dataclass(frozen=True)
class Expectation:
    """The user's choice, and what the model knows of the ways in which it can go wrong."""

    options: Expect
    conventions: Callable[[Any], Iterable[Convention]] = lambda pipeline: ()
    """Given the pipeline that does not match, yields its alternatives, the likeliest first."""
    class_order: str = "list the classes in the order of the network's outputs"
    """What the user must do if the columns match in another order."""
    may_differ: float = 0.0
    """The share of rows in which rounding may flip a hard cut: a pixel's edge or a tree's split."""
    parts: Callable[[Any, Batch], Mapping[str, Mask]] = lambda pipeline, batch: {}
    """For a model of several networks, the rows of each, so that a small one cannot hide."""

    def prove(self, pipeline: Pipeline) -> Proof:
        """Run the author's events through ``pipeline``.

        Raises
        ------
        UsageError
            If its answers are not theirs. It names a convention that would match, if one does.
        """
        if self.options.no_expect:
            return Proof({"checked": False}, None)
        files, signature = self.options.expect, pipeline.signature
        arrays = read_events(files, signature, self.options.layout, answers=True)
        batch = pipeline.admit({name: arrays[name] for name in signature.arrays}, UNLIMITED)
        theirs = arrays[signature.outputs[0].name]
        comparison = Comparison.of(pipeline, batch, theirs)
        names = ", ".join(PurePath(file).name for file in files)
        parts = self.parts(pipeline, batch)
        unseen = [name for name, rows in parts.items() if not rows[comparison.rows].any()]
        wrong = comparison.wrong_parts(parts)
        refusal = f"nothing was published, as {names} is not reproduced"
        if 0 < len(wrong) < len(parts) - len(unseen):
            refusal += f" in {', '.join(wrong)}"
        if fault := comparison.fault(self.may_differ):
            conventions = self.conventions(pipeline)
            advice = diagnose(
                pipeline, batch, theirs, conventions, self.class_order, self.may_differ
            )
            raise UsageError(f"{refusal}: {fault}. {advice}")
        if wrong:
            raise UsageError(f"{refusal}; check the network and its classes there")
        print(f"Reproduces {names}: {comparison.summary()}")
        if unseen:
            print(f"It has no rows in {', '.join(unseen)}, so nothing is proved there")
        record = {"checked": True, "file": names, "events": batch.events} | comparison.record()
        return Proof(
            record | ({"not_covered": unseen} if unseen else {}), _first_events(pipeline, batch)
        )


def with_manifest(pipeline: Pipeline, **changes: Any) -> Pipeline:
    """The same bundle with other ``settings`` or ``detector``, as the manifest would hold them."""
    bundle = replace(pipeline.bundle, manifest=replace(pipeline.bundle.manifest, **changes))
    return type(pipeline)(bundle, pipeline.placement)


def _first_events(pipeline: Pipeline, batch: Batch) -> Batch:
    sizes = sum(batch.counts[name] * rows.strides[0] for name, rows in batch.arrays.items())
    load = np.maximum(pipeline.cost(batch) / _REFERENCE_COST, sizes / _REFERENCE_BYTES)
    return next(batch.cut(edges_within(load, 1.0)))
