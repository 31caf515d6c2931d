"""Native code for single ops, from upstream's lowerings and MLIR's ExecutionEngine."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from torch_mlir import ir
from torch_mlir.execution_engine import ExecutionEngine
from torch_mlir.passmanager import PassManager

from dialect_passes import expand_scatter
from pipeline._reference.arrays import ArrayType
from pipeline._reference.loops import count_iterations, order_loops
from pipeline._reference.narrow_floats import widen_narrow_floats
from pipeline._reference.outline import outline
from pipeline._reference.runtime_checks import add_runtime_checks
from pipeline_errors import CompileError, InputError
from pipeline_ir.accumulators import widen_accumulators
from pipeline_ir.build import apply, convert
from pipeline_ir.custom_kernel import Kernels
from pipeline_ir.dtypes import Array
from pipeline_ir.editing import replace_op
from pipeline_ir.traversal import nested_ops, symbol_name

_TO_GENERICS = "func.func(convert-elementwise-to-linalg, linalg-generalize-named-ops)"
_TO_BUFFERS = """
    one-shot-bufferize{allow-return-allocs-from-loops}, buffer-deallocation-pipeline,
    convert-bufferization-to-memref"""
_TO_LLVM = """
    func.func(convert-linalg-to-loops, arith-expand), convert-math-to-funcs,
    convert-math-to-llvm{approximate-log1p=false}, convert-math-to-libm,
    expand-strided-metadata, lower-affine, convert-scf-to-cf, finalize-memref-to-llvm,
    convert-func-to-llvm{use-bare-ptr-memref-call-conv}, convert-to-llvm, reconcile-unrealized-casts"""

# With fewer iterations, LLVM would take longer to optimise an op than the op takes to run.
_WORTH_OPTIMISING = 1 << 18
_PackedFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class Routine:
    """The code of one op. It can be called once the batch that asked for it has ended."""

    def __init__(self) -> None:
        self.failures: list[str] = []
        self.engine: ExecutionEngine
        self.code: Callable[[object], None]

    def call(self, types: Sequence[ArrayType], source: str, inputs: Sequence[Array]) -> list[Array]:
        status = np.zeros((), np.int32)
        results = [type.zeros() for type in types]
        pointers = np.array([array.ctypes.data for array in (status, *inputs, *results)], np.uintp)
        # A packed function takes the address of each of its arguments.
        addresses = pointers.ctypes.data + pointers.itemsize * np.arange(len(pointers), dtype=np.uintp)
        self.code(addresses.ctypes.data)
        if status:
            raise InputError(f"{source}: {self.failures[status - 1]}")
        return results


class Jit:
    """Compiles each distinct op once. An opaque op takes the reference of one of the `kernels` instead."""

    def __init__(self, kernels: Kernels | None = None) -> None:
        self.kernels = kernels or Kernels()
        self._routines: dict[str, Routine] = {}
        self._pending: dict[str, tuple[Routine, ir.Operation]] = {}
        self._module: ir.Module

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Compiles together all the routines that are asked for inside."""
        self._module, self._pending = ir.Module.create(), {}
        yield
        if self._pending:
            self._compile()

    def routine(self, op: ir.Operation, inputs: Sequence[ir.Value]) -> Routine:
        with ir.InsertionPoint(self._module.body):
            function = outline(op, inputs, "op")
        text = function.get_asm(use_local_scope=True, assume_verified=True)
        if text in self._routines or text in self._pending:
            function.erase()
        else:
            function.attributes["sym_name"] = ir.StringAttr.get(f"op_{len(self._pending)}")
            self._pending[text] = Routine(), function
        return self._routines.get(text) or self._pending[text][0]

    def _compile(self) -> None:
        module = self._module
        routines = {symbol_name(function): routine for routine, function in self._pending.values()}
        expand_scatter(module, checked=True)
        _run(_TO_GENERICS, module)
        brief = [
            function for function in module.body.operations if count_iterations(function) < _WORTH_OPTIMISING
        ]
        for function in brief:
            function.attributes["llvm.passthrough"] = ir.ArrayAttr.get(
                [ir.StringAttr.get("optnone"), ir.StringAttr.get("noinline")]
            )
        for function in module.body.operations:
            widen_accumulators(function)
            _widen_expm1(function)
            order_loops(function)
            widen_narrow_floats(function)
            routines[symbol_name(function)].failures = add_runtime_checks(function)
        _run(_TO_BUFFERS, module)
        _copy_views_in_loops(module)
        _run(_TO_LLVM, module)
        _refuse_leftovers(module)
        engine = ExecutionEngine(module, opt_level=2 if len(brief) < len(routines) else 0)
        for name, routine in routines.items():
            address = engine.raw_lookup(name)
            if not address:
                raise CompileError(
                    "the reference needs a maths function that it cannot find. A Vulkan driver's own LLVM "
                    "can hide them: import torch_mlir.ir before you open a device"
                )
            routine.engine, routine.code = engine, _PackedFunction(address)
        self._routines |= {text: routine for text, (routine, _) in self._pending.items()}


def _run(passes: str, module: ir.Module) -> None:
    try:
        PassManager.parse(f"builtin.module({passes})").run(module.operation)
    except ir.MLIRError as error:
        causes = "; ".join(diagnostic.message for diagnostic in error.error_diagnostics)
        raise CompileError(f"the reference cannot run this model: {causes}") from error


def _widen_expm1(function: ir.Operation) -> None:
    """Upstream lowers it to exp(x) - 1, which in f32 loses a small x."""
    for op in nested_ops(function):
        if op.name == "math.expm1":
            with ir.InsertionPoint(op):
                wide = apply(op.name, convert(op.operands[0], "f64"))
                replace_op(op, convert(wide, op.result.type))


def _copy_views_in_loops(module: ir.Module) -> None:
    """A strided `memref.copy` calls a runner library that the wheel lacks."""
    for op in nested_ops(module.operation):
        if op.name == "memref.copy" and any(
            isinstance(buffer.type.layout, ir.StridedLayoutAttr) or 0 in buffer.type.shape
            for buffer in op.operands
        ):
            element = op.operands[0].type.element_type
            segments = {"operandSegmentSizes": ir.DenseI32ArrayAttr.get([1, 1])}
            with ir.InsertionPoint(op):
                copy = ir.Operation.create("linalg.copy", [], list(op.operands), segments, regions=1)
            body = copy.regions[0].blocks.append(element, element)
            ir.Operation.create("linalg.yield", [], [body.arguments[0]], ip=ir.InsertionPoint(body))
            op.erase()


def _refuse_leftovers(module: ir.Module) -> None:
    names = {op.name for op in nested_ops(module.operation) if not op.name.startswith(("llvm.", "builtin."))}
    if names:
        raise CompileError(f"the reference cannot run {', '.join(sorted(names))}")
