"""Q(cat(a, b))  →  cat(Q(a), Q(b)), each with its own slice of the scales and zero points."""

from dataclasses import dataclass

from torch_mlir import ir

from dialect_passes._moves.cat import Cat
from dialect_passes._rewriting.pattern import Declined, Pattern, Replacement
from pipeline_ir.casts import Quantize
from pipeline_ir.quantization import Quantization
from pipeline_ir.traversal import has_one_user, producer


@dataclass(frozen=True)
class _Match:
    quantize: Quantize
    cat: Cat
    parameters: list[Quantization]


def _match(op: ir.Operation) -> _Match | Declined | None:
    quantize, cat = Quantize.of(op), Cat.of(producer(op.operands[0]))
    if quantize is None or cat is None or not cat.parts:
        return None
    if not has_one_user(quantize.source):
        return Declined("the cat has other users")
    parameters = cat.split(quantize.parameters)
    return parameters if isinstance(parameters, Declined) else _Match(quantize, cat, parameters)


def _rewrite(_: ir.Operation, match: _Match) -> Replacement:
    parts = zip(match.cat.parts, match.parameters, strict=True)
    codes = [match.quantize.apply(value, parameters) for (value, _), parameters in parts]
    with match.cat.op.location:
        return match.quantize.replaced_by(match.cat.join(codes))


HOIST_OVER_CAT = Pattern("hoist-over-cat", ("quant.qcast",), _match, _rewrite, "the cat now joins codes")
