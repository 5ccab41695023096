"""Call a function in a new interpreter. Forking a process in which gRPC has started crashes it."""

import os
import subprocess
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn

from ringserve.batch import RingserveError

_COMMAND = [sys.executable, "-P", "-m", __name__]


def call_in_child(
    function: Callable[..., object], *arguments: Any
) -> tuple["subprocess.Popen[bytes]", Connection]:
    """Start ``function(connection, *arguments)``. Returns the child and the connection's end."""
    ours, theirs = Pipe()
    with theirs:
        ours.send((function, True, arguments))
        descriptor = theirs.fileno()
        return subprocess.Popen([*_COMMAND, str(descriptor)], pass_fds=[descriptor]), ours


def call_in_place(function: Callable[..., object], *arguments: Any) -> NoReturn:
    """Replace this process, threads and all, by ``function(*arguments)``. Its id stays."""
    ours, theirs = Pipe()
    ours.send((function, False, arguments))
    os.set_inheritable(theirs.fileno(), True)
    os.execv(sys.executable, [*_COMMAND, str(theirs.fileno())])


if __name__ == "__main__":
    connection = Connection(int(sys.argv[1]))
    os.set_inheritable(connection.fileno(), False)
    called, connected, given = connection.recv()
    try:
        called(*[connection] * connected, *given)
    except (RingserveError, OSError) as error:
        sys.exit(f"ringserve serve: {error}")
