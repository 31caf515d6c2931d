"""Real chips, with the limits and matrices that their Vulkan drivers report."""

import re
from dataclasses import replace
from typing import NamedTuple

from pipeline_kernels._targets.profiles import PROFILES
from pipeline_kernels._targets.target import MatrixProduct, Target

_FEATURES = frozenset({
    "int8", "int16", "int64", "float16", "float64", "storage8", "storage16", "int8_dot", "subgroup_shuffle",
    "subgroup_arithmetic", "preserve_infinity", "round_float16", "exact_float16", "long_loops",
    "vulkan_memory_model",
})  # fmt: skip
_WITH_MATRICES = frozenset({"cooperative_matrix", "matrix_attention"})
_KIB, _MIB = 1 << 10, 1 << 20
# Rows, columns and depth.
_Shapes = tuple[tuple[int, int, int], ...]


def is_for_servers(name: str) -> bool:
    """Whether it names one of NVIDIA's chips whose f16 matrices are faster than it can scale sums."""
    return re.search(r"\b(A30|H20|G?[ABH][1-8]00)\b(?<!RTX A.00)", name) is not None


class Chip(NamedTuple):
    profile: str
    sold_as: str
    subgroup: int
    shared_memory: int
    f16_matrices: _Shapes = ()
    i8_matrices: _Shapes = ()
    buffer_bytes: int = 1024 * _MIB
    lacks: frozenset[str] = frozenset()

    def target(self, name: str) -> Target:
        matrices = (
            *(MatrixProduct(*shape, "f16") for shape in self.f16_matrices),
            *(MatrixProduct(*shape, "i8") for shape in self.i8_matrices),
        )
        return replace(
            PROFILES[self.profile],
            name=name,
            features=(_FEATURES | _WITH_MATRICES if matrices else _FEATURES) - self.lacks,
            subgroup=self.subgroup,
            matrices=matrices,
            max_workgroup_size=1024,
            max_workgroup_count=(65535 if self.profile in ("adreno", "mali") else 2**31 - 1, 65535, 65535),
            max_shared_memory=self.shared_memory,
            max_bindings=4096,
            max_buffer_bytes=self.buffer_bytes,
            scales_matrices=PROFILES[self.profile].scales_matrices and not is_for_servers(self.sold_as),
        )


_DOUBLES, _SMALL_HALVES = frozenset({"float64"}), frozenset({"exact_float16"})
_CUBE: _Shapes = ((16, 16, 16),)
_ADA_F16: _Shapes = (16, 16, 16), (16, 8, 16), (16, 8, 8)
_ADA_I8: _Shapes = (16, 16, 32), (16, 8, 32), (16, 8, 16), (8, 8, 16)

CHIPS = {
    "navi21": Chip("amd", "Radeon RX 6000", 32, 64 * _KIB),
    "navi31": Chip("amd", "Radeon RX 7000", 32, 64 * _KIB, _CUBE, _CUBE),
    "gfx1201": Chip("amd", "Radeon RX 9000", 32, 64 * _KIB, _CUBE, _CUBE),
    "h100": Chip("nvidia", "H100", 32, 48 * _KIB, _CUBE, ((16, 16, 32),)),
    "ad102": Chip("nvidia", "GeForce RTX 40", 32, 48 * _KIB, _ADA_F16, _ADA_I8),
    "tgl": Chip("intel", "Iris Xe", 8, 48 * _KIB, lacks=_DOUBLES),
    # It has matrices of 8×8, on which every kernel spills.
    "dg2": Chip("intel", "Arc A", 8, 48 * _KIB, lacks=_DOUBLES),
    "lnl": Chip("intel", "Lunar Lake", 16, 48 * _KIB, ((8, 16, 16),), ((8, 16, 32),)),
    "a750": Chip(
        "adreno", "Adreno 750", 64, 32 * _KIB, buffer_bytes=128 * _MIB, lacks=_DOUBLES | _SMALL_HALVES
    ),
    "a830": Chip("adreno", "Adreno 830", 64, 32 * _KIB, lacks=_DOUBLES),
    "g610": Chip("mali", "Mali-G610", 16, 32 * _KIB, lacks=_DOUBLES | _SMALL_HALVES),
    "m1": Chip("apple", "Apple M1 under Linux", 32, 32 * _KIB, lacks=_DOUBLES),
}
