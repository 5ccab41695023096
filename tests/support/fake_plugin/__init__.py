"""The tests' own models. The folder ``fake_plugin-1.dist-info`` registers them."""

from ringserve.runtime import ModelFamily

_SIMULATION = "ringserve.detectors.rich1.simulation"

FAKE = ModelFamily(f"{__name__}.fake:Fake", simulate=_SIMULATION)
NEAREST = ModelFamily(f"{__name__}.nearest:Nearest", simulate=_SIMULATION)
