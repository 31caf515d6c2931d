"""The rules that a program must keep before the runtime allocates anything for it."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from pipeline._artifact.contents import Streamed
from pipeline._artifact.dtypes import ITEM_SIZES
from pipeline._artifact.manifest import Dispatch, EntryPoint, Manifest, Span, TensorInfo
from pipeline_errors import ArtifactError

MAX_BUFFER_BYTES = 4 << 30
MAX_TOTAL_BYTES = 256 << 30
MAX_BUFFERS = 4096
MAX_RANK = 32
MAX_NESTING = 32

SPIRV_MAGIC = (0x07230203).to_bytes(4, "little")
SPIRV_HEADER_BYTES = 20


def validate(manifest: Manifest, shaders: Sequence[bytes], data: Mapping[int, memoryview | Streamed]) -> None:
    _validate_buffers(manifest, data)
    _validate_kernels(manifest, shaders)
    _require(bool(manifest.entry_points), "there is no entry point")
    _require_distinct("entry point", (entry.name for entry in manifest.entry_points))
    _require_distinct("state", (tensor.name for tensor in manifest.state))
    for tensor in manifest.state:
        _validate_tensor(manifest, tensor, f"state {tensor.name!r}")
        _require_kind(manifest, tensor.span, "state", f"state {tensor.name!r}")
        _require(not tensor.ranges, f"state {tensor.name!r} has a range of sizes")
    for entry in manifest.entry_points:
        _validate_entry_point(manifest, entry)


def _validate_buffers(manifest: Manifest, data: Mapping[int, memoryview | Streamed]) -> None:
    sizes = [buffer.size for buffer in manifest.buffers]
    _require(len(sizes) <= MAX_BUFFERS, f"there are {len(sizes)} buffers, past the limit of {MAX_BUFFERS}")
    for index, size in enumerate(sizes):
        _require(
            size <= MAX_BUFFER_BYTES,
            f"buffer {index} takes {size:,} bytes, past the limit of {MAX_BUFFER_BYTES >> 30} GiB",
        )
    _require(
        sum(sizes) <= MAX_TOTAL_BYTES,
        f"the memory plan takes {sum(sizes):,} bytes, past the limit of {MAX_TOTAL_BYTES >> 30} GiB",
    )
    for index, contents in data.items():
        _require(0 <= index < len(sizes), f"there is data for buffer {index}, which does not exist")
        _require(contents.nbytes <= sizes[index], f"the data of buffer {index} is larger than the buffer")


def _validate_kernels(manifest: Manifest, shaders: Sequence[bytes]) -> None:
    _require(len(shaders) == len(manifest.kernels), "the kernels and the shaders differ in number")
    for index, (kernel, code) in enumerate(zip(manifest.kernels, shaders, strict=True)):
        is_spirv = code.startswith(SPIRV_MAGIC) and len(code) > SPIRV_HEADER_BYTES and len(code) % 4 == 0
        _require(is_spirv, f"kernel {index} is not SPIR-V")
        _require(kernel.workgroup > 0, f"kernel {index} has an empty workgroup")
        _require(kernel.subgroup.bit_count() <= 1, f"kernel {index}'s subgroup size is not a power of two")


def _validate_entry_point(manifest: Manifest, entry: EntryPoint) -> None:
    _require_distinct("input", (tensor.name for tensor in entry.inputs))
    for tensor in entry.inputs:
        _validate_tensor(manifest, tensor, f"input {tensor.name!r}")
        _require_kind(manifest, tensor.span, "arena", f"input {tensor.name!r}")
    changed = [change.input for change in entry.changes]
    _require(all(at < len(entry.inputs) for at in changed), "a change names an input that does not exist")
    _require(changed == sorted(set(changed)), "the changes are not in the order of their inputs")
    for tensor in entry.produced:
        _validate_tensor(manifest, tensor, f"result {tensor.name!r}")
    for check in entry.checks:
        _validate_word(manifest, check.span, "a check")
    _validate_sizes(manifest, entry)
    for value in entry.values:
        _validate_span(manifest, value.span, "a value of the memory plan")
    for dispatch in entry.dispatches:
        _validate_dispatch(manifest, entry, dispatch)
    _validate_controls(manifest, entry)
    _validate_order_of_measures(entry)


def _validate_sizes(manifest: Manifest, entry: EntryPoint) -> None:
    for position, formula in enumerate(entry.formulas):
        what = f"formula {position}"
        if formula.op == "axis":
            _require(0 <= formula.left < len(entry.inputs), f"{what} names an input that does not exist")
            rank = len(entry.inputs[formula.left].shape)
            _require(0 <= formula.right < rank, f"{what} names an axis that does not exist")
        elif formula.op not in ("constant", "measured"):
            is_ordered = 0 <= formula.left < position and 0 <= formula.right < position
            _require(is_ordered, f"{what} uses one that does not come before it")
    for tensor in entry.inputs + entry.outputs:
        what, axes = f"a range of {tensor.name!r}", [range_.axis for range_ in tensor.ranges]
        _require(len(set(axes)) == len(axes), f"{what} shares its axis with another")
        for range_ in tensor.ranges:
            _require(0 <= range_.axis < len(tensor.shape), f"{what} names an axis that does not exist")
            _require(0 <= range_.least <= tensor.shape[range_.axis], f"{what} is empty")
            _require_formulas(entry, [range_.formula], what)
    for word in entry.sizes:
        _validate_word(manifest, word.span, "a size")
        _require_formulas(entry, [word.formula], "a size")
    _require_formulas(entry, [condition.formula for condition in entry.conditions], "a condition")


def _validate_controls(manifest: Manifest, entry: EntryPoint) -> None:
    depth = position = 0
    for control in entry.controls:
        _require(position <= control.before <= len(entry.dispatches), "a control is out of order")
        position = control.before
        depth += {"measure": 0, "end": -1}.get(control.kind, 1)
        _require(depth >= 0, "a control ends a loop that has not begun")
        _require(depth <= MAX_NESTING, f"loops and branches nest deeper than the limit of {MAX_NESTING}")
        if control.kind != "end":
            _require_formulas(entry, [control.formula], "a control")
        if control.waits:
            _validate_word(manifest, control.span, "a control's word")
        if control.kind == "measure":
            _require(entry.formulas[control.formula].op == "measured", "a control measures a computed size")
    _require(depth == 0, "a loop has no end")


def _validate_order_of_measures(entry: EntryPoint) -> None:
    serials = [str(formula.left) for formula in entry.formulas if formula.op == "measured"]
    if not serials:
        return
    _require_distinct("measured size", serials)
    controls = list(enumerate(entry.controls))
    first = {control.formula: at + 1 for at, control in reversed(controls) if control.kind == "measure"}
    # For each formula, how many controls a call passes before it knows the value.
    known: list[int] = []
    for position, formula in enumerate(entry.formulas):
        if formula.op == "measured":
            known.append(first.get(position, len(controls) + 1))
        else:
            is_leaf = formula.op in ("constant", "axis")
            known.append(0 if is_leaf else max(known[formula.left], known[formula.right]))

    def require_known(formulas: Iterable[int], passed: int, what: str) -> None:
        _require(all(known[at] <= passed for at in formulas), f"{what} uses a size before it is measured")

    require_known((range_.formula for tensor in entry.inputs for range_ in tensor.ranges), 0, "an input")
    require_known((condition.formula for condition in entry.conditions), 0, "a condition")
    results = (range_.formula for tensor in entry.outputs for range_ in tensor.ranges)
    require_known(results, len(controls), "a result")
    for at, control in controls:
        if control.kind in ("repeat", "while"):
            require_known([control.formula], at, "a loop")
    places = [control.before for control in entry.controls]
    for at, dispatch in enumerate(entry.dispatches):
        formulas = dispatch.live_grid + dispatch.live_work
        require_known(formulas, bisect_right(places, at), f"dispatch {dispatch.name!r}")


def _validate_word(manifest: Manifest, span: Span, what: str) -> None:
    _validate_span(manifest, span, what)
    _require_kind(manifest, span, "arena", what)
    _require(span.size >= 4, f"{what} is smaller than a word")


def _validate_dispatch(manifest: Manifest, entry: EntryPoint, dispatch: Dispatch) -> None:
    what = f"dispatch {dispatch.name!r}"
    _require(dispatch.kernel < len(manifest.kernels), f"{what} names a kernel that does not exist")
    _require(bool(dispatch.bindings), f"{what} binds nothing")
    _require(len(dispatch.live_grid) in (0, 3), f"the live_grid of {what} is not three formulas")
    _require(len(dispatch.live_work) in (0, 2), f"the live_work of {what} is not two formulas")
    _require_formulas(entry, dispatch.live_grid + dispatch.live_work, what)
    for binding in dispatch.bindings:
        _validate_span(manifest, binding.span, f"a binding of {what}")
        _require(binding.span.size > 0, f"{what} has an empty binding")
        is_weights = manifest.buffers[binding.span.buffer].kind == "weights"
        _require(not (binding.writes and is_weights), f"{what} writes to weights")
    _require(
        all(position < len(entry.values) for position in dispatch.reads + dispatch.writes),
        f"{what} names a value that does not exist",
    )


def _validate_tensor(manifest: Manifest, tensor: TensorInfo, what: str) -> None:
    _validate_span(manifest, tensor.span, what)
    _require(tensor.dtype in ITEM_SIZES, f"{what} has the unknown type {tensor.dtype!r}")
    _require(len(tensor.shape) <= MAX_RANK, f"{what} has more than the limit of {MAX_RANK} dimensions")
    item_size = ITEM_SIZES[tensor.dtype]
    _require(math.prod(tensor.shape) * item_size <= tensor.span.size, f"{what} is larger than its span")
    # numpy refuses a huge extent even where another is zero.
    extent = math.prod(size for size in tensor.shape if size)
    _require(extent <= MAX_BUFFER_BYTES, f"{what} has dimensions past the limit")


def _validate_span(manifest: Manifest, span: Span, what: str) -> None:
    _require(span.buffer < len(manifest.buffers), f"{what} lies in a buffer that does not exist")
    _require(span.offset % 4 == 0 and span.size % 4 == 0, f"{what} is not aligned to four bytes")
    _require(span.offset + span.size <= manifest.buffers[span.buffer].size, f"{what} ends past its buffer")


def _require_formulas(entry: EntryPoint, positions: Iterable[int], what: str) -> None:
    exist = all(0 <= position < len(entry.formulas) for position in positions)
    _require(exist, f"{what} names a formula that does not exist")


def _require_kind(manifest: Manifest, span: Span, kind: str, what: str) -> None:
    _require(manifest.buffers[span.buffer].kind == kind, f"{what} lies outside the {kind} buffers")


def _require_distinct(what: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        _require(count == 1, f"more than one {what} is named {name!r}")


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise ArtifactError(message)
