"""The choices that shape a kernel. A kernel is a function of its dispatch, one of these, and the target."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from pipeline_ir.attributes.records import Configuration
from pipeline_kernels._codegen.kernel import Kernel


@dataclass(frozen=True, kw_only=True)
class Config(ABC):
    """Each family of kernels adds fields of its own."""

    # What the IR and tuning files call the family.
    variant: ClassVar[str]

    workgroup: int = 64
    # Computes in 16 bits each index whose range is proved to fit.
    narrow_indices: bool = False

    @abstractmethod
    def emit(self, kernel: Kernel) -> None: ...

    @classmethod
    def like(cls, fields: Mapping[str, Any]) -> Self:
        """Takes those of the fields that this family has."""
        return cls(
            **{each.name: fields[each.name] for each in dataclasses.fields(cls) if each.name in fields}
        )

    def configuration(self) -> Configuration:
        """Its form in the IR."""
        values = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        changed = tuple((field.name, value) for field, value in values if value != field.default)
        return Configuration(self.variant, changed)

    def fields(self) -> dict[str, object]:
        return {"variant": self.variant, **dataclasses.asdict(self)}
