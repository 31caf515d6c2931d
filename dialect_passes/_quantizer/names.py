"""A layer's name: the model's own if it has one, and else its kind and position, as in `linear_0`."""

import re
from collections import Counter

from torch_mlir import ir

from dialect_passes._quantizer.readers import Reader
from pipeline_ir.attributes import LAYER

# What exporters call a constant that has lost its name, such as `onnx::MatMul_123` or `arith.constant4`.
_GENERATED = re.compile(
    r"\w+::\w+|(_?val|_v|tensor|const\w*|initializer|lifted_tensor|arith\.constant|tfl\.pseudo_\w*const|)_?\d*",
    re.I,
)
# What PyTorch adds to a module's path, also under a weight norm or pruning.
_PARAMETER = re.compile(r"(?<=.)\.(parametrizations\.weight\.original\d*|weight(_v|_orig)?)$")


class Namer:
    """Gives no name twice. A second `fc` is `fc#2`."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._counts: Counter[str] = Counter()

    def name(self, reader: Reader, constant: ir.Value | None) -> str:
        if not (base := own_name(reader, constant)):
            base = f"{reader.kind}_{self._counts[reader.kind]}"
            self._counts[reader.kind] += 1
        name, count = base, 1
        while name in self._taken:
            count += 1
            name = f"{base}#{count}"
        self._taken.add(name)
        return name


def own_name(reader: Reader, constant: ir.Value | None) -> str:
    """That of the weights, unless an exporter made it up, and else that of the op. It may be empty."""
    if constant is not None:
        if stated := LAYER.get(constant.owner.operation):
            return stated
        if not _GENERATED.fullmatch(name := _name_in(constant.location)):
            return _PARAMETER.sub("", name)
    return _name_in(reader.op.location)


def _name_in(location: ir.Location) -> str:
    location = ir.Location.from_attr(location.attr, location.context)
    if isinstance(location, ir.NameLoc):
        # LiteRT's converter joins the names of the ops that it has fused.
        return location.name_str.partition(";")[0]
    if isinstance(location, ir.CallSiteLoc):
        return _name_in(location.callee)
    parts = location.locations if isinstance(location, ir.FusedLoc) else ()
    return next(filter(None, map(_name_in, parts)), "")
