"""What a text says, where torch-mlir has written another program than it was given. Neither is our code."""

import numpy as np
import torch
from torch_mlir import ir

from pipeline._frontends.mlir.torch_values import (
    RUN_TIME,
    constant_value,
    is_vtensor,
    shape_and_dtype,
    torch_name,
)
from pipeline._frontends.pytorch.arrays import numpy_dtype, to_array, to_tensor
from pipeline_ir.context import create_context, importing
from pipeline_ir.traversal import arguments_of, functions_by_name, returned_values, top_level_ops


def in_pytorch(text, *inputs):
    """Runs each op of the torch dialect as the PyTorch op that it names."""
    with importing(create_context()):
        module = ir.Module.parse(text)
        function = functions_by_name(module)["main"]
        values = dict(zip(arguments_of(function), inputs, strict=True))
        for op in top_level_ops(function):
            results = _evaluate(op, [values[operand] for operand in op.operands])
            for declared, result in zip(op.results, results, strict=True):
                values[declared] = _typed(result, declared) if is_vtensor(declared.type) else result
        return [values[result] for result in returned_values(function)]


def _evaluate(op, operands):
    name = torch_name(op)
    if name in ("prim.ListConstruct", "prim.ListUnpack", "tensor_static_info_cast"):
        return {"prim.ListConstruct": [operands], "prim.ListUnpack": operands and operands[0]}.get(
            name, operands
        )
    if len(op.results) == 1 and (known := constant_value(op.result)) is not RUN_TIME:
        return [to_tensor(np.array(known)) if isinstance(known, np.ndarray) else known]
    if not len(op.results):
        return []
    namespace, packet, overload = (*name.split("."), "default")[:3]
    target = getattr(getattr(getattr(torch.ops, namespace), packet), overload)
    names = [argument.name for argument in target._schema.arguments]
    positional, keywords = split_arguments(target, dict(zip(names, operands, strict=True)))
    results = target(*positional, **keywords)
    return results if len(op.results) > 1 else [results]


def _typed(tensor, declared):
    dtype = shape_and_dtype(declared)[1]
    return tensor if numpy_dtype(tensor.dtype) == dtype else tensor.to(getattr(torch, dtype.name))


def in_iree(text, *inputs):
    """Runs linalg. Its integers are signless, and so are the results'."""
    from iree import compiler, runtime

    flags = ["--iree-llvmcpu-target-cpu=generic", "--iree-input-demote-f64-to-f32=false"]
    binary = compiler.compile_str(
        text, target_backends=["llvm-cpu"], input_type="tm_tensor", extra_args=flags
    )
    results = runtime.load_vm_flatbuffer(binary, driver="local-sync").main(*map(to_array, inputs))
    return [to_tensor(np.array(x.to_host())) for x in (results if isinstance(results, tuple) else [results])]


def split_arguments(op, arguments):
    """The positional arguments, and the keywords."""
    keywords = [argument.name for argument in op._schema.arguments if argument.kwarg_only]
    positional = tuple(value for name, value in arguments.items() if name not in keywords)
    return positional, {name: arguments[name] for name in keywords}
