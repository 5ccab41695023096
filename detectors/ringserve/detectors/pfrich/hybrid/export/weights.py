"""Rebuild a user's torch encoder from its weights."""

from pathlib import Path

import torch

from ringserve.batch import UsageError
from ringserve.export.user_module import State, build, load_into, read_state
from ringserve.networks.pfrich import Encoder


def load_encoder(weights: Path, class_path: str | None) -> torch.nn.Module:
    """Load a state_dict into the class at ``FILE.py:NAME``, or into our `Encoder`."""
    state = read_state(weights)
    encoder = build(class_path, "--encoder-class") if class_path else _paper_encoder(state, weights)
    return load_into(encoder, state, weights)


def embedding_width(encoder: torch.nn.Module, size: int) -> int:
    """Run `encoder` on empty images to see how wide its output is."""
    need = f"the encoder must turn images [N, 1, {size}, {size}] into one tensor [N, width]"
    try:
        with torch.no_grad():
            output = encoder(torch.zeros(2, 1, size, size))
    except (RuntimeError, TypeError) as error:
        raise UsageError(f"{need}: {error}") from error
    if not (isinstance(output, torch.Tensor) and output.ndim == 2):
        raise UsageError(need)
    return output.shape[1]


def _paper_encoder(state: State, path: Path) -> Encoder:
    filters: list[int] = []
    while (name := f"convolutions.{len(filters)}.weight") in state:
        filters.append(len(state[name]))
    if not filters or "projection.weight" not in state:
        raise UsageError(
            f"{path} does not hold a ringserve.networks.pfrich.Encoder; "
            "name its class with --encoder-class FILE.py:NAME"
        )
    return Encoder(filters, len(state["projection.weight"]))
