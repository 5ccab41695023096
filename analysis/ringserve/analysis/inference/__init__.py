"""Run models over event files."""

from ringserve.analysis.inference.answering import Job, answer_chunk, answer_file
from ringserve.analysis.inference.output import infer_file

__all__ = ["Job", "answer_chunk", "answer_file", "infer_file"]
