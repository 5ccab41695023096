"""What a protocol makes a reply from."""

from collections.abc import Sequence
from dataclasses import dataclass

from ringserve.batch import Arrays


@dataclass(slots=True)
class Answer:
    """One request's rows, and the batch that they rode in."""

    outputs: Arrays
    queue_s: float
    features_s: float
    inference_s: float
    batch_size: int
    batch_requests: int


@dataclass(slots=True)
class Asked:
    """What a reply needs of its request. Only this waits in the queue beside the batch."""

    id: int | str
    outputs: Sequence[str] = ()
    """Their names, in a protocol that lets the caller choose."""
