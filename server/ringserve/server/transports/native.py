"""The methods of ``ringserve.v1``."""

from ringserve.server.protocols.native import CODECS, list_models
from ringserve.server.transports.calls import Calls, Handler, query
from ringserve.server.transports.streams import Streams


def native_methods(calls: Calls, streams: Streams) -> dict[str, Handler]:
    methods = {"ListModels": query(lambda _: list_models(calls.repository))}
    for method, codec in CODECS.items():
        methods[method] = calls.unary(codec)
        methods[f"{method}Stream"] = streams.handler(codec)
    return methods
