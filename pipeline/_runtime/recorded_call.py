"""An entry point at one set of sizes: its commands, and how the host reaches its tensors."""

from collections.abc import Sequence
from contextlib import closing
from itertools import islice
from typing import NamedTuple

from pipeline._artifact.formulas import Sized
from pipeline._artifact.manifest import EntryPoint, Span
from pipeline._runtime.arrays import Array, view_as
from pipeline._runtime.commands import CommandPool, Commands, Place
from pipeline._runtime.device import DeviceTensor
from pipeline._runtime.gpu import Submission
from pipeline._runtime.memory import DeviceBuffer, round_up
from pipeline._runtime.program import LoadedProgram
from pipeline._runtime.schedule import Piece, submissions
from pipeline._runtime.signature import Argument
from pipeline._runtime.vulkan import Handle, HandleScope
from pipeline_errors import InputError

STAGING_ALIGNMENT = 64


class _Copy(NamedTuple):
    source: Place
    destination: Place
    size: int


class _Port(NamedTuple):
    """How the host reaches an input, a result, a check or a size."""

    # The bytes on the device where those are mapped, and otherwise their copy at `staging`.
    view: Array
    place: Place
    staging: Place | None

    def upload(self) -> list[_Copy]:
        return [_Copy(self.staging, self.place, self.view.nbytes)] if self.staging else []

    def download(self) -> list[_Copy]:
        return [_Copy(self.place, self.staging, self.view.nbytes)] if self.staging else []


class _Slot(NamedTuple):
    """The tensor behind a port. `staged_bytes` is None if the host accesses it without a staging copy."""

    span: Span
    shape: tuple[int, ...]
    dtype: str
    staged_bytes: int | None


def _slots(program: LoadedProgram, entry: EntryPoint) -> list[_Slot]:
    def slot(span: Span, shape: tuple[int, ...], dtype: str, read_bytes: int) -> _Slot:
        is_direct = program.buffers[span.buffer].is_read_in_place(read_bytes)
        return _Slot(span, shape, dtype, None if is_direct else round_up(span.size, STAGING_ALIGNMENT))

    return [
        *(slot(tensor.span, tensor.shape, tensor.dtype, 0) for tensor in entry.inputs),
        *(slot(tensor.span, tensor.shape, tensor.dtype, tensor.span.size) for tensor in entry.produced),
        *(slot(check.span, (1,), "uint32", 4) for check in entry.checks),
        *(slot(word.span, (1,), "uint32", 0) for word in entry.sizes),
    ]


def allocate_staging(program: LoadedProgram) -> DeviceBuffer | None:
    """One buffer for every entry point, if any needs one."""
    sizes = [
        [slot.staged_bytes for slot in _slots(program, entry) if slot.staged_bytes is not None]
        for entry in program.manifest.entry_points
    ]
    return DeviceBuffer(program.gpu, program.scope, max(map(sum, sizes)), "staging") if any(sizes) else None


