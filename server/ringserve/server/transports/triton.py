"""The methods of Triton's protocol, and the answers that describe the server."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from ringserve.batch import NotFoundError
from ringserve.server.model import Model
from ringserve.server.protocols.parsing import parse, version_number
from ringserve.server.protocols.triton_infer import TritonCodec
from ringserve.server.repository import Repository
from ringserve.server.transports.calls import Calls, Handler, query
from ringserve.server.transports.streams import Streams
from ringserve.triton import inference_pb2 as pb
from ringserve.triton.config import PLATFORM, model_config

_EXTENSIONS = ("model_configuration", "model_repository", "parameters", "statistics")


def triton_methods(
    calls: Calls, streams: Streams, is_ready: Callable[[], bool]
) -> dict[str, Handler]:
    repository, codec = calls.repository, TritonCodec()
    server = pb.ServerMetadataResponse(
        name="ringserve", version=version("ringserve"), extensions=_EXTENSIONS
    )

    def about_model(
        respond: Callable[[Repository, pb.ModelRequest], Any],
    ) -> Handler:
        return query(lambda data: respond(repository, parse(pb.ModelRequest, data)))

    return {
        "ServerLive": query(lambda _: pb.ServerLiveResponse(live=True)),
        "ServerReady": query(lambda _: pb.ServerReadyResponse(ready=is_ready())),
        "ServerMetadata": query(lambda _: server),
        "RepositoryIndex": query(lambda _: _index(repository)),
        "ModelReady": about_model(_ready),
        "ModelMetadata": about_model(_metadata),
        "ModelConfig": about_model(_config),
        "ModelStatistics": about_model(_statistics),
        "ModelInfer": calls.unary(codec),
        "ModelStreamInfer": streams.handler(codec),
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
    reply = pb.ModelMetadataResponse(name=config.name, versions=versions, platform=PLATFORM)
    for tensors, described in ((config.input, reply.inputs), (config.output, reply.outputs)):
        for tensor in tensors:
            datatype = pb.DataType.Name(tensor.data_type).removeprefix("TYPE_")
            described.add(name=tensor.name, datatype=datatype, shape=tensor.dims)
    return reply


def _statistics(repository: Repository, request: pb.ModelRequest) -> pb.ModelStatisticsResponse:
    models = list(repository)
    if request.name or not models:
        named = _find(repository, request)
        # Clients that give no version read the first entry, which must be the one they call.
        others = [m for m in reversed(models) if m.name == named.name and m is not named]
        models = [named] if request.version else [named, *others]
    return pb.ModelStatisticsResponse(model_stats=map(_model_statistics, models))


def _model_statistics(model: Model) -> pb.ModelStatistics:
    tally = model.lane.tally
    answered = sum(tally.request.counts)

    def spent(seconds: float, count: int = answered) -> pb.StatisticDuration:
        return pb.StatisticDuration(count=count, ns=round(1e9 * seconds))

    return pb.ModelStatistics(
        name=model.name,
        version=str(model.version),
        last_inference=round(1e3 * tally.last_answer),
        inference_count=answered,
        execution_count=sum(tally.batch.counts),
        inference_stats=pb.InferStatistics(
            success=spent(tally.request.total),
            fail=spent(tally.failed_s, sum(tally.errors.values())),
            queue=spent(tally.queue.total),
            compute_input=spent(tally.features.total),
            compute_infer=spent(tally.inference.total),
            compute_output=spent(0),
        ),
    )
