"""ml_program's globals and TOSA's variables: constants if they are only read, and else state."""

from torch_mlir import ir

from pipeline._frontends.common.functions import functions, module_ops
from pipeline._frontends.mlir.dialects.control_flow import convert_to_scf
from pipeline._frontends.mlir.stablehlo.carried import simplify_carried
from pipeline._frontends.mlir.variables import Variable
from pipeline_ir import signature
from pipeline_ir.attributes import INITIAL, STATE
from pipeline_ir.build import attributes_of, create
from pipeline_ir.constants import make_attribute, read_attribute
from pipeline_ir.context import run_passes
from pipeline_ir.control import function_of
from pipeline_ir.editing import before, replace_op
from pipeline_ir.traversal import body_of, nested_ops, symbol_name

_STORE = "ml_program.global_store"
_ACCESSES = ("ml_program.global_load", "ml_program.global_load_const", _STORE)


def legalize_globals(module: ir.Module) -> None:
    if any(op.operation.name == "tosa.variable" for op in module.body.operations):
        run_passes(module, "tosa-to-mlprogram")
    declared = [op.operation for op in module.body.operations if op.operation.name == "ml_program.global"]
    if not declared:
        return
    for function in functions(module):
        if any(op.name in _ACCESSES and op.parent != function for op in nested_ops(function)):
            simplify_carried(function)
            convert_to_scf(function)
    accesses: dict[str, list[ir.Operation]] = {symbol_name(declaration): [] for declaration in declared}
    for op in module_ops(module):
        if op.name in _ACCESSES:
            accesses[op.attributes["global"].value].append(op)
    for declaration in declared:
        ops = accesses[symbol_name(declaration)]
        value = attributes_of(declaration).get("value")
        if any(op.name == _STORE for op in ops):
            for function in dict.fromkeys(map(function_of, ops)):
                _thread_state(function, declaration)
        elif value is not None:
            for op in ops:
                with before(op):
                    replace_op(op, create("arith.constant", op.result.type, attributes={"value": value}))
        elif ops:
            continue
        declaration.erase()


def _thread_state(function: ir.Operation, declaration: ir.Operation) -> None:
    def is_access(op: ir.Operation) -> bool:
        return op.name in _ACCESSES and op.attributes["global"].value == symbol_name(declaration)

    arguments = signature.argument_attributes(function)
    state, initial = STATE.entry(symbol_name(declaration)), attributes_of(declaration).get("value")
    reset = {} if initial is None else INITIAL.entry(make_attribute(read_attribute(initial)))
    argument = body_of(function).add_argument(declaration.attributes["type"].value, declaration.location)
    Variable(is_access, _STORE).thread(function, argument, state)
    signature.set_argument_attributes(function, [*arguments, state | reset])
