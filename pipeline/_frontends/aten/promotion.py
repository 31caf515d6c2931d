"""The type in which PyTorch computes an op. Types go by name, which numpy and PyTorch agree on."""

from pipeline._frontends.aten import POINTWISE

HALVES = ("float16", "bfloat16")
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge", "isnan", "isinf", "signbit")
_QUARTERS = ("float8_e4m3fn", "float8_e5m2")
_JOINS = ("cat", "copy", "index_put", "scatter", "select_scatter", "slice_scatter")
_SUMS = (
    *("sum", "prod", "mean", "cumsum", "cumprod", "logcumsumexp", "scatter_add", "scatter_reduce"),
    *("avg_pool2d", "avg_pool3d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d"),
    *("_softmax", "native_layer_norm", "cummax", "cummin"),
)
# The ops whose operands are brought to one type first.
PROMOTING = frozenset((*POINTWISE, *_JOINS, *_SUMS))
# PyTorch computes these on 16-bit floats as they are. Any other op computes in f32, and rounds once.
_IN_HALF = (
    *(*COMPARISONS, *_JOINS, "add", "sub", "mul", "div", "fmod", "remainder"),
    *("neg", "abs", "relu", "where", "clamp", "maximum", "minimum"),
)
# On booleans, these ask whether the result for integers is other than zero.
_COUNTING = ("add", "mul", "pow", "sum", "prod", "cumsum", "cumprod", "scatter_add", "scatter_reduce")


def keeps_factor_in_f32(op: str, common: str, factor_rank: int) -> bool:
    """A number that multiplies or divides 16-bit floats is not rounded to their type first."""
    return common in HALVES and op in ("mul", "div") and not factor_rank


def computing_type(op: str, common: str, *, has_factor: bool) -> str:
    """For operands of the type `common`. A factor is an `alpha` other than 1, or one that is kept in f32."""
    if (common in HALVES and (has_factor or op not in _IN_HALF)) or (common in _QUARTERS and op == "mul"):
        return "float32"
    return "int32" if common == "bool" and op in _COUNTING else common
