"""The one exception hierarchy. It imports nothing, so the passes and the runtime can both raise from it."""

__all__ = [
    "ArtifactError",
    "CompileError",
    "DeviceError",
    "InputError",
    "ModelError",
    "PipelineError",
    "UsageError",
]


class PipelineError(Exception):
    """A failure whose message is written for the user."""


class UsageError(PipelineError):
    """An option is wrong, or an extra is not installed."""


class ModelError(PipelineError):
    """The model cannot be read, or is not valid."""


class CompileError(PipelineError):
    """The model is valid, but holds something that cannot compile for the target."""


class ArtifactError(PipelineError):
    """An artifact or a tuning file is missing, damaged, or from a newer release."""


class DeviceError(PipelineError):
    """There is no device, or it lacks a feature, ran out of memory or was lost."""


class InputError(PipelineError):
    """A call's inputs do not fit the signature, or hold an index that is out of range."""
