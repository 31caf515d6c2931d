"""From linalg to dispatches, and on to a `Program` of SPIR-V. Private to `pipeline`, which drives it."""

from pipeline_kernels._ceilings import ceiling_program
from pipeline_kernels._codegen.elements import BODY_OPS
from pipeline_kernels._isolate import isolate, needed_elements
from pipeline_kernels._options import Options
from pipeline_kernels._passes.generate_spirv import generate_kernels
from pipeline_kernels._passes.phase import form_dispatches
from pipeline_kernels._problems import tuning_problems
from pipeline_kernels._program import Function, Port, Program, Step
from pipeline_kernels._read_program import read_program
from pipeline_kernels._targets import PROFILES, Target, resolve_target

__all__ = [
    "BODY_OPS",
    "PROFILES",
    "Function",
    "Options",
    "Port",
    "Program",
    "Step",
    "Target",
    "ceiling_program",
    "form_dispatches",
    "generate_kernels",
    "isolate",
    "needed_elements",
    "read_program",
    "resolve_target",
    "tuning_problems",
]
