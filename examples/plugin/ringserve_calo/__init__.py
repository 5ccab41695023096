"""A calorimeter that tells single photons from neutral pions, whose two photons overlap."""

from ringserve.runtime import ModelFamily

MODEL = ModelFamily(
    pipeline="ringserve_calo.pipeline:CaloPipeline",
    export="ringserve_calo.export",
    simulate="ringserve_calo.simulation",
)
