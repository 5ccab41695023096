"""What runs a bundle's networks."""

import os

from ringserve.runtime.engines.interface import Device, Engine, Library, Offload, Placement
from ringserve.runtime.engines.selection import (
    cpu_library,
    find_device,
    offloads,
    open_engine,
    open_on_device,
)

# ONNX Runtime reads this once, as it is imported; its API switch comes too late. It is set here,
# so that it also precedes an import by torch's exporter or by Ultralytics.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

__all__ = [
    "Device",
    "Engine",
    "Library",
    "Offload",
    "Placement",
    "cpu_library",
    "find_device",
    "offloads",
    "open_engine",
    "open_on_device",
]
