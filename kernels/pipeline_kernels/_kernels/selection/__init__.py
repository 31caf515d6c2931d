"""Which kernel a dispatch gets, and for a range of sizes which variants."""

from dataclasses import replace
from functools import partial

from torch_mlir import ir

from pipeline_errors import UsageError
from pipeline_ir.attributes import CONFIG, KEPT, KERNEL, ROWS
from pipeline_ir.attributes.records import Configuration
from pipeline_ir.ranges import symbols_in
from pipeline_ir.sizes import Dim, maximum
from pipeline_ir.traversal import top_level_ops
from pipeline_kernels._analysis.attention import Attention
from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._analysis.custom import custom_op, is_custom_dispatch
from pipeline_kernels._analysis.variants import Variant, set_variants
from pipeline_kernels._kernels.attention import choice as attention
from pipeline_kernels._kernels.choice import Choice
from pipeline_kernels._kernels.config import Config
from pipeline_kernels._kernels.custom.launch import CustomConfig
from pipeline_kernels._kernels.depthwise import choice as depthwise
from pipeline_kernels._kernels.elementwise import choice as elementwise
from pipeline_kernels._kernels.linear import choice as linear
from pipeline_kernels._kernels.linear.problem import Linear
from pipeline_kernels._kernels.linear.tiled_defaults import needs_tall_tiles
from pipeline_kernels._kernels.reductions import choice as reductions
from pipeline_kernels._kernels.selection.samples import row_limits, samples
from pipeline_kernels._options import KernelOptions

_TUNABLE_FAMILIES = (*linear.FAMILIES, *depthwise.FAMILIES, *attention.FAMILIES)
FAMILIES: dict[str, type[Config]] = {
    config.family: config for config in (*elementwise.FAMILIES, *reductions.FAMILIES, *_TUNABLE_FAMILIES)
}
# The fields that a tuning file may set, with their types.
_TUNABLE = {name: type(value) for config in _TUNABLE_FAMILIES for name, value in config().fields().items()}


def select_kernel(dispatch: ir.Operation, options: KernelOptions) -> None:
    """Records on a dispatch the kind of its kernel, and its variants."""
    rows, choices = choose(dispatch, options)
    KERNEL.set(dispatch, next(filter(None, map(KEPT.get, top_level_ops(dispatch))), choices[0].kind))
    variants = list[Variant]()
    for choice in choices:
        configuration = _tuned(choice, options).configuration()
        if variants and variants[-1].configuration == configuration:
            variants.pop()
        variants.append(Variant(configuration, choice.problem, choice.row_limit))
    set_variants(dispatch, variants)
    if len(variants) > 1:
        ROWS.set(dispatch, rows)


def choose(dispatch: ir.Operation, options: KernelOptions) -> tuple[Dim, list[Choice]]:
    """The number of rows, and a choice for each part of its range, from the fewest rows on."""
    if is_custom_dispatch(dispatch):
        return 0, [Choice(custom_op(dispatch).name, CustomConfig())]
    contractions, symbols, target = Contraction.all_in(dispatch), symbols_in(dispatch), options.target
    if found := Attention.find(dispatch):
        rows, choose_for = found.extents[1].valid, partial(attention.choose_attention, found, options)
    elif contractions and not contractions[0].is_depthwise:
        linears = Linear.all_in(dispatch)
        rows = maximum(*(part.counts[1] for part in linears))
        choose_for = partial(linear.choose_linear, contractions, linears, options)
    elif contractions:
        return 0, [depthwise.choose_depthwise(contractions, target, tuple(symbol.most for symbol in symbols))]
    else:
        choice = reductions.choose_reduction(dispatch, target)
        return 0, [choice or elementwise.choose_elementwise(dispatch, target)]
    if not symbols:
        return rows, [choose_for(())]
    limits = row_limits(
        target, needs_tall_tiles=any(map(needs_tall_tiles, contractions)), is_linear=not found
    )
    parts = samples(rows, symbols, limits)
    return rows, [replace(choose_for(sample), row_limit=limit, sample=sample) for limit, sample in parts]


def configs_of(dispatch: ir.Operation) -> list[Config]:
    """One for each variant. An unknown family or field, as from an edit, is a `CompileError`."""
    try:
        return [_read(configuration) for configuration in CONFIG.of(dispatch)]
    except ValueError as error:
        raise CONFIG.refusal(error, dispatch) from None


def _read(configuration: Configuration) -> Config:
    if configuration.family == CustomConfig.family:
        return CustomConfig.read(configuration)
    if configuration.family not in FAMILIES:
        raise ValueError(
            f"there is no kernel {configuration.family!r}. The kernels are {', '.join(FAMILIES)}"
        )
    return FAMILIES[configuration.family].read(configuration)


def _tuned(choice: Choice, options: KernelOptions) -> Config:
    changes = options.tuning.get(choice.problem, options.tuning.get("*", {})) if choice.problem else {}
    if wrong := [name for name, value in changes.items() if type(value) is not _TUNABLE.get(name)]:
        raise UsageError(f"the tuning for {choice.problem} has a wrong or unknown {wrong[0]!r}")
    return choice.tuned(changes, options) if changes else choice.default