class RecordedCall:
    """The commands of an entry point at one set of sizes."""

    def __init__(
        self, program: LoadedProgram, sized: Sized, descriptors: list[Handle], staging: DeviceBuffer | None
    ) -> None:
        self.program, self.entry, self.positions = program, sized.entry, sized.positions
        ports, entry = iter(self._open_ports(staging)), sized.entry
        self._inputs, self._outputs, self._checks, self._sizes = (
            list(islice(ports, len(records)))
            for records in (entry.inputs, entry.produced, entry.checks, entry.sizes)
        )
        # Other entry points use the same memory, so each call writes these again.
        self._words = [
            *((port, 0) for port in self._checks),
            *zip(self._sizes, (word % (1 << 32) for word in sized.words), strict=True),
        ]
        self._descriptors, self._writes_state = descriptors, program.writes_state(entry)
        self._scope = HandleScope(program.gpu)
        self._pool = CommandPool(program.gpu, self._scope)
        self.batches = submissions(entry.dispatches, program.gpu.adapter.info)
        self._body = self._record_body()
        self.device_only = Submission(self._body)
        self._host_to_host = self._around_body(
            self._pool,
            [copy for port in self._inputs for copy in port.upload()],
            [copy for port in self._outputs for copy in port.download()],
        )

    def call_on_host(self, arrays: Sequence[Array]) -> list[Array]:
        for port, array in zip(self._inputs, arrays, strict=True):
            port.view[...] = array
        self._run(self._host_to_host)
        results = [port.view.copy() for port in self._outputs]
        self.program.is_state_torn = False
        return results

    def call(self, arguments: Sequence[Argument], places: Sequence[DeviceTensor | None]) -> list[Argument]:
        """Any argument may be on the device. What it produces goes to `places`, or else to the host."""
        arrays = [argument for argument in arguments if not isinstance(argument, DeviceTensor)]
        if not any(places) and len(arrays) == len(arguments):
            return list(self.call_on_host(arrays))
        before = []
        for port, argument in zip(self._inputs, arguments, strict=True):
            if isinstance(argument, DeviceTensor):
                before.append(_Copy(argument._allocation.at(0), port.place, argument.nbytes))
            else:
                port.view[...] = argument
                before += port.upload()
        after = []
        for port, place in zip(self._outputs, places, strict=True):
            after += [_Copy(port.place, place._allocation.at(0), place.nbytes)] if place else port.download()
        with closing(HandleScope(self.program.gpu)) as scope:
            self._run(self._around_body(CommandPool(self.program.gpu, scope), before, after))
        results = [place or port.view.copy() for port, place in zip(self._outputs, places, strict=True)]
        self.program.is_state_torn = False
        return results

    def launch(self, commands: Commands, piece: Piece) -> None:
        at = piece.position
        self.program.launch(commands, self.entry.dispatches[at], self._descriptors[at], piece)

    def _run(self, submission: Submission) -> None:
        """Leaves the state marked as torn. The caller clears that once it has copied the results."""
        program = self.program
        if program.is_state_torn:
            program.require_whole_state()
        for port, word in self._words:
            port.view[0] = word
        program.is_state_torn = self._writes_state
        program.gpu.run(submission)
        if self._checks:
            failed = [
                c.message for c, port in zip(self.entry.checks, self._checks, strict=True) if port.view[0]
            ]
            if failed:
                raise InputError("; ".join(dict.fromkeys(failed)))

    def _open_ports(self, staging: DeviceBuffer | None) -> list[_Port]:
        ports, offset = [], 0
        for span, shape, dtype, staged_bytes in _slots(self.program, self.entry):
            if staging is None or staged_bytes is None:
                window, staged = self.program.buffers[span.buffer].window(span.offset, span.size), None
            else:
                window, staged = staging.window(offset, span.size), staging.at(offset)
                offset += staged_bytes
            ports.append(_Port(view_as(window, shape, dtype), self.program.place(span), staged))
        return ports

    def _record_body(self) -> list[Handle]:
        dispatches, body = self.entry.dispatches, []
        for batch in self.batches:
            with self._pool.record() as commands:
                for piece in batch:
                    # To a validation layer, the pieces of a dispatch all write the same bytes.
                    if dispatches[piece.position].barrier or any(piece.base):
                        commands.barrier("compute", "compute")
                    self.launch(commands, piece)
                if batch is self.batches[-1]:
                    commands.barrier("compute", "compute", "transfer", "host")
            body.append(commands.handle)
        return body

    def _around_body(self, pool: CommandPool, before: list[_Copy], after: list[_Copy]) -> Submission:
        before = before + [copy for port, _ in self._words for copy in port.upload()]
        after = after + [copy for port in self._checks for copy in port.download()]
        return Submission(self._body, _record_copies(pool, before), _record_copies(pool, after))


def _record_copies(pool: CommandPool, copies: list[_Copy]) -> list[Handle]:
    if not copies:
        return []
    with pool.record() as commands:
        for copy in copies:
            commands.copy(*copy)
        commands.barrier("transfer", "compute", "transfer", "host")
    return [commands.handle]
