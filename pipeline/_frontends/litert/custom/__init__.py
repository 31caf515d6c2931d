"""The custom ops of common models."""

from pipeline._frontends.litert.node import Lowering

LOWERINGS: dict[str, Lowering] = {}
