"""What a kind of device can do, and the tiles that suit it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from torch_mlir import ir

from pipeline_errors import UsageError
from pipeline_ir.attributes.forms import read_fields, write_fields

SHORT_LOOPS, _ANY_LOOPS = 60_000, 1 << 30


@dataclass(frozen=True)
class MatrixProduct:
    """A cooperative matrix product that a subgroup can do. `operand` is "i8" or "f16"."""

    rows: int
    columns: int
    depth: int
    operand: str


@dataclass(frozen=True)
class Target:
    """The defaults are what Vulkan 1.1 guarantees."""

    name: str
    features: frozenset[str] = frozenset()
    # How many neighbouring invocations are sure to share a subgroup that can shuffle.
    subgroup: int = 1
    matrices: tuple[MatrixProduct, ...] = ()
    max_workgroup_size: int = 128
    max_workgroup_count: tuple[int, ...] = (65535, 65535, 65535)
    max_shared_memory: int = 16384
    max_bindings: int = 4
    max_buffer_bytes: int = 1 << 27
    # lavapipe silently ends an invocation's loops after 65,535 steps in all.
    max_loop_steps: int = SHORT_LOOPS

    # The rest is preference, and never affects what is legal.
    workgroup: int = 64
    # The rows and columns of a linear's register tile.
    tile: tuple[int, int] = (4, 4)
    # About how many invocations it takes to keep the device busy.
    parallelism: int = 4096
    # A linear of up to so many rows is bound by reading its weights, and gets the matrix-vector kernel.
    vector_rows: int = 8
    # Whether workgroup memory is faster than the cache.
    stages_tiles: bool = False
    # Whether turning an integer into a float is several times slower than adding.
    slow_conversions: bool = False
    # A CPU runs invocations as SIMD lanes. A load is then cheap only if they all want the same address.
    simd_lanes: int = 0

    @property
    def max_keys(self) -> int:
        """Of one attention kernel, whose loop takes two a step."""
        return 2 * self.max_loop_steps

    @property
    def cores(self) -> int:
        """About how many large workgroups run without slowing each other."""
        return max(1, self.parallelism // 512)

    @property
    def saves_dispatches(self) -> bool:
        """Whether a kernel should do more work, and bind more, to spare a dispatch. A GPU waits for each."""
        return not self.simd_lanes and self.max_bindings >= 8

    @property
    def max_updates(self) -> int:
        """How many tensors one dispatch may update. Each may lie in an allocation of its own."""
        return min(self.max_bindings // 4 - 1, 8)

    @property
    def bundle(self) -> str:
        """The type that moves the most words for the price of one load. A CPU splits a vector up again."""
        return "i64" if self.simd_lanes and "int64" in self.features else "vector<4xi32>"


# What every profile but `portable` takes for granted.
_COMMON = frozenset({"subgroup_shuffle", "int16", "preserve_infinity"})
_NARROW_STORES = frozenset({"int8", "storage8", "storage16"})
_DESKTOP = Target(
    "",
    features=_COMMON | _NARROW_STORES | {"int8_dot", "int8_dot_accelerated"},
    max_workgroup_size=1024,
    max_shared_memory=32768,
    max_bindings=32,
    max_buffer_bytes=1 << 30,
    max_loop_steps=_ANY_LOOPS,
    workgroup=128,
    stages_tiles=True,
)
_MOBILE = Target(
    "",
    features=_COMMON,
    max_workgroup_size=256,
    max_bindings=16,
    max_loop_steps=_ANY_LOOPS,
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
        ),
        replace(_DESKTOP, name="nvidia", subgroup=32, tile=(8, 8), parallelism=65536, slow_conversions=True),
        replace(_DESKTOP, name="amd", subgroup=32, tile=(8, 4), parallelism=32768),
        replace(_DESKTOP, name="intel", subgroup=8, parallelism=8192),
        replace(_MOBILE, name="adreno", subgroup=32, tile=(8, 4)),
        replace(_MOBILE, name="mali", subgroup=4),
    )
}
_VENDORS = {0x10DE: "nvidia", 0x1002: "amd", 0x8086: "intel", 0x5143: "adreno", 0x13B5: "mali"}
_MATRIX_TYPES = {("int8", "int32"): "i8", ("float16", "float32"): "f16"}


def resolve_target(description: str | Mapping[str, Any]) -> Target:
    """A profile by name, or the target for a device as `pipeline devices --json` describes it."""
    if isinstance(description, str):
        if description not in PROFILES:
            raise UsageError(f"unknown target {description!r}: the profiles are {', '.join(PROFILES)}")
        return PROFILES[description]
    try:
        return _for_device(description)
    except (KeyError, TypeError, ValueError) as error:
        raise UsageError(f"the target does not describe a device: {error!r}") from None


def target_attribute(target: Target) -> ir.Attribute:
    """A profile's name. A device's target also lists the fields in which it differs from that profile."""
    profile = _profile_named(target.name)
    own = {name: value for name, value in vars(target).items() if value != getattr(profile, name)}
    return write_fields(Target, {"name": target.name, **own}) if own else ir.StringAttr.get(target.name)


def read_target(attribute: ir.Attribute) -> Target:
    if isinstance(attribute, ir.StringAttr):
        return resolve_target(attribute.value)
    if "name" not in (own := read_fields(Target, attribute)):
        raise ValueError("it lacks a name")
    return replace(_profile_named(own["name"]), **own)


def _profile_named(name: str) -> Target:
    return PROFILES.get(name, Target(name))


def _for_device(device: Mapping[str, Any]) -> Target:
    features = frozenset(device["features"])
    subgroup = int(device["min_subgroup_size"]) if "subgroup_shuffle" in features else 1
    if device["kind"] == "software":
        profile = replace(PROFILES["software"], simd_lanes=int(device["subgroup_size"]))
    else:
        profile = PROFILES[_VENDORS.get(device["vendor_id"], "portable")]
    # A matrix is spread over a whole subgroup, so its kernel has to know that subgroup's size. It also
    # needs a newer SPIR-V than Vulkan 1.1 reads.
    has_matrices = "cooperative_matrix" in features and subgroup > 1
    is_new = not str(device["api_version"]).startswith("1.1.")
    shapes = device.get("matrix_shapes", ()) if has_matrices and is_new else ()
    typed = ((x, _MATRIX_TYPES.get((x["operand"], x["accumulator"]))) for x in shapes)
    return replace(
        profile,
        features=features,
        subgroup=subgroup,
        matrices=tuple(
            MatrixProduct(int(x["m"]), int(x["n"]), int(x["k"]), operand) for x, operand in typed if operand
        ),
        max_loop_steps=SHORT_LOOPS if device["kind"] == "software" else _ANY_LOOPS,
        max_workgroup_size=int(device["max_workgroup_size"]),
        max_workgroup_count=tuple(int(count) for count in device["max_workgroup_count"]),
        max_shared_memory=int(device["max_shared_memory"]),
        max_bindings=int(device["max_bindings"]),
        max_buffer_bytes=min(int(device["max_binding_range"]), int(device["max_allocation"]), 1 << 30),
    )
