"""The display of a Cherenkov detector: the whole sensor plane, and one track close up."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from ringserve.analysis import merit
from ringserve.analysis.report.display import GREY, Points, legend_key
from ringserve.analysis.report.style import COLOURS, symbol
from ringserve.batch import Arrays, Status, UsageError
from ringserve.runtime import Pipeline

Ring = Callable[[NDArray[Any], int], Points]
"""The points of a track's ring as the species of that column."""

_SPECIES_COLOURS = dict(zip(("pi", "K", "p", "mu", "e"), COLOURS, strict=False))


def draw_rings(
    whole: Axes,
    near: Axes,
    pipeline: Pipeline,
    event: Arrays,
    outputs: Arrays,
    track: int | None,
    ring: Ring,
    outline: Points,
) -> list[Line2D]:
    """Draw both panels, given the shape of a ring and the outline of the sensor plane."""
    classes, hits, tracks = pipeline.signature.classes, event["hits"], event["tracks"]
    won = merit.winners(outputs["probabilities"])
    good = outputs["status"] == Status.GOOD
    decided, winner = good & (won.max(axis=1) == 1), won.argmax(axis=1)
    colours = np.where(decided, np.array([_SPECIES_COLOURS[c] for c in classes])[winner], GREY)
    rings = [ring(tracks[row], winner[row]) for row in np.flatnonzero(decided)]
    wrong = np.zeros(len(tracks), bool)
    if "pdg" in event:
        truth = merit.species_index(event["pdg"], classes)
        wrong = decided & (truth != merit.UNLABELLED) & (truth != winner)

    crowded = len(hits) > 500
    for axes, size, alpha in ((whole, 2.0 if crowded else 12.0, 0.8), (near, 12.0, 0.3)):
        axes.add_collection(LineCollection(rings, colors=colours[decided], lw=0.8, alpha=alpha))
        axes.scatter(hits[:, 0], hits[:, 1], s=size, color="black", linewidths=0, zorder=3)
        axes.scatter(
            tracks[:, 0], tracks[:, 1], c=colours, marker="+", s=30, linewidths=1.2, zorder=4
        )
        axes.plot(*tracks[wrong, :2].T, "s", color="red", fillstyle="none", markersize=9)
        axes.plot(*outline.T, color=GREY, linewidth=0.8)
    _frame(whole, outline, 1.02)

    momenta = merit.momentum(tracks, pipeline.signature.inputs[1].columns)
    if track is not None and not 0 <= track < len(tracks):
        raise UsageError(f"--track {track}: this event has {len(tracks)} tracks, counted from 0")
    if track is None and decided.any():
        sure = decided & (outputs["probabilities"].max(axis=1) > 0.99)
        track = int(np.argmax(np.where(sure if sure.any() else decided, momenta, 0)))
    near.set(aspect="equal", xlabel="x [mm]")
    _frame(near, outline, 1.02)
    if track is not None and good[track]:
        hypotheses = [ring(tracks[track], species) for species in range(len(classes))]
        for species, (name, points) in enumerate(zip(classes, hypotheses, strict=True)):
            look = {"lw": 2.2} if won[track, species] == 1 else {"lw": 1.2, "ls": "--"}
            near.plot(*points.T, color=_SPECIES_COLOURS[name], **look)
        _frame(near, np.concatenate([*hypotheses, tracks[[track], :2]]), 1.25)
    if track is not None:
        chances = zip(classes, outputs["probabilities"][track], strict=True)
        listed = "  ".join(f"{symbol(name)} {share:.0%}" for name, share in chances)
        verdict = listed if good[track] else Status(outputs["status"][track]).name.lower()
        near.set_title(f"Track {track}, {momenta[track]:.3g} GeV:  {verdict}")

    handles = [legend_key("hit", "black", "."), legend_key("track with no one winner", GREY, "+")]
    handles += [Line2D([], [], color=_SPECIES_COLOURS[c], lw=2, label=symbol(c)) for c in classes]
    return handles + ([legend_key("wrong", "red", "s", hollow=True)] if "pdg" in event else [])


def _frame(axes: Axes, points: Points, margin: float) -> None:
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    (x, y), half = (low + high) / 2, max(margin * (high - low).max() / 2, 50)
    axes.set(xlim=(x - half, x + half), ylim=(y - half, y + half))
