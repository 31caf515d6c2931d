"""What a kind of device can do, and the tiles that suit it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, get_type_hints

from pipeline_errors import UsageError
from pipeline_ir.spelling import no_such
from pipeline_kernels._targets.validation import converted, problems

SHORT_LOOPS, ANY_LOOPS = 60_000, 1 << 30


@dataclass(frozen=True)
class MatrixProduct:
    """A cooperative matrix product that a subgroup can do. `operand` is "i8" or "f16"."""

    rows: int
    columns: int
    depth: int
    operand: str

    @property
    def operand_feature(self) -> str:
        return "int8" if self.operand == "i8" else "float16"


@dataclass(frozen=True)
class Target:
    """What to compile for. The defaults are what Vulkan 1.1 guarantees. A wrong field is a `UsageError`."""

    name: str
    features: frozenset[str] = frozenset()
    # How many neighbouring invocations are sure to share a subgroup that can shuffle.
    subgroup: int = 1
    matrices: tuple[MatrixProduct, ...] = ()
    max_workgroup_size: int = 128
    # In a workgroup that asks for a size of subgroup, as one with matrices does.
    max_subgroups: int = 1024
    max_workgroup_count: tuple[int, int, int] = (65535, 65535, 65535)
    max_shared_memory: int = 16384
    max_bindings: int = 4
    max_buffer_bytes: int = 1 << 27
    # lavapipe silently ends an invocation's loops after 65,535 steps in all.
    max_loop_steps: int = SHORT_LOOPS

    # The rest is preference, and never affects what is legal.
    workgroup: int = 64
    # How many 32-bit values an invocation can hold and leave the device well occupied.
    registers: int = 64
    # How many it can hold at all. More are spilled to memory.
    max_registers: int = 128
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
    # Whether a shuffle may take hundreds of instructions, as under Mesa on Mali.
    slow_shuffles: bool = False
    # How codes of under a byte become floats: by "shifts", or in "bytes", "halves" or a "mantissa".
    unpacking: str = "shifts"
    # A CPU runs invocations as SIMD lanes. A load is then cheap only if they all want the same address.
    simd_lanes: int = 0
    # Whether the driver offers `int8_dot` without an instruction for it.
    emulates_dot: bool = False
    # Whether a tiled linear does best with f16 operands, where the precision allows them.
    half_products: bool = False
    # Whether int8 matrices with a scale for each group outrun f16 ones, as where those sum f32 at half rate.
    scales_matrices: bool = False

    def __post_init__(self) -> None:
        try:
            vars(self).update({name: converted(x, _HINTS[name], name) for name, x in vars(self).items()})
            if problem := next(problems(self), None):
                raise ValueError(problem)
        except ValueError as error:
            raise UsageError(f"in the target {self.name}, {error}") from None

    def changed(self, fields: Mapping[str, Any]) -> Target:
        for name in (name for name in fields if name not in _HINTS):
            raise UsageError(f"in a target, {no_such('field', name, [*_HINTS, 'base'])}")
        return replace(self, **fields)

    def without(self, features: frozenset[str]) -> Target:
        """Also without what rests on those features."""
        if features & {"float16", "round_float16"}:
            features |= {"round_float16", "exact_float16"}
        if features & {"cooperative_matrix", "vulkan_memory_model"}:
            features |= {"cooperative_matrix", "matrix_attention"}
        subgroup = 1 if "subgroup_shuffle" in features else self.subgroup
        matrices = () if "cooperative_matrix" in features or subgroup == 1 else self.matrices
        return replace(
            self,
            features=self.features - features,
            subgroup=subgroup,
            matrices=tuple(matrix for matrix in matrices if matrix.operand_feature not in features),
            max_loop_steps=SHORT_LOOPS if "long_loops" in features else self.max_loop_steps,
            half_products=self.half_products and "float16" not in features,
        )

    @property
    def has_fast_dot(self) -> bool:
        """Whether one instruction multiplies four pairs of bytes."""
        return "int8_dot" in self.features and not self.emulates_dot

    @property
    def max_matrix_workgroup(self) -> int:
        return min(self.max_workgroup_size, self.max_subgroups * self.subgroup)

    @property
    def has_few_registers(self) -> bool:
        """Whether a tile of floats spills unless it keeps little else."""
        return self.registers <= 64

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


_HINTS = get_type_hints(Target)
