"""What a caller may choose about the back end. A module records the choices that its passes must agree on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from torch_mlir import ir

from pipeline_errors import UsageError
from pipeline_ir.attributes import PRECISION, TARGET
from pipeline_ir.custom_kernel import Kernels
from pipeline_kernels._targets import Target, read_target, target_attribute


@dataclass(frozen=True)
class KernelOptions:
    target: Target
    # "f16" lets kernels round float operands to f16. They still accumulate in f32.
    # "int8" also rounds the input of each quantized linear to int8, in blocks.
    precision: Literal["f32", "f16", "int8"] = "f32"
    # By problem, the fields of a `Config` to use in place of the target's default. "*" is every problem.
    tuning: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    # The names of optional passes to leave out.
    disabled: frozenset[str] = frozenset()
    kernels: Kernels = field(default_factory=Kernels, compare=False)

    @property
    def rounds_to_f16(self) -> bool:
        return self.precision != "f32"


def record_options(module: ir.Module, options: KernelOptions) -> None:
    TARGET.set(module.operation, target_attribute(options.target))
    PRECISION.set(module.operation, options.precision)


def recorded_target(module: ir.Module) -> Target | None:
    attribute = TARGET.get(module.operation)
    try:
        return None if attribute is None else read_target(attribute)
    except (ValueError, UsageError) as error:
        raise TARGET.refusal(error, module.operation) from None
