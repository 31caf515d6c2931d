"""GPUs to compile for, and lavapipe in the guise of one."""

import re
import subprocess
from collections import Counter
from dataclasses import replace

import pipeline_kernels
from backend.harness import target_of
from support.tools import require_program

H100 = pipeline_kernels.resolve_target("h100")


def as_gpu(device, profile="nvidia", **changes):
    """A profile's preferences, within what the device can do."""
    own, wanted = target_of(device), pipeline_kernels.PROFILES[profile]
    names = (
        "workgroup",
        "registers",
        "max_registers",
        "tile",
        "parallelism",
        "vector_rows",
        "stages_tiles",
        "slow_conversions",
        "unpacking",
        "slow_shuffles",
        "simd_lanes",
        "emulates_dot",
        "half_products",
        "scales_matrices",
    )
    return replace(own, **{name: getattr(wanted, name) for name in names} | changes)


def opcodes(shader):
    text = subprocess.run([require_program("spirv-dis"), "-"], input=shader, capture_output=True, check=True)
    return Counter(re.findall(r"\bOp\w+", text.stdout.decode()))
