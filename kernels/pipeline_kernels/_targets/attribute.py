"""A target as an attribute of a module."""

from dataclasses import replace

from torch_mlir import ir

from pipeline_ir.attributes.forms import read_fields, write_fields
from pipeline_kernels._targets.names import NAMED, named_target
from pipeline_kernels._targets.target import Target


def target_attribute(target: Target) -> ir.Attribute:
    """Its name. A device's target also lists the fields in which it differs from the profile of that name."""
    base = _base(target.name)
    own = {name: value for name, value in vars(target).items() if value != getattr(base, name)}
    return write_fields(Target, {"name": target.name, **own}) if own else ir.StringAttr.get(target.name)


def read_target(attribute: ir.Attribute) -> Target:
    if isinstance(attribute, ir.StringAttr):
        return named_target(attribute.value)
    if "name" not in (own := read_fields(Target, attribute)):
        raise ValueError("it lacks a name")
    return replace(_base(own["name"]), **own)


def _base(name: str) -> Target:
    return named_target(name) if name.partition(",")[0] in NAMED else Target(name)
