"""Read the ``config.pbtxt`` of a model in a Triton repository."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from google.protobuf import text_format

from ringserve.batch import BundleError, quoted
from ringserve.triton import repository_pb2 as pb

CONFIG = "config.pbtxt"

_HONOURED = {"name", *pb.ModelConfig.DESCRIPTOR.fields_by_name}
_TUNING = {
    "dynamic_batching",
    "instance_group",
    "metric_tags",
    "model_metrics",
    "model_warmup",
    "optimization",
    "parameters",
    "response_cache",
}


@dataclass(frozen=True)
class Config:
    """The fields that ringserve reads, and the names of all the settings that are present."""

    fields: pb.ModelConfig
    settings: tuple[str, ...]

    @property
    def model_file(self) -> str:
        return self.fields.default_model_filename or "model.onnx"

    @property
    def ignored(self) -> tuple[str, ...]:
        """The settings that only tune Triton."""
        return tuple(name for name in self.settings if name in _TUNING)

    @property
    def checksums(self) -> dict[str, str]:
        """The parameters of Triton's checksum agent, such as ``MD5:1/model.onnx``."""
        agents = self.fields.model_repository_agents.agents
        return {key: value for agent in agents for key, value in agent.parameters.items()}

    def served(self, versions: list[int]) -> list[int]:
        """Those of ``versions``, oldest first, that ``version_policy`` lets through."""
        policy = self.fields.version_policy
        if policy.HasField("specific"):
            return [version for version in versions if version in policy.specific.versions]
        return versions[-policy.latest.num_versions :]

    def check(self) -> None:
        """Refuse a model that would answer differently here than in Triton."""
        fields = self.fields
        for kind, ours in ((fields.backend, "onnxruntime"), (fields.platform, "onnxruntime_onnx")):
            if kind and kind != ours:
                raise BundleError(
                    f"it needs the back end {quoted(kind)}; only ONNX models are served"
                )
        if lacking := next(self._lacking(), None):
            raise BundleError(f"its {CONFIG} sets {lacking}, which ringserve lacks")
        if fields.max_batch_size < 0:
            raise BundleError(f"its {CONFIG} has a negative max_batch_size")

    def _lacking(self) -> Iterator[str]:
        yield from (quoted(name) for name in self.settings if name not in _HONOURED | _TUNING)
        for agent in self.fields.model_repository_agents.agents:
            if agent.name != "checksum":
                yield f"the agent {quoted(agent.name)}"
        if self.fields.model_transaction_policy.decoupled:
            yield "decoupled"
        tensors: list[pb.ModelInput | pb.ModelOutput] = [*self.fields.input, *self.fields.output]
        for tensor in tensors:
            for flag in ("is_shape_tensor", "allow_ragged_batch", "optional"):
                if getattr(tensor, flag, False):
                    yield f"{flag} on {quoted(tensor.name)}"


@lru_cache(maxsize=256)
def parse_config(text: str) -> Config:
    # The parser does not say which unknown fields it skipped, and cannot skip a list that has no
    # colon before it, which is how Triton's users write one.
    tokenizer, depth = text_format.Tokenizer(text.split("\n")), 0
    tokens, names = [""], []
    while not tokenizer.AtEnd():
        token = tokenizer.token
        depth += (token in ("{", "[", "<")) - (token in ("}", "]", ">"))
        if not depth and token.isidentifier():
            names.append(token)
        tokens += [":", token] if token == "[" and tokens[-1] != ":" else [token]
        tokenizer.NextToken()
    try:
        fields = text_format.Parse("\n".join(tokens), pb.ModelConfig(), allow_unknown_field=True)
    except text_format.ParseError as error:
        # Without its line number, which counts tokens.
        cause = str(error).partition(" : ")[2] or str(error)
        raise BundleError(f"its {CONFIG} cannot be read: {quoted(cause)}") from error
    return Config(fields, tuple(dict.fromkeys(names)))
