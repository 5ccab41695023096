"""What the scripts in ``benchmarks/`` share: their options, cores, memory and processor time."""

import argparse
import os
from pathlib import Path


def is_short(description: str | None) -> bool:
    """Parse the command line of a script whose only option is ``--short``."""
    return bool(_parser(description).parse_args().short)


def short_and_prefix(description: str | None) -> tuple[bool, list[str]]:
    """As `is_short`, and the prefix of `split_cores` unless ``--share-cores`` is given."""
    parser = _parser(description)
    parser.add_argument(
        "--share-cores",
        action="store_true",
        help="let the server and the generator compete for every core",
    )
    args = parser.parse_args()
    return args.short, [] if args.share_cores else split_cores()


def _parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--short", action="store_true", help="only show that it works; the figures mean little"
    )
    return parser


def split_cores() -> list[str]:
    """Leave one core to a server and keep this process off it. Returns the server's prefix."""
    *ours, theirs = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, ours or [theirs])
    return ["taskset", "-c", str(theirs)]


def verdict(holds: bool, claim: str) -> None:
    """Say whether ``claim`` holds, and exit with 1 if it does not."""
    if not holds:
        raise SystemExit(f"It does not hold that {claim}.")
    print(f"It holds that {claim}.")


def memory_mb(pid: int, field: str = "VmRSS") -> float:
    """A process's resident memory, or with ``VmHWM`` its peak."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def cpu_seconds(pid: int) -> float:
    """The processor time that a process has used, over all its threads."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
