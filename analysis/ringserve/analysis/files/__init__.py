"""Events in ROOT, Parquet and ``.npz`` files, read and written as a model's signature says."""

from ringserve.analysis.files.chunk import Chunk
from ringserve.analysis.files.dataset import Dataset, read_events
from ringserve.analysis.files.layout import Layout
from ringserve.analysis.files.reader import EventFile
from ringserve.analysis.files.writer import (
    check_output,
    columns_of,
    whole,
    write_columns,
    write_events,
)

__all__ = [
    "Chunk",
    "Dataset",
    "EventFile",
    "Layout",
    "check_output",
    "columns_of",
    "read_events",
    "whole",
    "write_columns",
    "write_events",
]
