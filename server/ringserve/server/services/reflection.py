"""Server reflection, by which tools such as grpcurl learn the messages."""

from collections.abc import Iterable
from typing import Any

from grpc_reflection.v1alpha.reflection import ReflectionServicer
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest

from ringserve.server.protocols.parsing import parse
from ringserve.server.services.calls import Calls
from ringserve.server.services.queries import query
from ringserve.server.transports.interface import Method

SERVICES = ("grpc.reflection.v1alpha.ServerReflection", "grpc.reflection.v1.ServerReflection")
"""The two versions have the same messages."""


def reflection_methods(calls: Calls, listed: Iterable[str]) -> dict[str, Method]:
    servicer: Any = ReflectionServicer([*listed, SERVICES[0]])

    def respond(message: bytes) -> Any:
        return next(servicer.ServerReflectionInfo([parse(ServerReflectionRequest, message)], None))

    return {"ServerReflectionInfo": query(calls, respond, streaming=True)}
