"""One entry point, recorded once and replayed by each call."""

from collections.abc import Sequence
from contextlib import closing
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from pipeline._artifact.manifest import EntryPoint, Span
from pipeline._runtime.arrays import Array, view_as
from pipeline._runtime.commands import CommandPool, Place
from pipeline._runtime.device import DeviceTensor
from pipeline._runtime.gpu import Submission
from pipeline._runtime.hazards import barriers_before
from pipeline._runtime.memory import Allocation, round_up
from pipeline._runtime.program import Program
from pipeline._runtime.signature import Argument
from pipeline._runtime.vulkan import Handle, Scope
from pipeline_errors import InputError

_STAGING_ALIGNMENT = 64


class _Copy(NamedTuple):
    source: Place
    destination: Place
    size: int


class _Port(NamedTuple):
    """How the host reaches an input, a result or a check."""

    # The bytes on the device where those are mapped, and otherwise their stand-in, at `staging`.
    view: Array
    place: Place
    staging: Place | None

    def upload(self) -> list[_Copy]:
        return [_Copy(self.staging, self.place, self.view.nbytes)] if self.staging else []

    def download(self) -> list[_Copy]:
        return [_Copy(self.place, self.staging, self.view.nbytes)] if self.staging else []


def _boundary(entry: EntryPoint) -> list[tuple[Span, tuple[int, ...], str]]:
    tensors = [(tensor.span, tensor.shape, tensor.dtype) for tensor in entry.inputs + entry.outputs]
    return tensors + [(check.span, (1,), "uint32") for check in entry.checks]


def _staging_offsets(entry: EntryPoint) -> list[int]:
    """Where each port starts in the staging buffer, and then where the last ends."""
    return list(
        accumulate((round_up(span.size, _STAGING_ALIGNMENT) for span, _, _ in _boundary(entry)), initial=0)
    )


def allocate_staging(program: Program) -> Allocation | None:
    """One buffer for the inputs and results of every entry point, unless the host can reach their own."""
    if all(buffer.mapped is not None for buffer in program.buffers):
        return None
    size = max(_staging_offsets(entry)[-1] for entry in program.manifest.entry_points)
    return Allocation(program.gpu, program.scope, size, staging=True)


class Function:
    """A callable entry point. Its caller lets only one of a program's functions run at a time."""

    def __init__(self, program: Program, entry: EntryPoint, staging: Allocation | None) -> None:
        self.program = program
        self.entry = entry
        ports = self._open_ports(staging)
        first_output, first_check = len(entry.inputs), len(entry.inputs) + len(entry.outputs)
        self._inputs = ports[:first_output]
        self._outputs = ports[first_output:first_check]
        self._checks = ports[first_check:]
        self._input_types = [(port.view.shape, port.view.dtype) for port in self._inputs]
        self.descriptors = program.bind(entry.dispatches)
        self._body = self._record_body()
        self.device_only = Submission([self._body])
        self._host_to_host = self._around_body(
            program.command_pool,
            [copy for port in self._inputs for copy in port.upload()],
            [copy for port in self._outputs for copy in port.download()],
        )

    def takes_as_is(self, values: Sequence[object]) -> bool:
        """The usual call's quick test: numpy arrays that need no conversion."""
        return [type(v) is np.ndarray and (v.shape, v.dtype) for v in values] == self._input_types

    def call_on_host(self, arrays: Sequence[Array]) -> list[Array]:
        for port, array in zip(self._inputs, arrays, strict=True):
            port.view[...] = array
        self._run(self._host_to_host)
        return [port.view.copy() for port in self._outputs]

    def call(self, arguments: Sequence[Argument], results: Sequence[DeviceTensor] | None) -> list[Argument]:
        """Any argument may be on the device. Results go to `results`, or else to the host."""
        arrays = [argument for argument in arguments if not isinstance(argument, DeviceTensor)]
        if results is None and len(arrays) == len(arguments):
            return list(self.call_on_host(arrays))
        before = []
        for port, argument in zip(self._inputs, arguments, strict=True):
            if isinstance(argument, DeviceTensor):
                before.append(_Copy(argument._allocation.at(0), port.place, argument.nbytes))
            else:
                port.view[...] = argument
                before += port.upload()
        if results is None:
            after = [copy for port in self._outputs for copy in port.download()]
        else:
            pairs = zip(self._outputs, results, strict=True)
            after = [_Copy(port.place, result._allocation.at(0), result.nbytes) for port, result in pairs]
        with closing(Scope(self.program.gpu)) as scope:
            self._run(self._around_body(CommandPool(self.program.gpu, scope), before, after))
        return [port.view.copy() for port in self._outputs] if results is None else list(results)

    def _run(self, submission: Submission) -> None:
        for port in self._checks:
            port.view[0] = 0
        self.program.gpu.run(submission)
        if self._checks:
            failed = [
                c.message for c, port in zip(self.entry.checks, self._checks, strict=True) if port.view[0]
            ]
            if failed:
                raise InputError("; ".join(dict.fromkeys(failed)))

    def _open_ports(self, staging: Allocation | None) -> list[_Port]:
        ports = []
        for (span, shape, dtype), offset in zip(
            _boundary(self.entry), _staging_offsets(self.entry), strict=False
        ):
            if staging is None:
                window = self.program.buffers[span.buffer].window(span.offset, span.size)
            else:
                window = staging.window(offset, span.size)
            stand_in = staging.at(offset) if staging else None
            ports.append(_Port(view_as(window, shape, dtype), self.program.place(span), stand_in))
        return ports

    def _record_body(self) -> Handle:
        dispatches = self.entry.dispatches
        with self.program.command_pool.record() as commands:
            for dispatch, descriptors, waits in zip(
                dispatches, self.descriptors, barriers_before(dispatches), strict=True
            ):
                if waits:
                    commands.barrier("compute", "compute")
                self.program.launch(commands, dispatch, descriptors)
            commands.barrier("compute", "compute", "transfer", "host")
        return commands.handle

    def _around_body(self, pool: CommandPool, before: list[_Copy], after: list[_Copy]) -> Submission:
        before = before + [copy for port in self._checks for copy in port.upload()]
        after = after + [copy for port in self._checks for copy in port.download()]
        return Submission([*_record_copies(pool, before), self._body, *_record_copies(pool, after)])


def _record_copies(pool: CommandPool, copies: list[_Copy]) -> list[Handle]:
    if not copies:
        return []
    with pool.record() as commands:
        for copy in copies:
            commands.copy(*copy)
        commands.barrier("transfer", "compute", "transfer", "host")
    return [commands.handle]
