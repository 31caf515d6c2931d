"""From linalg to dispatches, and on to a `Program` of SPIR-V. Private to `pipeline`, which drives it."""

from pipeline_kernels._ceilings import ceiling_program
from pipeline_kernels._codegen.elements import BODY_OPS
from pipeline_kernels._edits import accept_edits
from pipeline_kernels._isolate import can_isolate, isolate, needed_elements
from pipeline_kernels._kernels.selection import FAMILIES
from pipeline_kernels._options import KernelOptions, recorded_target
from pipeline_kernels._passes.common.definition import BackendPass
from pipeline_kernels._passes.quantize_activations import has_int8_activations
from pipeline_kernels._passes.skip_padding import needed_extents
from pipeline_kernels._pipeline import BACKEND_PASSES, passes_done, run_pass, run_through
from pipeline_kernels._problems import tuning_problems
from pipeline_kernels._program import Port, Program, ProgramControl, ProgramFunction, ProgramStep
from pipeline_kernels._read_program import read_program
from pipeline_kernels._stored_problems import read_problems
from pipeline_kernels._targets import CHIPS, PROFILES, Target, nearest_target, resolve_target

__all__ = [
    "BACKEND_PASSES",
    "BODY_OPS",
    "CHIPS",
    "FAMILIES",
    "PROFILES",
    "BackendPass",
    "KernelOptions",
    "Port",
    "Program",
    "ProgramControl",
    "ProgramFunction",
    "ProgramStep",
    "Target",
    "accept_edits",
    "can_isolate",
    "ceiling_program",
    "has_int8_activations",
    "isolate",
    "nearest_target",
    "needed_elements",
    "needed_extents",
    "passes_done",
    "read_problems",
    "read_program",
    "recorded_target",
    "resolve_target",
    "run_pass",
    "run_through",
    "tuning_problems",
]
