"""``ringserve export``."""

import argparse
from collections.abc import Sequence

from ringserve.cli.options import add_model_command, read_settings
from ringserve.export.writer import Destination
from ringserve.runtime.registry import tool


def configure(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    add_model_command(parser, argv, "export")


def run(args: argparse.Namespace) -> None:
    exporter = tool(args.model, "export")
    destination = Destination(args.output, args.name or args.model)
    print("Wrote", exporter.export(read_settings(args, exporter.Settings), destination))
