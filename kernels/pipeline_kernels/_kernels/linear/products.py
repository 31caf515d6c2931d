"""A few steps of a tile's sum: reading the operands, multiplying them, and writing the sums out."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from pipeline_kernels._analysis.index import Index
from pipeline_kernels._codegen.builder import KernelBuilder
from pipeline_kernels._codegen.codes import every_byte
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.lowering import packed_dot
from pipeline_kernels._codegen.packing import pack_bytes
from pipeline_kernels._codegen.registers import Reg
from pipeline_kernels._kernels.linear.problem import Linear
from pipeline_kernels._kernels.linear.tiles import Line, Tile

# How many steps are decoded at once. The loads are still shared, but few values wait in registers.
_STEPS = 4
# Gives the factors of the products, from some elements of each of a tile's weights.
Decoder = Callable[[Iterable[list[Reg]]], list[list[Reg]]]


def add_products(
    kernel: Kernel,
    tile: Tile,
    group: Index,
    start: Index,
    count: int,
    sums: list[Reg],
    *,
    packed: bool,
    decode: Decoder = list,
) -> list[Reg]:
    """Takes `count` steps of a group, straight from memory. `sums` may end with the totals of the rows."""
    size = tile.height * len(tile.weights)
    sums, row_totals = sums[:size], sums[size:]
    for done in range(0, count, _STEPS):
        steps = (group, start + done, min(_STEPS, count - done))
        left, right = (read(kernel, tile, x, *steps, packed=packed) for x in (tile.inputs, tile.weights))
        sums = multiply(kernel.b, sums, left, decode(right), packed=packed)
        rows = zip(row_totals, read(kernel, tile, tile.inputs, *steps, packed=packed), strict=False)
        row_totals = [add_up(total, values, packed=packed) for total, values in rows]
    return sums + row_totals


def read(
    kernel: Kernel,
    tile: Tile,
    lines: Iterable[Line],
    group: Index,
    start: Index,
    count: int,
    *,
    packed: bool = False,
    as_floats: bool = False,
) -> Iterator[list[Reg]]:
    """For each row or column in `lines`, `count` elements along the sum. If `packed`, four to a register."""
    for operand, line in lines:
        values = [tile.linear.read(kernel, operand, tile.batch, line, group, start + n) for n in range(count)]
        if as_floats:
            values = [as_float(value) for value in values]
        yield pack_bytes(values) if packed else values


def multiply(
    b: KernelBuilder,
    sums: Sequence[Reg],
    left: Iterable[list[Reg]],
    right: Sequence[list[Reg]],
    *,
    packed: bool,
) -> list[Reg]:
    """Adds the product of each row and each column to a tile. Where `packed`, a register is four bytes."""
    results: list[Reg] = []
    for row in left:
        totals = list(sums[len(results) :][: len(right)])
        # All columns take a step before any takes the next, so neighbouring instructions are independent.
        for x, ws in zip(row, zip(*right, strict=True), strict=True):
            totals = [
                _multiply_add(b, x, w, total, packed=packed) for w, total in zip(ws, totals, strict=True)
            ]
        results += totals
    return results


def _multiply_add(b: KernelBuilder, x: Reg, w: Reg, total: Reg, *, packed: bool) -> Reg:
    if total.kind == "f32":
        return b.apply("math.fma", x, w, total)
    return total + (packed_dot(x, w) if packed else x * w)


def add_up(total: Reg, values: Iterable[Reg], *, packed: bool) -> Reg:
    """Adds inputs to their group's total. Where `packed`, a register is four bytes."""
    for value in values:
        if total.kind == "f32":
            total = value if total.constant == 0 else total.builder.apply("arith.addf", total, value)
        else:
            total += packed_dot(value, total.builder.constant(every_byte(1))) if packed else value
    return total


def add_each(mine: list[Reg], theirs: list[Reg]) -> list[Reg]:
    return [x + y for x, y in zip(mine, theirs, strict=True)]


def as_float(value: Reg) -> Reg:
    return value if value.kind == "f32" else value.builder.pure("arith.sitofp", "f32", value)


def write_run(
    kernel: Kernel, linear: Linear, batch: Index, row: Index, first: Index, sums: Sequence[Reg], lane: Index
) -> None:
    """Runs the epilogue on an aligned run of columns. `sums` has each column's partners side by side.

    Invocations that differ in `lane` have the neighbouring runs.
    """
    b, sizes, partners = kernel.b, linear.sizes, len(linear.contractions)
    count = len(sums) // partners
    runs = -(-sizes.columns // count)
    is_inside = b.below(row, sizes.rows) & b.below(first // count, runs)
    row, first = row.clamp(0, sizes.rows - 1), (first // count).clamp(0, runs - 1) * count
    elements = [
        (
            (batch, row, (first + n).clamp(0, sizes.columns - 1)),
            sums[n * partners :][:partners],
            is_inside & b.below(first + n, sizes.columns),
        )
        for n in range(count)
    ]
    linear.write(kernel, elements, lane)
