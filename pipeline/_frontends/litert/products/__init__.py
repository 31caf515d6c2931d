"""The ops that multiply by weights, in every scheme."""

from pipeline._frontends.litert.node import Lowering

LOWERINGS: dict[str, Lowering] = {}
