"""The requests that a benchmark sends."""

from typing import Any

from ringserve.batch import UNLIMITED, Arrays, Batch, Signature, UsageError, validate
from ringserve.runtime.registry import pipeline_class, tool

Request = dict[str, Any]
"""The keyword arguments of one call."""


def simulated(family: str, events: int, seed: int = 0) -> Arrays:
    """Events, with their truth, for the model family of that name."""
    arrays: Arrays = tool(family, "simulate").simulate(events, seed)
    return arrays


def per_ring(family: str, events: Arrays) -> Arrays:
    """Each track of ``events`` as an event of its own, with the hits near it."""
    simulation = tool(family, "simulate")
    if not hasattr(simulation, "split_into_rings"):
        raise UsageError(f"{family} has no per-ring requests")
    rings: Arrays = simulation.split_into_rings(events, simulation.Settings().detector)
    return rings


def requests_of(family: str, events: Arrays, events_each: int = 1) -> list[Request]:
    """``events`` as the keyword arguments of whole requests, in order."""
    signature = pipeline_class(family).signature
    batch = validate(signature, {name: events.get(name) for name in signature.arrays}, UNLIMITED)
    if batch.events < events_each:
        raise UsageError(f"a request needs {events_each} events, and there are {batch.events}")
    return [
        arguments_of(signature, part) for part in batch.cut(range(0, batch.events + 1, events_each))
    ]


def usual_requests(family: str, count: int, events_each: int = 1, seed: int = 0) -> list[Request]:
    return requests_of(family, simulated(family, count * events_each, seed), events_each)


def ring_requests(family: str, count: int, seed: int = 0) -> list[Request]:
    """Single rings."""
    events = simulated(family, 1 + count // 80, seed)
    return requests_of(family, per_ring(family, events))[:count]


def arguments_of(signature: Signature, batch: Batch) -> Request:
    counts = {spec.counts: batch.counts[spec.name] for spec in signature.inputs}
    return {**batch.arrays, **(counts if batch.events != 1 else {})}
