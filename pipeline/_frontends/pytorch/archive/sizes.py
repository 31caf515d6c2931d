"""A saved program's size expressions and guards, which are Python source."""

import ast
import re
from typing import Any

import sympy
from torch.utils._sympy import functions, numbers

from pipeline._frontends.pytorch.archive.members import NeedsCodeError
from pipeline._frontends.pytorch.archive.names import quotable

_OF_SYMPY = (
    *("Abs", "Add", "And", "Equality", "ExprCondPair", "GreaterThan", "Integer", "LessThan", "Mul", "Not"),
    *("Or", "Piecewise", "Pow", "Rational", "StrictGreaterThan", "StrictLessThan", "Unequality", "ceiling"),
    "floor",
)
_CLASSES = {
    **{
        name: getattr(sympy.functions.elementary.piecewise, name, None) or getattr(sympy, name)
        for name in _OF_SYMPY
    },
    **{
        name: member
        for name, member in vars(functions).items()
        if isinstance(member, type)
        and issubclass(member, sympy.Basic)
        and member.__module__ == functions.__name__
    },
}
# The only classes that are given a string, since sympy evaluates one that it takes for an expression.
_ATOMS = {"Symbol": (sympy.Symbol, r"[a-z]+[0-9]+"), "Float": (sympy.Float, r"[-+0-9.e]+")}
_CONSTANTS = {"true": sympy.true, "false": sympy.false, "oo": sympy.oo, "int_oo": numbers.int_oo}

_GUARD_FUNCTIONS = re.compile(
    r"abs|max|min|round|IsNonOverlappingAndDenseIndicator|cast_symbool_to_symint_guardless"
    r"|math\.(a?(cos|sin|tan)h?|ceil|floor|isnan|log2|sqrt|trunc)|torch\._?sym_(float|int|ite|max|min|not|sqrt)"
)
_GUARD_CONSTANTS = ("inf", "math.inf", "math.nan")
_TENSOR_METHODS = ("size", "stride", "storage_offset")


def expression(text: str) -> Any:
    """Builds what `sympy.srepr` printed. PyTorch is given the result, so it evaluates no text."""
    return _build(_parse(text, "size"), text)


def guard(text: str) -> str:
    """The guard, if it is only arithmetic on the sizes of inputs, as in `L['x'].size()[0] % 4 != 1`."""
    tree = _parse(text, "guard")
    if not _is_arithmetic(tree):
        raise NeedsCodeError(f"the guard {text!r:.120} is not arithmetic on sizes")
    return ast.unparse(tree)


def _parse(text: str, what: str) -> ast.expr:
    try:
        return ast.parse(text, mode="eval").body
    except (SyntaxError, MemoryError):
        raise NeedsCodeError(f"the {what} {text!r:.120} is not an expression") from None


def _build(node: ast.expr, text: str) -> Any:
    match node:
        case ast.Constant(int()):
            return node.value
        case ast.UnaryOp(ast.USub(), operand):
            return -_build(operand, text)
        case ast.Name(name) if name in _CONSTANTS:
            return _CONSTANTS[name]
        case ast.Call(ast.Name(name), [ast.Constant(str(atom))], keywords) if name in _ATOMS:
            kind, spelling = _ATOMS[name]
            if re.fullmatch(spelling, atom):
                return kind(atom, **{str(keyword.arg): _build(keyword.value, text) for keyword in keywords})
        case ast.Call(ast.Name(name), operands, []) if name in _CLASSES:
            return _CLASSES[name](*(_build(operand, text) for operand in operands))
    raise NeedsCodeError(f"the size {text!r:.120} is not arithmetic on sizes")


def _is_arithmetic(node: ast.expr) -> bool:
    match node:
        case ast.Constant(int() | float()):
            return True
        case ast.BinOp() | ast.BoolOp() | ast.Compare() | ast.IfExp() | ast.UnaryOp():
            return all(
                _is_arithmetic(part) for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)
            )
        case ast.Call(function, operands, []) if _GUARD_FUNCTIONS.fullmatch(ast.unparse(function)):
            return all(map(_is_arithmetic, operands))
    return _is_of_input(node) or ast.unparse(node) in _GUARD_CONSTANTS


def _is_of_input(node: ast.expr) -> bool:
    """`L` holds the inputs, which may be lists, dicts or records of tensors."""
    match node:
        case ast.Subscript(owner, ast.Constant(int() | str() as key)):
            return bool(quotable(f"[{key}]")) and _is_of_input(owner)
        case ast.Call(ast.Attribute(owner, method), [], []):
            return method in _TENSOR_METHODS and _is_of_input(owner)
        case ast.Attribute(owner, field):
            return not field.startswith("__") and _is_of_input(owner)
    return isinstance(node, ast.Name) and node.id == "L"
