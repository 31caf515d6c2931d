"""Builders for upstream ops, at the current insertion point and location."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import numpy.typing as npt
from torch_mlir import ir

from pipeline_ir.dtypes import DType, bit_width, is_float, type_name
from pipeline_ir.remembering import remembered
from pipeline_ir.sizes import Dim
from pipeline_ir.sizes.dynamic import build_dynamic, sizes_of, type_shape
from pipeline_ir.traversal import symbol_name
from pipeline_ir.values import element_name, type_of

DYNAMIC = ir.ShapedType.get_dynamic_size()

# An element type, its name in MLIR, or numpy's type for it.
Element = ir.Type | npt.DTypeLike
# An indexing map, or for short the loop that indexes each dimension.
Indexing = ir.AffineMap | Sequence[int | ir.AffineExpr]
Body = Callable[..., ir.Value | Sequence[ir.Value]]


def create(
    name: str,
    result: ir.Type,
    operands: Sequence[ir.Value] = (),
    attributes: Mapping[str, ir.Attribute] | None = None,
) -> ir.Value:
    """Any op with one result and no region."""
    return ir.Operation.create(name, [result], list(operands), dict(attributes or {})).result


def attributes_of(op: ir.Operation) -> dict[str, ir.Attribute]:
    """An op's attributes, to build another like it."""
    return {name: op.attributes[name] for name in op.attributes}


def i64_attribute(value: int) -> ir.Attribute:
    return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value)


_parse_type = remembered(ir.Type.parse)


def as_type(element: Element) -> ir.Type:
    if isinstance(element, ir.Type):
        return element
    return _parse_type(element if isinstance(element, str) else type_name(element), ir.Context.current)


def tensor_type(shape: Sequence[int], element: Element) -> ir.Type:
    return ir.RankedTensorType.get(list(shape), as_type(element))


def scalar(value: float, element: Element) -> ir.Value:
    element = as_type(element)
    name = element_name(element)
    if is_float(name):
        attribute = ir.FloatAttr.get(element, float(value))
    else:
        half = 1 << (bit_width(name) - 1)
        attribute = ir.IntegerAttr.get(element, (int(value) + half) % (2 * half) - half)
    return create("arith.constant", element, attributes={"value": attribute})


def index(value: int) -> ir.Value:
    return scalar(value, "index")


def apply(name: str, *operands: ir.Value) -> ir.Value:
    """An op such as `arith.addf`, `math.exp` or `arith.select`, whose result has its last operand's type."""
    return create(name, operands[-1].type, operands)


def convert(value: ir.Value, element: ir.Type | str, *, signed: bool = True) -> ir.Value:
    """A scalar in another type. `signed` says how the integer side reads."""
    source, target = type_of(value), element if isinstance(element, str) else element_name(element)
    if source == target:
        return value
    sign = "si" if signed else "ui"
    widens = bit_width(source) < bit_width(target)
    if "index" in (source, target):
        name = "index_cast" if signed else "index_castui"
    elif is_float(source) and is_float(target):
        if bit_width(source) == bit_width(target):
            return convert(convert(value, "f32"), element)
        name = "extf" if widens else "truncf"
    elif is_float(source):
        name = f"fpto{sign}"
    elif is_float(target):
        name = f"{sign}tofp"
    else:
        name = f"ext{sign}" if widens else "trunci"
    return create(f"arith.{name}", as_type(element), [value])


def to_index(value: ir.Value) -> ir.Value:
    return convert(value, "index")


def astype(value: ir.Value, dtype: npt.DTypeLike, source: DType | None = None) -> ir.Value:
    """`convert`, with the signs of numpy's types. `source` is needed only where the value is unsigned."""
    if isinstance(value.type, ir.IndexType):
        value = convert(value, "i64")
    integer = np.dtype(dtype) if is_float(str(value.type)) else source
    unsigned = str(value.type) == "i1" or (integer is not None and integer.name.startswith("u"))
    return convert(value, type_name(dtype), signed=not unsigned)


def loop_index(loop: int) -> ir.Value:
    """`linalg.index`, inside a generic's body."""
    dim = i64_attribute(loop)
    return create("linalg.index", ir.IndexType.get(), attributes={"dim": dim})


def apply_affine(expr: ir.AffineExpr, *dims: ir.Value) -> ir.Value:
    """The back end can bound and simplify such an index. One from `arith` ops is opaque to it."""
    mapping = ir.AffineMapAttr.get(ir.AffineMap.get(len(dims), 0, [expr]))
    return create("affine.apply", ir.IndexType.get(), dims, {"map": mapping})


def extract(tensor: ir.Value, indices: Sequence[ir.Value]) -> ir.Value:
    return create("tensor.extract", tensor.type.element_type, [tensor, *indices])


def empty(shape: Sequence[Dim], element: Element) -> ir.Value:
    return create("tensor.empty", tensor_type(type_shape(shape), element), build_dynamic(shape))


def empty_like(tensor: ir.Value, element: Element) -> ir.Value:
    return empty(sizes_of(tensor), element)


def fill(shape: Sequence[Dim], value: ir.Value) -> ir.Value:
    return structured("linalg.fill", [value], [empty(shape, value.type)], lambda x, _: x).result


def indexing_map(loops: int, indexing: Indexing) -> ir.AffineMap:
    if isinstance(indexing, ir.AffineMap):
        return indexing
    results = [ir.AffineDimExpr.get(entry) if isinstance(entry, int) else entry for entry in indexing]
    return ir.AffineMap.get(loops, 0, results)


