"""The ways in which a bundle can miss its author's answers: by its recipe, or in one bin."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product
from typing import Any, get_args

from ringserve.batch import Batch
from ringserve.detectors.rich1.yolo.bins import edges_of, find_bins
from ringserve.detectors.rich1.yolo.export.description import setting_line
from ringserve.detectors.rich1.yolo.pipeline import USUAL_RINGS, YoloPipeline
from ringserve.detectors.rich1.yolo.recipe import Pixels, Recipe, Rounding
from ringserve.export.comparison import Convention, Mask

# Each recipe is tried on about one event. With large networks, the search stops at this cost.
_SEARCH_COST = 30e6


def conventions(pipeline: YoloPipeline) -> Iterator[Convention]:
    """The pipeline with other recipes, those with the fewest changes first."""
    recipe = pipeline.contents.image
    choices = product(*([{}, *_changes(recipe, axis)] for axis in _axes()))
    affordable = int(_SEARCH_COST / (USUAL_RINGS * pipeline.contents.ring_cost))
    for choice in islice(sorted(choices, key=lambda each: sum(map(bool, each))), 1, affordable):
        changes = {key: value for change in choice for key, value in change.items()}
        lines = (f"no {k}" if v is None else setting_line(k, v) for k, v in changes.items())
        other = pipeline.with_recipe(replace(recipe, **changes))
        yield Convention(f"{', '.join(lines)} in [image]", other)


def rows_by_bin(pipeline: YoloPipeline, batch: Batch) -> dict[str, Mask]:
    """Which tracks each bin's network answers."""
    bins = pipeline.contents.bins
    place = find_bins(edges_of(bins), batch.arrays["tracks"][:, 2])
    return {f"{each.label} GeV": place == index for index, each in enumerate(bins)}


def _axes() -> list[list[dict[str, Any]]]:
    """The choices that are independent of each other, and each one's alternatives."""
    scaled = [{"pixels": each, "scale": 1} for each in get_args(Pixels)]
    return [
        [{"transpose": each} for each in (False, True)],
        [{"r_direction": each} for each in ("inwards", "outwards")],
        [{"phi_direction": each} for each in ("increasing", "decreasing")],
        [{"phi_degrees": (low, low + 360)} for low in (0, -180, -90, -270)],
        [{"binning": each} for each in get_args(Rounding)],
        [*scaled, {"pixels": "binary", "scale": 255}, {"pixels": "counts", "scale": 1 / 255}],
        [
            {"rows": "fixed", "hits": "annulus"},
            {"rows": "fixed", "hits": "all"},
            {"rows": "band", "r_range": None},
        ],
    ]


def _changes(recipe: Recipe, axis: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for alternative in axis:
        if change := {k: v for k, v in alternative.items() if getattr(recipe, k) != v}:
            yield change
