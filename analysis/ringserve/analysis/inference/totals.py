"""What a model answered in some files, as sums that a stamp can hold and that add up."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from ringserve.batch import Signature, Status
from ringserve.runtime.summary import AnswerSummary

Totals = Mapping[str, float]


def totals_of(summary: AnswerSummary, events: int, in_process: bool) -> Totals:
    """A server's answers do not show the hits that it ignored, nor the constants that it fitted."""
    totals: dict[str, float] = {"events": events}
    if summary.statuses.any():
        totals |= {f"status {flag.value}": int(summary.statuses[flag]) for flag in Status}
        species = zip(summary.classes, summary.species.tolist(), strict=True)
        totals |= {f"species {name}": total for name, total in species}
    if summary.masked_hits:
        totals |= {"hits": summary.masked_hits, "kept hits": summary.kept_hits}
    if in_process and (summary.ignored_hits or summary.statuses.any()):
        totals["ignored hits"] = summary.ignored_hits
    for name, count in summary.fitted_events.items():
        totals |= {f"sum of {name}": summary.fitted_sums[name], f"fits of {name}": count}
    return totals


def added(parts: Iterable[Totals]) -> Totals:
    totals: defaultdict[str, float] = defaultdict(int)
    for part in parts:
        for name, value in part.items():
            totals[name] += value
    return dict(totals)


def _statuses(totals: Totals) -> dict[Status, float]:
    return {flag: totals.get(f"status {flag.value}", 0) for flag in Status}


def mostly_mismatched(totals: Totals) -> bool:
    """Whether most tracks are in events whose light does not match them."""
    statuses = _statuses(totals)
    return 2 * statuses[Status.MISMATCHED_LIGHT] > sum(statuses.values())


def described(totals: Totals, signature: Signature) -> Iterator[str]:
    """A line for each kind of total that this model has."""
    statuses, rows = _statuses(totals), signature.outputs[0].per
    if tracks := sum(statuses.values()):
        counts = [f"{n:,} {flag.name.lower().replace('_', ' ')}" for flag, n in statuses.items()]
        yield f"{tracks:,} {rows}: {', '.join(counts)}"
    if good := statuses[Status.GOOD]:
        means = [f"{name} {totals[f'species {name}'] / good:.1%}" for name in signature.classes]
        yield f"Mean probability over the good {rows}: {', '.join(means)}"
    if hits := totals.get("hits"):
        yield f"{totals['kept hits']:,} of {hits:,} {rows} kept ({totals['kept hits'] / hits:.1%})"
    if "ignored hits" in totals:
        yield f"{totals['ignored hits']:,} hits ignored"
    units = {condition.name: condition.unit for condition in signature.conditions}
    for key, events in totals.items():
        if key != (name := key.removeprefix("fits of ")) and events:
            mean = f"{totals[f'sum of {name}'] / events:.7g} {units.get(name, '')}".rstrip()
            yield f"Fitted {name}: {mean}, the mean of {events:,} events"
