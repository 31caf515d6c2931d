"""From linalg to dispatches, and from each dispatch to SPIR-V. Private to `pipeline`, which drives it."""

from pipeline_kernels._dispatch.phase import form_dispatches
from pipeline_kernels._generate import generate_kernels
from pipeline_kernels._options import Options
from pipeline_kernels._problems import tuning_problems
from pipeline_kernels._targets import resolve_target

__all__ = ["Options", "form_dispatches", "generate_kernels", "resolve_target", "tuning_problems"]
