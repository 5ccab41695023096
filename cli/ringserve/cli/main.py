"""Pick the subcommand, and turn the errors that a user can mend into one line."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from ringserve.cli.repeats import refuse_repeats

COMMANDS = {
    "demo": "start a server, send it simulated events, and print accuracy and latency",
    "serve": "serve models over gRPC",
    "status": "show a running server's models, rates and latencies",
    "simulate": "write simulated events to a file",
    "train": "train a model and write its bundle",
    "export": "make a bundle from networks that are already trained",
    "calibrate": "fit a model's detector constants to files of events",
    "infer": "run a model on files of events",
    "evaluate": "judge models on files of labelled events",
    "display": "draw one event with a model's answer",
    "bench": "put load on a server and measure it",
    "check-gpu": "check and time the GPU path on this machine",
}

_EXTRAS = {
    "cpu": "grpc_health grpc_reflection msgspec numba onnxruntime prometheus_client tqdm uvloop",
    "train": "onnx onnxscript safetensors torch xgboost",
    "files": "awkward fsspec isal matplotlib mplhep pyarrow uproot",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run ``ringserve`` and return its exit status."""
    argv = list(sys.argv[1:] if argv is None else argv)
    # No command does large algebra in NumPy, and its BLAS would start a thread for each host core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    parser = argparse.ArgumentParser(
        prog="ringserve", description="Low-latency inference for particle physics."
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    parsers = {
        name: commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for name, summary in COMMANDS.items()
    }
    if argv and argv[0] in COMMANDS:
        return _run(argv, parser, parsers[argv[0]])
    if parser.parse_args(argv).version:
        print("ringserve", import_module("importlib.metadata").version("ringserve"))
    else:
        parser.print_help()
    return 0


def _run(argv: list[str], parser: argparse.ArgumentParser, own: argparse.ArgumentParser) -> int:
    from ringserve.batch import RingserveError

    try:
        command = import_module(f"ringserve.cli.{argv[0].replace('-', '_')}")
        refuse_repeats(own)
        command.configure(own, argv[1:])
        return int(command.run(parser.parse_args(argv)) or 0)
    except ModuleNotFoundError as error:
        problem = _missing_extra(error)
    except BrokenPipeError:
        return 141
    except (RingserveError, OSError) as error:
        problem = str(error)
    except KeyboardInterrupt:
        return 130
    print(f"ringserve {argv[0]}: {problem}", file=sys.stderr)
    return 1


def _missing_extra(error: ModuleNotFoundError) -> str:
    package = (error.name or "").partition(".")[0]
    for extra, packages in _EXTRAS.items():
        if package in packages.split():
            return (
                f"this needs {package}, which comes with the {extra} extra: "
                f'run pip install ".[{extra}]" in a clone of ringserve'
            )
    raise error
