"""Reading a box of a tensor, and writing one."""

from functools import partial

from pipeline._frontends.litert.node import Lowering, Node
from pipeline._frontends.litert.ops.operands import alike, ensure, integers, of_rank, of_shape
from pipeline._frontends.litert.ops.shapes import with_axis
from pipeline._tensor_ops.arithmetic import compare, where
from pipeline._tensor_ops.clamped import with_window
from pipeline._tensor_ops.computed import axis_name, elements_of, known_size, size_from
from pipeline._tensor_ops.computed_slices import as_offset, clamped_end, computed_slice, every, step_count
from pipeline._tensor_ops.conditions import require_at_most
from pipeline._tensor_ops.gather import take
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import narrowed, replace_axis, reshape, selected, sliced
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import ModelError
from pipeline_ir.sizes import Dim, least, minimum, most


def _per_axis(node: Node, position: int, count: int) -> list[Tensor]:
    integers(node, position)
    return elements_of(of_shape(node, position, (count,)))


def _slice(node: Node) -> Tensor:
    """A length of -1 runs to the end."""
    x = node[0]
    for axis, (start, count) in enumerate(
        zip(_per_axis(node, 1, x.rank), _per_axis(node, 2, x.rank), strict=True)
    ):
        size, first, length = x.shape[axis], known_size(start), known_size(count)
        if length == -1 and first is not None:
            length = size - first
        elif length is None or length == -1:
            rest = elementwise(lambda at, size: size - at, start, constant(size, start.dtype))
            count = where(compare("ne", count, -1), count, rest)
            length = size_from(count, axis_name(node.name, axis, x.rank), most=most(size))
        x = _part(x, axis, start if first is None else first, length)
    return x


def _part(x: Tensor, axis: int, start: Tensor | Dim, length: Dim) -> Tensor:
    """So many elements, which must all be there."""
    size = x.shape[axis]
    message = f"a slice of length {length} does not fit into a size of {size}"
    require_at_most(0, minimum(length, size - length), message)
    if isinstance(start, Tensor):
        return every(x, axis, as_offset(start), as_offset(1), length)
    require_at_most(0, minimum(start, size - start - length), f"from {start} on, {message}")
    return narrowed(x, axis, start, length)


def _strided_slice(node: Node) -> Tensor:
    """Entry i of the three vectors, with bit i of each mask, is one item of a subscript in Python."""
    x, count, axis = node[0], of_rank(node, 1, 1).size, 0
    kinds = [_kind(node, entry) for entry in range(count)]
    skipped = x.rank - sum(kind in ("index", "slice") for kind in kinds)
    if skipped < 0 or kinds.count("ellipsis") > 1:
        raise ModelError(f"its {count} indices do not fit a tensor of rank {x.rank}")
    entries = zip(kinds, *(_per_axis(node, position, count) for position in (1, 2, 3)), strict=True)
    for entry, (kind, start, stop, step) in enumerate(entries):
        if kind in ("index", "slice"):
            ensure(lambda pace: pace.compare("ne", 0), step, message="a slice's step cannot be zero")
        opens_start, opens_stop = (_is_set(node, mask, entry) for mask in ("beginMask", "endMask"))
        ends = None if opens_start else start, None if opens_stop else stop
        name = axis_name(node.name, entry, count)
        if kind == "index":
            x = _at_index(x, axis, constant(0) if opens_start else start)
        elif kind == "new":
            x = with_axis(x, axis)
        elif kind == "slice" and node.option("offset") and not opens_stop:
            x = _by_distance(x, axis, ends[0], stop, step, name)
        elif kind == "slice":
            x = _between(x, axis, *ends, step, name)
        axis += {"ellipsis": skipped, "index": 0}.get(kind, 1)
    return x


def _kind(node: Node, entry: int) -> str:
    masks = {"ellipsisMask": "ellipsis", "newAxisMask": "new", "shrinkAxisMask": "index"}
    return next((kind for mask, kind in masks.items() if _is_set(node, mask, entry)), "slice")


def _is_set(node: Node, mask: str, entry: int) -> bool:
    return bool(node.option(mask) >> entry & 1)


def _at_index(x: Tensor, axis: int, index: Tensor) -> Tensor:
    if (known := known_size(index)) is None or least(known) < 0 <= most(known):
        return take(x, index, axis)
    return reshape(selected(x, axis, known), replace_axis(x.shape, axis))


def _between(
    x: Tensor, axis: int, start: Tensor | None, stop: Tensor | None, step: Tensor, name: str
) -> Tensor:
    if all(end is None or end.known is not None for end in (start, stop)) and step.array is not None:
        return sliced(x, {axis: slice(*(end and known_size(end) for end in (start, stop, step)))})
    front, back = -most(x.shape[axis]) - 1, most(x.shape[axis])
    return computed_slice(
        x, axis, start or _by_sign(step, 0, back), stop or _by_sign(step, back, front), step, name
    )


def _by_sign(step: Tensor, forwards: int, backwards: int) -> Tensor:
    if step.array is not None:
        return constant(forwards if step.array > 0 else backwards)
    return where(compare("gt", step, 0), constant(forwards), backwards)


def _by_distance(
    x: Tensor, axis: int, start: Tensor | None, distance: Tensor, step: Tensor, name: str
) -> Tensor:
    """With the option `offset`, an end counts from the start. So a slice that moves can keep its length."""
    size, distance, step = x.shape[axis], as_offset(distance), as_offset(step)
    first = elementwise(partial(clamped_end, size), as_offset(start or _by_sign(step, 0, -1)), step)
    length = size_from(elementwise(step_count, as_offset(0), distance, step), name, most=most(size))
    return every(x, axis, first, step, length)


def _dynamic_update_slice(node: Node) -> Tensor:
    """A start is moved until the update fits."""
    x, update = alike(node[0], of_rank(node, 1, node[0].rank))
    return with_window(x, dict(enumerate(_per_axis(node, 2, x.rank))), update)


MOVES: dict[str, Lowering] = {
    "DYNAMIC_UPDATE_SLICE": _dynamic_update_slice,
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
}
