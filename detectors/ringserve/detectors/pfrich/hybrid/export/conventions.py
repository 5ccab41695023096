"""The discrete choices that export tries when a bundle does not give its author's answers."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from itertools import combinations, product
from typing import Any

from ringserve.detectors.pfrich.hybrid.pipeline import PfrichPipeline
from ringserve.detectors.pfrich.images import SCALINGS
from ringserve.export.expected import Convention, with_manifest
from ringserve.export.writer import plain

IMAGE_CHOICES: dict[str, tuple[Any, ...]] = {
    "image_rows": ("x", "y"),
    "image_flip": ("none", "y", "x", "both"),
    "image_scaling": SCALINGS,
    "image_binning": ("histogram", "round", "truncate"),
    "image_gain": (1.0, 255.0),
    "image_hits": ("ring", "event"),
    "tiles_only": (True, False),
}
MOST_CHANGES = 3


def conventions(pipeline: PfrichPipeline) -> Iterator[Convention]:
    """Yield the pipeline with other choices, the fewest changes first."""
    others = list(_other_classifiers(pipeline))
    for count in range(1, MOST_CHANGES + 1):
        yield from _other_images(Convention("", pipeline), count)
        for other in others:
            yield from _other_images(other, count - 1)


def _other_classifiers(pipeline: PfrichPipeline) -> Iterator[Convention]:
    settings = pipeline.settings
    share, fit = not settings.share_below_threshold, not settings.safeguards.fit_start_time
    safeguards = replace(settings.safeguards, fit_start_time=fit)
    changed = {
        _option("share_below_threshold", share): replace(settings, share_below_threshold=share),
        _option("fit_start_time", fit): replace(settings, safeguards=safeguards),
    }
    embedding = [name for name in settings.features if name.startswith("cnn_")]
    rest = [name for name in settings.features if name not in embedding]
    if len(embedding) == pipeline.encoder.width:
        for words, names in (
            (["embedding", *rest], (*embedding, *rest)),
            ([*rest, "embedding"], (*rest, *embedding)),
        ):
            if names != settings.features:
                changed[f"--features {' '.join(words)}"] = replace(settings, features=names)
    for remedy, each in changed.items():
        yield Convention(remedy, with_manifest(pipeline, settings=plain(each)))


def _other_images(base: Convention, count: int) -> Iterator[Convention]:
    pipeline = base.pipeline
    assert isinstance(pipeline, PfrichPipeline)
    recipe = pipeline.settings.image
    for names in combinations(IMAGE_CHOICES, count):
        choices = ([v for v in IMAGE_CHOICES[name] if v != getattr(recipe, name)] for name in names)
        for values in product(*choices):
            changes = dict(zip(names, values, strict=True))
            # Only the binning differs, so the networks need not be opened again.
            other, binning = copy(pipeline), replace(recipe, **changes).binning(pipeline.detector)
            other.method = pipeline.method._replace(binning=binning)
            options = [base.remedy, *(_option(*change) for change in changes.items())]
            yield Convention(" ".join(options).strip(), other)


def _option(name: str, value: Any) -> str:
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    return f"--{flag} {value}"
