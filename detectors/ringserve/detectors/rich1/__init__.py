"""LHCb's RICH1: its geometry, a fast simulation, and the kernels of its models."""
