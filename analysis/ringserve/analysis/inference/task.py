"""One input of ``ringserve infer``: answer it, unless an earlier run already has."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from ringserve.analysis.files import EventFile, Layout, locations
from ringserve.analysis.files.formats import blaming
from ringserve.analysis.files.writer import check_replaceable, stamp_of
from ringserve.analysis.inference import parts
from ringserve.analysis.inference.answering import Job
from ringserve.analysis.inference.output import Answers, infer_file
from ringserve.analysis.inference.totals import Totals
from ringserve.analysis.models import ModelHandle
from ringserve.batch import UsageError


@dataclass(frozen=True)
class Recipe:
    """What is the same for all the inputs."""

    layout: Layout = field(default_factory=Layout)
    job: Job = field(default_factory=Job)
    keep: Sequence[str] = ()
    rntuple: bool = False
    overwrite: bool = False


@dataclass(frozen=True)
class Outcome:
    """What one input's answers add up to, and where they are."""

    totals: Totals
    written: Path
    ends: Sequence[Any] = ()
    """The input's `EventFile.ends`."""
    skipped: bool = False


@dataclass(frozen=True)
class Task:
    """``target`` is the only output, one output among many, or the folder to leave a part in."""

    location: str
    target: Path
    role: Literal["only", "among many", "part"]
    recipe: Recipe

    def run(self, models: Sequence[ModelHandle]) -> Outcome:
        (model,) = models
        if self.role == "only":
            return self._write(model)
        return self._write_part(model) if self.role == "part" else self._write_once(model)

    def _open(self, model: ModelHandle) -> EventFile:
        layout, keep = self.recipe.layout, self.recipe.keep
        return EventFile(self.location, model.signature, layout, keep=keep, stay_open=True)

    def _write(self, model: ModelHandle, **facts: str) -> Outcome:
        job, rntuple = self.recipe.job, self.recipe.rntuple
        file = self._open(model)
        totals = infer_file(file, model, self.target, job, rntuple=rntuple, ends=file.ends, **facts)
        return Outcome(totals, self.target, file.ends)

    def _write_once(self, model: ModelHandle) -> Outcome:
        source, work = self._source(), self._fingerprint(model)
        earlier = None if self.recipe.overwrite else stamp_of(self.target)
        if earlier is None and not self.recipe.overwrite:
            check_replaceable(self.target)
        if earlier and earlier.get("work") == work:
            return Outcome(earlier["totals"], self.target, earlier["ends"], skipped=True)
        if earlier is not None and earlier.get("input") != source:
            raise UsageError(
                f"{self.target} does not hold answers for {source}; "
                "write to another folder, or pass --overwrite"
            )
        return self._write(model, input=source, work=work)

    def _write_part(self, model: ModelHandle) -> Outcome:
        path = self.target / f"{self._fingerprint(model)}.part"
        if earlier := parts.facts_of(path):
            return Outcome(earlier["totals"], path, earlier["ends"], skipped=True)
        answers = Answers(file := self._open(model), model, self.recipe.job)
        parts.write_part(path, answers, lambda: {"totals": answers.totals(), "ends": file.ends})
        return Outcome(answers.totals(), path, file.ends)

    def _source(self) -> str:
        remote = locations.is_address(self.location)
        return locations.shown(self.location) if remote else os.path.realpath(self.location)

    def _fingerprint(self, model: ModelHandle) -> str:
        """The same only for the same model, options and input."""
        with blaming(locations.shown(self.location), "it cannot be opened"):
            version = locations.version_of(self.location)
        recipe = self.recipe
        work = [self._source(), self.location.partition("?")[2], version, model.provenance.checksum]
        how = [asdict(recipe.layout), recipe.job.options, recipe.keep, recipe.rntuple]
        return hashlib.sha256(json.dumps([work, how], sort_keys=True).encode()).hexdigest()[:32]
