"""A bundle's forms for GPUs, written on request: float16 graphs, and weights for torch."""

from ringserve.export.gpu.bundle import GpuOptions, TorchNetwork, write_gpu_bundle

__all__ = ["GpuOptions", "TorchNetwork", "write_gpu_bundle"]
