"""The former name of `ModelStats`."""

from ringserve.server.stats import ModelStats

Tally = ModelStats
