"""Reading sizes and extents back from the text that `size_text` and `extent_text` give."""

import ast
from functools import lru_cache

from pipeline_ir.sizes.extent import Extent, Subaxis
from pipeline_ir.sizes.size import OPS, Dim, Symbols

_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//"}


@lru_cache(maxsize=4096)
def parse_size(text: str, symbols: Symbols) -> Dim:
    """Raises a `ValueError` for any other text, such as one from IR that was edited."""
    slots = {f"s{slot}": symbol for slot, symbol in enumerate(symbols)}
    refusal = ValueError(f"{text!r} is not a size, whose symbols here are [{', '.join(slots)}]")

    def value(node: ast.expr) -> Dim:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name) if name in slots:
                return slots[name].size
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return OPS[_OPERATORS[type(op)]](value(left), value(right))
            case ast.Call(ast.Name("min" | "max" as name), [left, right], []):
                return OPS[name](value(left), value(right))
        raise refusal

    try:
        return value(ast.parse(text.strip(), mode="eval").body)
    except SyntaxError:
        raise refusal from None


@lru_cache(maxsize=1024)
def parse_extent(text: str, symbols: Symbols) -> Extent:
    subaxes = []
    for part in text.split("; "):
        valid, _, padded = part.rpartition(" of ")
        subaxes.append(Subaxis(int(padded), parse_size(valid or padded, symbols)))
    return Extent(tuple(subaxes))
