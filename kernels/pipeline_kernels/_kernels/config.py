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
    family: ClassVar[str]

    workgroup: int = 64
    # Computes in 16 bits each index whose range is proved to fit.
    narrow_indices: bool = False

    @abstractmethod
    def emit(self, kernel: Kernel) -> None: ...

    @classmethod
    def like(cls, fields: Mapping[str, Any]) -> Self:
        """Takes those of the fields that this family has."""
        return cls(
            **{field.name: fields[field.name] for field in dataclasses.fields(cls) if field.name in fields}
        )

    @classmethod
    def read(cls, configuration: Configuration) -> Self:
        """The inverse of `configuration`. Raises a `ValueError` for a field that this family cannot take."""
        defaults = dataclasses.asdict(cls())
        for name, value in configuration.fields:
            if name not in defaults:
                raise ValueError(f"{cls.family} has no field {name}. Its fields are {', '.join(defaults)}")
            if type(value) is not type(defaults[name]):
                raise ValueError(f"{name} takes {'true or false' if type(value) is int else 'a number'}")
            if type(value) is int and value < min(defaults[name], 1):
                raise ValueError(f"{name} must be at least 1")
        return cls.like(dict(configuration.fields))

    def configuration(self) -> Configuration:
        """Its form in the IR."""
        values = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        changed = tuple((field.name, value) for field, value in values if value != field.default)
        return Configuration(self.family, changed)

    def fields(self) -> dict[str, object]:
        """Its form in a tuning file, which calls the family its `variant`."""
        return {"variant": self.family, **dataclasses.asdict(self)}
