"""What to compile for: a vendor's profile, a chip, or one device."""

from pipeline_kernels._targets.attribute import read_target, target_attribute
from pipeline_kernels._targets.chips import CHIPS
from pipeline_kernels._targets.devices import nearest_target, resolve_target
from pipeline_kernels._targets.profiles import PROFILES
from pipeline_kernels._targets.target import SHORT_LOOPS, MatrixProduct, Target

__all__ = [
    "CHIPS",
    "PROFILES",
    "SHORT_LOOPS",
    "MatrixProduct",
    "Target",
    "nearest_target",
    "read_target",
    "resolve_target",
    "target_attribute",
]
