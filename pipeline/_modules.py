"""Copying and naming the parts of a module."""

from torch_mlir import ir


def clone_module(module: ir.Module) -> ir.Module:
    """A copy in the same context. It shares the weights, which the context owns."""
    clone = ir.Module.create(module.operation.location)
    for name in module.operation.attributes:
        clone.operation.attributes[name] = module.operation.attributes[name]
    for op in module.body.operations:
        op.operation.clone(ir.InsertionPoint(clone.body))
    return clone


def symbol_name(op: ir.Operation | ir.OpView) -> str:
    return op.attributes["sym_name"].value


def source_of(location: ir.Location) -> str:
    """The first file and line, or else name, that a location holds. Empty where it has neither."""
    pending = [location]
    while pending:
        location = pending.pop()
        if isinstance(location, ir.FileLineColLoc):
            return f"{location.filename}:{location.start_line}"
        if isinstance(location, ir.NameLoc):
            return location.name_str
        if isinstance(location, ir.CallSiteLoc):
            pending.append(location.callee)
        elif isinstance(location, ir.FusedLoc):
            pending += reversed(location.locations)
    return ""
