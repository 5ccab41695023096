"""What the scheduler hands back for a protocol to encode."""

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
