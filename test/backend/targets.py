"""GPUs to compile for, and lavapipe in the guise of one."""

import re
import subprocess
from collections import Counter
from dataclasses import replace

import pipeline_kernels
from backend.harness import target_of
from support.tools import require_program

# NVIDIA's usual limits.
H100 = pipeline_kernels.resolve_target(
    {
        "kind": "discrete",
        "vendor_id": 0x10DE,
        "api_version": "1.3.0",
        "features": [
            *("cooperative_matrix", "vulkan_memory_model", "float16", "round_float16", "exact_float16"),
            *("int8", "int16", "int64", "int8_dot", "int8_dot_accelerated", "preserve_infinity"),
            *("subgroup_arithmetic", "subgroup_shuffle"),
        ],
        "subgroup_size": 32,
        "min_subgroup_size": 32,
        "max_workgroup_size": 1024,
        "max_workgroup_count": [2**31 - 1, 65535, 65535],
        "max_shared_memory": 49152,
        "max_bindings": 1 << 20,
        "max_binding_range": 2**32 - 1,
        "max_allocation": 4 << 30,
        "matrix_shapes": [
            {"m": 16, "n": 16, "k": 16, "operand": "float16", "accumulator": "float32"},
            {"m": 16, "n": 16, "k": 32, "operand": "int8", "accumulator": "int32"},
        ],
    }
)


def as_gpu(device, profile="nvidia", **changes):
    """A profile's preferences, within what the device can do."""
    own, wanted = target_of(device), pipeline_kernels.PROFILES[profile]
    names = (
        "workgroup",
        "tile",
        "parallelism",
        "vector_rows",
        "stages_tiles",
        "slow_conversions",
        "simd_lanes",
    )
    features = own.features | ({"int8_dot_accelerated"} if "int8_dot" in own.features else set())
    return replace(
        own, **{"features": features, **{name: getattr(wanted, name) for name in names}, **changes}
    )


def opcodes(shader):
    text = subprocess.run([require_program("spirv-dis"), "-"], input=shader, capture_output=True, check=True)
    return Counter(re.findall(r"\bOp\w+", text.stdout.decode()))
