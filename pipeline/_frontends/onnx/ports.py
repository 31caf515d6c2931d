"""A model's inputs and outputs, as an entry point sees them."""

from collections import defaultdict
from collections.abc import Mapping

from pipeline._frontends.common.shapes import ANONYMOUS, Bounds, Declared, Shapes, bounds_of
from pipeline._frontends.onnx.model import OnnxModel
from pipeline._frontends.onnx.walk import Walker
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import CompileError, UsageError


def declared_shapes(model: OnnxModel, given: Shapes) -> Declared:
    """A dimension's name is only a hint in ONNX. If the user gives one name two sizes, it is dropped."""
    declared: dict[str, list[int | str]] = {}
    sizes: dict[int | str, set[Bounds]] = defaultdict(set)
    for position, port in enumerate(model.inputs):
        shape = given.get(port.name, given.get(f"arr_{position}"))
        if port.dimensions is None and shape is None:
            raise UsageError(
                f"the input '{port.name}' declares no shape. Give one, as in: --shape {port.name}=1x8"
            )
        declared[port.name] = [ANONYMOUS] * len(shape or ()) if port.dimensions is None else port.dimensions
        for dimension, size in zip(declared[port.name], shape or (), strict=False):
            sizes[dimension].add(bounds_of(size, f"--shape {port.name}"))
    return {
        name: [
            ANONYMOUS if isinstance(dimension, str) and len(sizes[dimension]) > 1 else dimension
            for dimension in dimensions
        ]
        for name, dimensions in declared.items()
    }


def run_model(model: OnnxModel, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Builds its ops, and gives its outputs by name."""
    outputs = {}
    for declared, value in zip(model.proto.graph.output, Walker(model).run_main(inputs), strict=True):
        if not isinstance(value, Tensor):
            raise CompileError(f"the output '{declared.name}' is not a tensor, which is not supported")
        outputs[declared.name] = value
    return outputs
