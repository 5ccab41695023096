"""The methods of Triton's protocol, and the answers that describe the server."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from ringserve.batch import NotFoundError
from ringserve.server.model import Model
from ringserve.server.protocols.parsing import parse, version_number
from ringserve.server.protocols.triton_infer import TritonCodec
from ringserve.server.repository import Repository
from ringserve.server.services.calls import Calls
from ringserve.server.services.inference import unary_method
from ringserve.server.services.queries import query
from ringserve.server.services.streams import stream_method
from ringserve.server.transports.interface import Method
from ringserve.triton import inference_pb2 as pb
from ringserve.triton.config import model_config, model_metadata

_EXTENSIONS = ("model_configuration", "model_repository", "parameters", "statistics")


def triton_methods(calls: Calls, is_ready: Callable[[], bool]) -> dict[str, Method]:
    repository, codec = calls.repository, TritonCodec()
    server = pb.ServerMetadataResponse(
        name="ringserve", version=version("ringserve"), extensions=_EXTENSIONS
    )

    def about_model(respond: Callable[[Repository, pb.ModelRequest], Any]) -> Method:
        return query(calls, lambda data: respond(repository, parse(pb.ModelRequest, data)))

    return {
        "ServerLive": query(calls, lambda _: pb.ServerLiveResponse(live=True)),
        "ServerReady": query(calls, lambda _: pb.ServerReadyResponse(ready=is_ready())),
        "ServerMetadata": query(calls, lambda _: server),
        "RepositoryIndex": query(calls, lambda _: _index(repository)),
        "ModelReady": about_model(_ready),
        "ModelMetadata": about_model(_metadata),
        "ModelConfig": about_model(_config),
        "ModelStatistics": about_model(_statistics),
        "ModelInfer": unary_method(calls, codec),
        "ModelStreamInfer": stream_method(calls, codec),
    }


def _find(repository: Repository, request: pb.ModelRequest) -> Model:
    return repository.find(request.name, version_number(request.version))


def _index(repository: Repository) -> pb.RepositoryIndexResponse:
    """Only what is served, because CMSSW takes every name here to be."""
    reply = pb.RepositoryIndexResponse()
    for model in repository:
        reply.models.add(name=model.name, version=str(model.version), state="READY")
    return reply


def _ready(repository: Repository, request: pb.ModelRequest) -> pb.ModelReadyResponse:
    try:
        _find(repository, request)
    except NotFoundError:
        return pb.ModelReadyResponse(ready=False)
    return pb.ModelReadyResponse(ready=True)


def _config(repository: Repository, request: pb.ModelRequest) -> pb.ModelConfigResponse:
    model = _find(repository, request)
    return pb.ModelConfigResponse(config=model_config(model.name, model.pipeline.signature))


def _metadata(repository: Repository, request: pb.ModelRequest) -> pb.ModelMetadataResponse:
    config = _config(repository, request).config
    asked = [_find(repository, request)] if request.version else repository
    versions = [str(model.version) for model in asked if model.name == config.name]
    return model_metadata(config, versions)


def _statistics(repository: Repository, request: pb.ModelRequest) -> pb.ModelStatisticsResponse:
    models = list(repository)
    if request.name or not models:
        named = _find(repository, request)
        # Clients that give no version read the first entry, which must be the one they call.
        others = [m for m in reversed(models) if m.name == named.name and m is not named]
        models = [named] if request.version else [named, *others]
    return pb.ModelStatisticsResponse(model_stats=map(_model_statistics, models))


def _model_statistics(model: Model) -> pb.ModelStatistics:
    stats = model.stats
    answered = sum(stats.request.counts)

    def spent(seconds: float, count: int = answered) -> pb.StatisticDuration:
        return pb.StatisticDuration(count=count, ns=round(1e9 * seconds))

    return pb.ModelStatistics(
        name=model.name,
        version=str(model.version),
        last_inference=round(1e3 * stats.last_answer),
        inference_count=answered,
        execution_count=sum(stats.batch.counts),
        inference_stats=pb.InferStatistics(
            success=spent(stats.request.total),
            fail=spent(stats.failed_s, sum(stats.errors.values())),
            queue=spent(stats.queue.total),
            compute_input=spent(stats.features.total),
            compute_infer=spent(stats.inference.total),
            compute_output=spent(0),
        ),
    )
