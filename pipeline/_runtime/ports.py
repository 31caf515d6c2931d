"""How the host reaches an entry point's tensors and words: in place, or by way of a staging buffer."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pipeline._artifact.formulas import sized_tensor
from pipeline._artifact.manifest import EntryPoint, Span, TensorInfo
from pipeline._runtime.arrays import Array, view_as
from pipeline._runtime.commands import Place
from pipeline._runtime.memory import DeviceBuffer, round_up
from pipeline._runtime.program import LoadedProgram
from pipeline_errors import InputError

STAGING_ALIGNMENT = 64


class Copy(NamedTuple):
    source: Place
    destination: Place
    size: int


class Port(NamedTuple):
    # The bytes on the device where those are mapped, and otherwise their copy at `staging`.
    view: Array
    place: Place
    staging: Place | None

    def holding(self, shape: tuple[int, ...], dtype: str) -> "Port":
        return Port(view_as(self.view, shape, dtype), self.place, self.staging)


def uploads(ports: Iterable[Port]) -> list[Copy]:
    return [Copy(port.staging, port.place, port.view.nbytes) for port in ports if port.staging]


def downloads(ports: Iterable[Port]) -> list[Copy]:
    return [Copy(port.place, port.staging, port.view.nbytes) for port in ports if port.staging]


class Ports:
    """Those of one entry point. A word is a memoryview of one element, which is quicker than an array."""

    def __init__(self, program: LoadedProgram, entry: EntryPoint, staging: DeviceBuffer | None) -> None:
        self._entry = entry
        self._inputs, self._produced, *words = _open(program, entry, staging)
        checks, sizes, controls = ([port.holding((1,), "uint32") for port in group] for group in words)
        self.checks, self.sizes = ([port.view.data for port in group] for group in (checks, sizes))
        self.controls = dict(zip(_control_words(entry), (port.view.data for port in controls), strict=True))
        self.word_uploads, self.word_downloads = uploads(checks + sizes), downloads(checks + controls)

    def inputs(self, values: Sequence[int]) -> list[Port]:
        return _sized(self._inputs, self._entry.inputs, values)

    def produced(self, values: Sequence[int]) -> list[Port]:
        return _sized(self._produced, self._entry.produced, values)

    def require_passed_checks(self) -> None:
        for word in self.checks:
            if word[0]:
                pairs = zip(self._entry.checks, self.checks, strict=True)
                raise InputError("; ".join(dict.fromkeys(check.message for check, flag in pairs if flag[0])))


def allocate_staging(program: LoadedProgram) -> DeviceBuffer | None:
    """One buffer for every entry point, if any needs one."""
    sizes = [
        [_staged_size(span) for group in _spans(program, entry) for span, is_direct in group if not is_direct]
        for entry in program.manifest.entry_points
    ]
    return DeviceBuffer(program.gpu, program.scope, max(map(sum, sizes)), "staging") if any(sizes) else None


def _sized(ports: list[Port], tensors: Sequence[TensorInfo], values: Sequence[int]) -> list[Port]:
    pairs = zip(ports, tensors, strict=True)
    return [port.holding(sized_tensor(tensor, values).shape, tensor.dtype) for port, tensor in pairs]


def _open(program: LoadedProgram, entry: EntryPoint, staging: DeviceBuffer | None) -> list[list[Port]]:
    groups: list[list[Port]] = []
    offset = 0
    for spans in _spans(program, entry):
        groups.append([])
        for span, is_direct in spans:
            if staging is None or is_direct:
                window, staged = program.buffers[span.buffer].window(span.offset, span.size), None
            else:
                window, staged = staging.window(offset, span.size), staging.at(offset)
                offset += _staged_size(span)
            groups[-1].append(Port(window, program.place(span), staged))
    return groups


def _spans(program: LoadedProgram, entry: EntryPoint) -> list[list[tuple[Span, bool]]]:
    """Of the inputs, results, checks, sizes and controls, each with whether it needs no staging copy."""

    def reached(span: Span, read_bytes: int) -> tuple[Span, bool]:
        return span, program.buffers[span.buffer].is_read_in_place(read_bytes)

    return [
        [reached(tensor.span, 0) for tensor in entry.inputs],
        [reached(tensor.span, tensor.span.size) for tensor in entry.produced],
        [reached(check.span, 4) for check in entry.checks],
        [reached(word.span, 0) for word in entry.sizes],
        [reached(span, 4) for span in _control_words(entry)],
    ]


def _control_words(entry: EntryPoint) -> list[Span]:
    return list(dict.fromkeys(control.span for control in entry.controls if control.waits))


def _staged_size(span: Span) -> int:
    return round_up(span.size, STAGING_ALIGNMENT)
