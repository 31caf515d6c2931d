"""Runs imported IR on the device at hand."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from torch_mlir import ir

from pipeline._artifact import Artifact
from pipeline._driver.options import Progress
from pipeline._driver.quantizing.batches import Sample
from pipeline._runtime.arrays import Array
from pipeline._runtime.base_model import as_list
from pipeline.runtime import Device, DeviceInfo, Model, load


class Runner:
    def __init__(
        self,
        compile_copy: Callable[[ir.Module, DeviceInfo], Artifact],
        device: int | str | Device | None,
        progress: Progress,
    ) -> None:
        self._compile_copy, self._choice, self.progress = compile_copy, device, progress

    @cached_property
    def device(self) -> Device:
        return self._choice if isinstance(self._choice, Device) else Device(self._choice)

    def compile(self, module: ir.Module) -> Artifact:
        """With the compilation's passes and precision. The module is left as it was."""
        return self._compile_copy(module, self.device.info)

    def load(self, module: ir.Module) -> Model:
        return load(self.compile(module), self.device, cache=False)

    def results(self, module: ir.Module, samples: Sequence[Sample], activity: str) -> Iterator[list[Array]]:
        """The outputs for each sample. State starts anew, and carries from one sample to the next."""
        self.progress(activity, 0, len(samples))
        with self.load(module) as model:
            for done, sample in enumerate(samples, 1):
                yield as_list(model[sample.entry](*sample.inputs))
                self.progress(activity, done, len(samples))
