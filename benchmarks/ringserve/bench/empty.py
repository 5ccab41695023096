"""The floor under any grpc.aio service: a server that takes a message and does nothing."""

import asyncio
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import grpc
import uvloop

METHOD = "/bench.Empty/Call"


@contextmanager
def empty_server(prefix: Sequence[str] = ()) -> Iterator[str]:
    """Its address, while it runs in a process of its own under the command ``prefix``."""
    command = [*prefix, sys.executable, "-m", __name__]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:
        assert child.stdout
        yield f"127.0.0.1:{child.stdout.readline().strip()}"


@contextmanager
def empty_call(prefix: Sequence[str] = ()) -> Iterator[Callable[[bytes], bytes]]:
    """A blocking call that carries the given bytes to an `empty_server`."""
    with empty_server(prefix) as address, call_to(address) as call:
        yield call


@contextmanager
def call_to(address: str) -> Iterator[Callable[[bytes], bytes]]:
    with grpc.insecure_channel(address) as channel:
        call: Any = channel.unary_unary(METHOD)
        yield call


async def _serve_until_input_ends() -> None:
    async def nothing(request: bytes, context: object) -> bytes:
        return b""

    methods: dict[str, Any] = {"Call": grpc.unary_unary_rpc_method_handler(nothing)}
    server = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler("bench.Empty", methods)],
        options=[("grpc.max_receive_message_length", -1)],
    )
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(port, flush=True)
    await asyncio.to_thread(sys.stdin.read)
    await server.stop(0)


if __name__ == "__main__":
    uvloop.run(_serve_until_input_ends())