def generic(
    inputs: Sequence[ir.Value],
    outputs: Sequence[ir.Value],
    maps: Sequence[Indexing],
    body: Body,
    iterators: Sequence[str] | None = None,
) -> list[ir.Value]:
    """A `linalg.generic`. `body` takes a scalar for each input and output, and returns those to yield.

    Without `iterators`, there is one parallel loop for each dimension of the first output.
    """
    if iterators is None:
        iterators = ["parallel"] * outputs[0].type.rank
    keys = tuple(indexing if isinstance(indexing, ir.AffineMap) else tuple(indexing) for indexing in maps)
    return list(
        structured(
            "linalg.generic", inputs, outputs, body, _loops(ir.Context.current, keys, tuple(iterators))
        ).results
    )


@remembered
def _loops(
    _: ir.Context, maps: tuple[Indexing, ...], iterators: tuple[str, ...]
) -> Mapping[str, ir.Attribute]:
    return {
        "indexing_maps": ir.ArrayAttr.get(
            [ir.AffineMapAttr.get(indexing_map(len(iterators), indexing)) for indexing in maps]
        ),
        "iterator_types": ir.ArrayAttr.get(
            [ir.Attribute.parse(f"#linalg.iterator_type<{kind}>") for kind in iterators]
        ),
    }


def elementwise(inputs: Sequence[ir.Value], element: Element, body: Callable[..., ir.Value]) -> ir.Value:
    """`body` of corresponding elements, with numpy's broadcasting."""
    shapes = [value.type.shape for value in inputs]
    if all(shape == shapes[0] for shape in shapes):
        output = empty_like(inputs[0], element)
    else:
        output = empty(_broadcast_sizes(inputs), element)
    maps = [broadcast_indexing(shape, output.type.shape) for shape in (*shapes, output.type.shape)]
    return generic(inputs, [output], maps, lambda *args: body(*args[:-1]))[0]


def _broadcast_sizes(inputs: Sequence[ir.Value]) -> Sequence[Dim]:
    """A `?` never stands for a 1 that broadcasts."""
    shapes = [value.type.shape for value in inputs]
    known = np.broadcast_shapes(*([1 if size == DYNAMIC else size for size in shape] for shape in shapes))
    sizes: list[Dim] = list(known)
    for value, shape in zip(inputs, shapes, strict=True):
        for dim, size in enumerate(shape, -len(shape)):
            if size == DYNAMIC and sizes[dim] == 1:
                sizes[dim] = sizes_of(value)[dim]
    return sizes


def generate(shape: Sequence[Dim], element: Element, body: Callable[[list[ir.Value]], ir.Value]) -> ir.Value:
    """The tensor whose element at each index is `body(index)`."""
    loops = range(len(shape))
    return generic([], [empty(shape, element)], [loops], lambda _: body(list(map(loop_index, loops))))[0]


def broadcast_indexing(
    shape: Sequence[int], target: Sequence[int], loops: Sequence[int] | None = None
) -> list[int | ir.AffineExpr]:
    """The indices that broadcast `shape` to `target`. `loops` has the loop of each dimension of `target`."""
    loops = range(len(target)) if loops is None else loops
    return [
        loops[dimension] if size != 1 or target[dimension] == 1 else ir.AffineConstantExpr.get(0)
        for dimension, size in enumerate(shape, len(target) - len(shape))
    ]


def structured(
    name: str,
    inputs: Sequence[ir.Value],
    outputs: Sequence[ir.Value],
    body: Body,
    attributes: Mapping[str, ir.Attribute] | None = None,
) -> ir.Operation:
    """Any linalg op, named or generic, with its region."""
    attributes = dict(attributes or {})
    if name not in ("linalg.transpose", "linalg.broadcast", "linalg.map"):
        attributes["operandSegmentSizes"] = ir.DenseI32ArrayAttr.get([len(inputs), len(outputs)])
    operands = [*inputs, *outputs]
    op = ir.Operation.create(name, [output.type for output in outputs], operands, attributes, regions=1)
    types = [getattr(type_ := operand.type, "element_type", type_) for operand in operands]
    block = op.regions[0].blocks.append(*types)
    with ir.InsertionPoint(block):
        results = body(*block.arguments)
        ir.Operation.create("linalg.yield", [], [results] if isinstance(results, ir.Value) else list(results))
    return op


def for_loop(
    start: ir.Value, stop: ir.Value, carried: Sequence[ir.Value], body: Callable[..., Sequence[ir.Value]]
) -> list[ir.Value]:
    """An `scf.for`. `body` takes the index and the carried values, and returns their next ones."""
    types = [value.type for value in carried]
    op = ir.Operation.create("scf.for", types, [start, stop, index(1), *carried], regions=1)
    block = op.regions[0].blocks.append(ir.IndexType.get(), *types)
    with ir.InsertionPoint(block):
        ir.Operation.create("scf.yield", [], list(body(*block.arguments)))
    return list(op.results)


def define_function(
    name: str, types: Sequence[ir.Type], body: Callable[..., Sequence[ir.Value]], visibility: str = "private"
) -> ir.Operation:
    function = ir.Operation.create("func.func", regions=1)
    function.attributes["sym_name"] = ir.StringAttr.get(name)
    function.attributes["sym_visibility"] = ir.StringAttr.get(visibility)
    block = function.regions[0].blocks.append(*types)
    with ir.InsertionPoint(block):
        results = list(body(*block.arguments))
        ir.Operation.create("func.return", [], results)
    function.attributes["function_type"] = ir.TypeAttr.get(
        ir.FunctionType.get(list(types), [x.type for x in results])
    )
    return function


def call(function: ir.Operation, operands: list[ir.Value]) -> list[ir.Value]:
    callee = {"callee": ir.FlatSymbolRefAttr.get(symbol_name(function))}
    return list(
        ir.Operation.create(
            "func.call", function.attributes["function_type"].value.results, operands, callee
        ).results
    )
