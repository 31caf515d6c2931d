"""An entry point at one set of input shapes."""

from collections.abc import Callable, Sequence

from pipeline._runtime.arrays import Array
from pipeline._runtime.device import Device, DeviceTensor
from pipeline._runtime.ports import Copy, Port, downloads, uploads
from pipeline._runtime.recorder import Leg, Recorder, Recording, Results, Shapes, Sizes
from pipeline._runtime.signature import Argument
from pipeline._runtime.walk import Walk
from pipeline_errors import ArtifactError


class RecordedCall:
    """A call walks up to its last wait, and then runs the last leg. If that is its only one, it is kept."""

    def __init__(self, recorder: Recorder, shapes: Shapes) -> None:
        self.recorder, self.shapes, self._program = recorder, shapes, recorder.program
        self._ports, self._sizes = recorder.ports, recorder.sizes(shapes, {})
        self._inputs = self._ports.inputs(self._sizes.values)
        self._upload = recorder.copies(uploads(self._inputs) + self._ports.word_uploads)
        # Other entry points use the same memory, so each call writes these again.
        self._words = [*((word, 0) for word in self._ports.checks), *self._sizes.words]
        self.host_to_host: tuple[Leg, list[Port]] | None = None
        self._device_only: Leg | None = None
        if not recorder.entry.controls:
            self._walk_on_host()

    def call_on_host(self, arrays: Sequence[Array]) -> list[Array]:
        for port, array in zip(self._inputs, arrays, strict=True):
            port.view[...] = array
        self.begin()
        leg, ports = self.host_to_host or self._walk_on_host()
        self.recorder.run(leg)
        if self._ports.checks:
            self._ports.require_passed_checks()
        results = [port.view.copy() for port in ports]
        self._program.is_state_torn = False
        return results

    def call(self, arguments: Sequence[Argument], device: Device, stays: Sequence[bool]) -> list[Argument]:
        """Any argument may be on the device. `stays` tells which of the results stay there."""
        arrays = [argument for argument in arguments if not isinstance(argument, DeviceTensor)]
        if not any(stays) and len(arrays) == len(arguments):
            return list(self.call_on_host(arrays))
        before, after = list(self._ports.word_uploads), list(self._ports.word_downloads)
        for port, argument in zip(self._inputs, arguments, strict=True):
            if isinstance(argument, DeviceTensor):
                before.append(Copy(argument._allocation.at(0), port.place, argument.nbytes))
            else:
                port.view[...] = argument
                before += uploads([port])
        self.begin()
        recorder, pool = self.recorder, self.recorder.new_pool()
        walk, (ports, _) = self.walk(recorder.copies(before, pool))
        places = [
            DeviceTensor(device, port.view.shape, tensor.dtype) if is_staying else None
            for port, tensor, is_staying in zip(ports, recorder.entry.produced, stays, strict=True)
        ]
        for port, place in zip(ports, places, strict=True):
            after += [Copy(port.place, place._allocation.at(0), place.nbytes)] if place else downloads([port])
        recorder.run(Leg(walk.pending + recorder.copies(after, pool)))
        self._ports.require_passed_checks()
        results = [place or port.view.copy() for port, place in zip(ports, places, strict=True)]
        self._program.is_state_torn = False
        return results

    def run_again(self) -> None:
        """For timing: runs on the inputs that are on the device, and leaves the results there."""
        self.begin()
        if not (leg := self._device_only):
            walk, _ = self.walk(self.recorder.word_uploads)
            leg = Leg(walk.pending)
            self._device_only = None if walk.has_waited else leg
        self.recorder.run(leg)
        self._program.is_state_torn = False

    def begin(self) -> None:
        if self._program.is_state_torn:
            self._program.require_whole_state()
        for word, value in self._words:
            word[0] = value

    def walk(
        self,
        first: Sequence[Recording],
        kind: Callable[[Recorder, Shapes, Sizes, Sequence[Recording]], Walk] = Walk,
    ) -> tuple[Walk, Results]:
        walk = kind(self.recorder, self.shapes, self._sizes, first)
        try:
            walk.follow(self.recorder.blocks)
            return walk, self.recorder.results(walk.sizes)
        except ArtifactError:
            # A size past its limit is no damage if a check that has yet to run refuses it.
            if walk.has_waited:
                walk.wait()
            raise

    def _walk_on_host(self) -> tuple[Leg, list[Port]]:
        walk, results = self.walk(self._upload)
        last = self.recorder.leg((*walk.pending, *results.download)), results.ports
        if not walk.has_waited:
            self.host_to_host = last
        return last
