"""Plain ONNX models, served from a Triton repository as it is."""

from ringserve.runtime.registry import ModelFamily

MODEL = ModelFamily(pipeline=f"{__name__}.pipeline:PlainPipeline")
