"""Run a model in this process: ``load("rich1").run(hits=hits, tracks=tracks)``."""

from ringserve.runtime.bundle import Bundle, Manifest
from ringserve.runtime.engines import Engine, Placement
from ringserve.runtime.loading import load
from ringserve.runtime.pipeline import Pipeline, Trace
from ringserve.runtime.registry import ModelFamily

__all__ = ["Bundle", "Engine", "Manifest", "ModelFamily", "Pipeline", "Placement", "Trace", "load"]
