"""For each vendor, what all its recent GPUs can do, and what they prefer."""

from dataclasses import replace

from pipeline_kernels._targets.target import ANY_LOOPS, Target

# What every profile but `portable` takes for granted.
_COMMON = frozenset({"subgroup_shuffle", "int16", "preserve_infinity"})
_NARROW_STORES = frozenset({"int8", "storage8", "storage16"})
_DESKTOP = Target(
    "desktop",
    features=_COMMON | _NARROW_STORES | {"int8_dot"},
    max_workgroup_size=1024,
    max_shared_memory=32768,
    max_bindings=32,
    max_buffer_bytes=1 << 30,
    max_loop_steps=ANY_LOOPS,
    workgroup=128,
    registers=128,
    stages_tiles=True,
)
_MOBILE = Target(
    "mobile",
    features=_COMMON | {"int8_dot"},
    max_workgroup_size=256,
    max_bindings=16,
    max_loop_steps=ANY_LOOPS,
    parallelism=2048,
)

PROFILES = {
    target.name: target
    for target in (
        Target("portable"),
        Target(
            "software",
            features=_COMMON | _NARROW_STORES | {"int64", "float64", "exact_division"},
            subgroup=8,
            max_workgroup_size=1024,
            max_shared_memory=32768,
            max_bindings=16,
            # A larger one's loop outgrows a core's cache of decoded instructions.
            tile=(32, 4),
            parallelism=64,
            vector_rows=0,
            simd_lanes=8,
            emulates_dot=True,
        ),
        replace(
            _DESKTOP,
            name="nvidia",
            subgroup=32,
            tile=(8, 8),
            max_registers=256,
            parallelism=65536,
            scales_matrices=True,
            slow_conversions=True,
            unpacking="mantissa",
        ),
        replace(
            _DESKTOP,
            name="amd",
            subgroup=32,
            max_registers=256,
            tile=(8, 4),
            parallelism=32768,
            unpacking="halves",
        ),
        replace(_DESKTOP, name="intel", subgroup=8, parallelism=8192, unpacking="bytes"),
        replace(_MOBILE, name="adreno", subgroup=32, registers=96, tile=(8, 4), unpacking="mantissa"),
        replace(_MOBILE, name="mali", subgroup=4, slow_shuffles=True, max_registers=64, unpacking="bytes"),
        replace(
            _DESKTOP,
            name="apple",
            features=_COMMON | _NARROW_STORES | {"float16", "round_float16"},
            subgroup=32,
            # Metal has 31 slots for buffers, and MoltenVK keeps some for itself.
            max_bindings=24,
            registers=96,
            tile=(8, 4),
            parallelism=8192,
            slow_conversions=True,
            unpacking="halves",
            emulates_dot=True,
            half_products=True,
        ),
    )
}
# Apple has one number under MoltenVK, and Mesa's own under Honeykrisp.
VENDORS = {
    0x10DE: "nvidia",
    0x1002: "amd",
    0x8086: "intel",
    0x5143: "adreno",
    0x13B5: "mali",
    0x106B: "apple",
    0x10005: "apple",
}
