"""``ringserve bench``."""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import msgspec

from ringserve.analysis.files import check_output, locations
from ringserve.batch import UNLIMITED, Arrays, NotFoundError, Signature, UsageError, validate
from ringserve.bench import report, workload
from ringserve.bench.generator import measure
from ringserve.bench.load import Load
from ringserve.bench.protocols import Target, write_perf_analyzer_input
from ringserve.cli.connection import add_connection_options, connect, credentials
from ringserve.cli.file_options import add_file_options, add_files, positive, read_file
from ringserve.runtime import Bundle, load
from ringserve.runtime.loading import locate
from ringserve.runtime.registry import families
from ringserve.server.launch import ServerProcess

# Enough different events that no cache flatters the server.
_EVENTS = 64


def _amount(text: str) -> float:
    if not 0 < (number := float(text)) < 1e9:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return number


def _share(text: str) -> tuple[str, float]:
    model, _, weight = text.partition("=")
    return model, _amount(weight or "1")


def _default_mix() -> dict[str, float]:
    return dict.fromkeys(families(lambda family: family.default), 1.0)


def configure(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    parser.epilog = "Without --server, it starts a server of its own on this machine."
    add = parser.add_argument
    add(
        "mix",
        nargs="*",
        type=_share,
        metavar="MODEL[=WEIGHT]",
        help=f"default: {' '.join(_default_mix())}",
    )
    add("--models", type=Path, metavar="DIR", help="the models folder of its own server")

    add_files(parser, "--file", "events to send (default: simulate)")

    add = parser.add_argument_group("requests").add_argument
    add("--per-ring", action="store_true", help="make each track an event of its own")
    add("--events", type=positive, default=1, metavar="N", help="events a request (default: 1)")
    add("--protocol", choices=("ringserve", "triton"), default="ringserve")
    add("--stream", action="store_true", help="send on streams, not as unary calls")
    add("--deadline-ms", type=_amount, metavar="MS", help="each request's deadline")
    add("--priority", type=positive, metavar="N", help="1 is the highest (default: the lowest)")
    add("--seed", type=int, default=0, metavar="S", help="fixes the events and the arrivals")

    sweep = parser.add_argument_group("load; several values make a sweep")
    add = sweep.add_mutually_exclusive_group().add_argument
    add("--callers", type=positive, nargs="+", metavar="N", help="closed loop (default: 1 16)")
    add("--rate", type=_amount, nargs="+", metavar="X", help="open loop: requests a second")
    add = sweep.add_argument
    add("--seconds", type=_amount, default=3.0, metavar="X", help="of each load (default: 3)")
    add("--connections", type=positive, default=1, metavar="N", help="to each server (default: 1)")

    add = parser.add_argument_group("output").add_argument
    add("--json", type=Path, metavar="FILE", help="also write every figure as JSON")
    add("--plot", type=Path, metavar="FILE", help="also draw them: .png, .pdf or .svg")
    add(
        "--perf-analyzer-input",
        type=Path,
        metavar="FILE",
        help="measure nothing; write one model's requests for perf_analyzer's --input-data",
    )
    add_connection_options(parser)
    add_file_options(parser)


def run(args: argparse.Namespace) -> None:
    mix = dict(args.mix) or _default_mix()
    _check(args, mix)
    requests = {model: _requests(args, *kind) for model, kind in _kinds(args, list(mix)).items()}
    if args.perf_analyzer_input:
        write_perf_analyzer_input(next(iter(requests.values())), args.perf_analyzer_input)
        print("Wrote", args.perf_analyzer_input)
        return

    deadline = args.deadline_ms and 1e-3 * args.deadline_ms
    timeout, priority = deadline if args.stream else None, args.priority or 0
    targets = [
        Target.of(model, requests[model], args.protocol, weight, timeout, priority)
        for model, weight in mix.items()
    ]
    with ExitStack() as stack:
        folder = ("--models", args.models) if args.models else ()
        address = args.server or stack.enter_context(ServerProcess(*folder, "--only", *mix)).address
        results = [
            result
            for each in _loads(args, deadline)
            for result in measure(address, targets, each, **credentials(args))
        ]
    print(report.results_table(results))
    if args.json:
        args.json.write_bytes(msgspec.json.format(msgspec.json.encode(results)) + b"\n")
    if args.plot:
        report.plot(results, args.plot)


def _check(args: argparse.Namespace, mix: dict[str, float]) -> None:
    """What would otherwise fail only after the whole sweep."""
    if args.seed < 0:
        raise UsageError("--seed must not be negative")
    if args.perf_analyzer_input and len(mix) > 1:
        raise UsageError("--perf-analyzer-input is for one model at a time")
    if args.plot:
        report.check_plot(args.plot)
    for output in filter(None, (args.json, args.plot, args.perf_analyzer_input)):
        if not output.parent.is_dir():
            raise UsageError(f"the folder {output.parent} does not exist")
        if args.file:
            check_output(output, locations.expand(args.file))


def _kinds(args: argparse.Namespace, models: list[str]) -> dict[str, tuple[str, Signature | None]]:
    """Each model's family, and the signature by which to read ``--file``."""
    # Any Triton server can be the target, and only ours lists its pipelines.
    if args.server and args.protocol == "ringserve":
        with connect(args) as client:
            served = {m.name: (m.pipeline, m.signature) for m in client.models(timeout=5)}
        if missing := [model for model in models if model not in served]:
            raise NotFoundError(f"{args.server} has no {missing[0]}; it has {', '.join(served)}")
        return {model: served[model] for model in models}
    kinds = {}
    for model in models:
        path = locate(args.models / model if args.models else model)
        # A bundle may have further columns, which only its pipeline knows.
        signature = load(path).signature if args.file else None
        kinds[model] = Bundle.open(path).manifest.pipeline, signature
    return kinds


def _requests(args: argparse.Namespace, family: str, signature: Signature | None) -> list[Arrays]:
    if args.file and signature:
        events = read_file(args.file, signature, args)
        if not args.per_ring:
            batch = validate(signature, {n: events.get(n) for n in signature.arrays}, UNLIMITED)
            if batch.events < args.events:
                raise UsageError(f"--events is {args.events}, and the input has {batch.events}")
            parts = batch.cut(range(0, batch.events + 1, args.events))
            return [workload.arguments_of(signature, part) for part in parts]
    else:
        wanted = max(_EVENTS, 4 * args.events)
        events = workload.simulated(
            family, 4 + wanted // 80 if args.per_ring else wanted, args.seed
        )
    if args.per_ring:
        events = workload.per_ring(family, events)
    return workload.requests_of(family, events, args.events)


def _loads(args: argparse.Namespace, deadline: float | None) -> Iterator[Load]:
    shapes = [(1, rate) for rate in args.rate or ()] or [(n, None) for n in args.callers or (1, 16)]
    for callers, rate in shapes:
        yield Load(
            callers,
            rate,
            args.seconds,
            warm_up=min(0.5, args.seconds / 2),
            deadline=deadline,
            stream=args.stream,
            connections=args.connections,
            seed=args.seed,
        )
