"""The methods of ``ringserve.v1``."""

from ringserve.server.protocols.native import CODECS, list_models
from ringserve.server.services.calls import Calls
from ringserve.server.services.inference import unary_method
from ringserve.server.services.queries import query
from ringserve.server.services.streams import stream_method
from ringserve.server.transports.interface import Method


def native_methods(calls: Calls) -> dict[str, Method]:
    methods = {"ListModels": query(calls, lambda _: list_models(calls.repository))}
    for method, codec in CODECS.items():
        methods[method] = unary_method(calls, codec)
        methods[f"{method}Stream"] = stream_method(calls, codec)
    return methods
