"""What a device offers. As JSON, this is what `pipeline devices --json` writes and `--target` reads."""

from dataclasses import dataclass
from typing import Literal

# Values of `vendor_id`.
AMD, APPLE, INTEL, NVIDIA = 0x1002, 0x106B, 0x8086, 0x10DE


@dataclass(frozen=True)
class MatrixShape:
    """A cooperative matrix product at subgroup scope. Types are numpy's names."""

    m: int
    n: int
    k: int
    operand: str
    accumulator: str


@dataclass(frozen=True)
class DeviceInfo:
    """A Vulkan device's identity, limits and optional features.

    `features` holds any of: `subgroup_shuffle`, `subgroup_arithmetic`, `int8`, `int16`, `int64`,
    `storage8`, `float16`, `float64`, `storage16`, `int8_dot`, `int8_dot_accelerated`,
    `preserve_infinity`, `round_float16`, `exact_float16`, `exact_division`, `long_loops`,
    `vulkan_memory_model`, `cooperative_matrix` and `matrix_attention`.
    """

    index: int
    name: str
    kind: Literal["discrete", "integrated", "virtual", "software", "other"]
    vendor_id: int
    driver: str
    api_version: str
    features: tuple[str, ...]
    subgroup_size: int
    min_subgroup_size: int
    max_workgroup_size: int
    max_workgroup_count: tuple[int, int, int]
    max_shared_memory: int
    max_bindings: int
    max_binding_range: int
    binding_alignment: int
    max_allocation: int
    memory: int
    matrix_shapes: tuple[MatrixShape, ...] = ()
    # These three are 0 where the driver does not say. A core is AMD's compute unit, or NVIDIA's SM.
    max_workgroup_subgroups: int = 0
    cores: int = 0
    subgroups_per_core: int = 0
    # Whether the packed dot product of signed by unsigned bytes is accelerated.
    has_mixed_dot: bool = False
    # The rules for its driver that have corrected this record.
    rules: tuple[str, ...] = ()
    # What a rule or the user has taken out of `features`.
    disabled: tuple[str, ...] = ()
    # Those of `features` that are too slow to compile for.
    avoided: tuple[str, ...] = ()
