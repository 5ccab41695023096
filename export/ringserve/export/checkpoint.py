"""Read weights from a checkpoint as people save it, running none of the code that it names."""

from __future__ import annotations

import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ringserve.batch import UsageError, quoted

if TYPE_CHECKING:
    import torch

State = dict[str, "torch.Tensor"]

# Where training checkpoints usually keep the weights; the last is ours.
_USUAL_KEYS = ("state_dict", "model_state_dict", "model", "network")
# What DataParallel and torch.compile put into names, at any depth.
_WRAPPER = re.compile(r"(?<![^.])(module|_orig_mod)\.")


class _Ignored:
    """Stands in for an object that a checkpoint holds beside the weights."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None: ...

    def __setstate__(self, state: Any) -> None: ...


class _Attributes(dict[str, Any]):
    """Skips a state that is no dict, such as a partial function's or that of a class with slots."""

    def update(self, state: Any = (), /, **more: Any) -> None:
        super().update(state if isinstance(state, dict) else {}, **more)


def _empty_object() -> OrderedDict[Any, Any]:
    empty: OrderedDict[Any, Any] = OrderedDict()
    empty.__dict__ = _Attributes()
    return empty


def inert(name: str) -> type:
    """A harmless class that takes what a pickle does to the class or function ``name``."""
    if name.startswith("numpy"):
        return _Ignored
    # Torch appends only to a true list, and sets both items and attributes only on this dict.
    empty = list if name == "collections.deque" else _empty_object
    return type("Empty", (), {"__new__": lambda *arguments: empty()})


def unpickle(path: Path, stand_in: Callable[[str], type] = inert) -> Any:
    """What ``torch.save`` wrote, with a ``stand_in`` for each name that torch does not trust."""
    import torch
    from safetensors import SafetensorError

    try:
        is_archive = zipfile.is_zipfile(path)
        named = torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_archive else []
        with torch.serialization.safe_globals([(stand_in(name), name) for name in named]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (
        pickle.UnpicklingError,
        SafetensorError,
        EOFError,
        LookupError,
        OSError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise UsageError(f"torch cannot read it safely ({type(error).__name__})") from error


def read_state(path: Path) -> State:
    """The tensors in a .pt or .safetensors file, or in a training checkpoint.

    ``FILE:KEY`` takes those under that key or prefix, for a file that holds several networks.
    """
    file, _, key = (str(path), "", "") if path.is_file() else str(path).rpartition(":")
    if not Path(file).is_file():
        raise UsageError(f"{path} is not a file")
    problem = (
        f"{file} is not a state_dict that torch can read without running code; write it with "
        "torch.save(module.state_dict(), FILE) and no other arguments"
    )
    try:
        stored = unpickle(Path(file))
    except UsageError as error:
        raise UsageError(problem) from error
    everything = _tensors(stored)
    usual = (_tensors(stored.get(name)) for name in _USUAL_KEYS if everything)
    state = next(filter(None, usual), everything)
    if key:
        state = _below(everything, f"{key}.") or _below(state, f"{key}.")
    if not state:
        raise UsageError(f"{file} has no weights under {quoted(key)}" if key else problem)
    return state


def under(state: State, names: Collection[str], path: Path) -> State:
    """The part of ``state`` that has all of ``names``, without a prefix such as Lightning's.

    If no part has them, that is all of it.
    """
    if not names or all(name in state for name in names):
        return state
    first = f".{next(iter(names))}"
    prefixes = [key.removesuffix(first) for key in state if key.endswith(first)]
    prefixes = [each for each in prefixes if all(f"{each}.{name}" in state for name in names)]
    if len(prefixes) > 1:
        raise UsageError(
            f"{path} holds the network under each of {', '.join(map(quoted, prefixes))}; "
            f"name one, as in {path}:{prefixes[0]}"
        )
    return _below(state, f"{prefixes[0]}.") if prefixes else state


def unwrapped(name: str) -> str:
    """A weight's name without the marks of DataParallel and torch.compile."""
    return _WRAPPER.sub("", name)


def _tensors(stored: Any, depth: int = 3) -> State:
    """Every tensor in nested dicts, named by the keys that lead to it."""
    import torch

    found: State = {}
    for key, value in stored.items() if isinstance(stored, dict) and depth else ():
        if isinstance(key, str) and torch.is_tensor(value):
            found[unwrapped(key)] = value
        elif isinstance(key, str):
            inside = _tensors(value, depth - 1)
            found |= {unwrapped(f"{key}.{name}"): each for name, each in inside.items()}
    return found


def _below(state: State, prefix: str) -> State:
    return {name[len(prefix) :]: each for name, each in state.items() if name.startswith(prefix)}
