"""The compiled form of a model, and its file."""

from pipeline._artifact.artifact import Artifact
from pipeline._artifact.container import FORMAT_VERSION

__all__ = ["FORMAT_VERSION", "Artifact"]
