"""What to compile for: a vendor's profile, a chip, or one device."""

from pipeline_kernels._targets.attribute import read_target, target_attribute
from pipeline_kernels._targets.chips import CHIPS
from pipeline_kernels._targets.devices import nearest_target, resolve_target
from pipeline_kernels._targets.profiles import PROFILES
from pipeline_kernels._targets.target import SHORT_LOOPS, MatrixProduct, Target
from pipeline_kernels._targets.validation import MAX_SIDE, MAX_TILE

__all__ = [
    "CHIPS",
    "MAX_SIDE",
    "MAX_TILE",
    "PROFILES",
    "SHORT_LOOPS",
    "MatrixProduct",
    "Target",
    "nearest_target",
    "read_target",
    "resolve_target",
    "target_attribute",
]
