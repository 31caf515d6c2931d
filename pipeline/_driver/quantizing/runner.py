"""Runs imported IR on the device at hand."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Protocol

from torch_mlir import ir

from pipeline._artifact import Artifact
from pipeline._driver.options import Progress
from pipeline._driver.quantizing.batches import Sample
from pipeline._driver.quantizing.errors import Outputs, outputs_of
from pipeline.runtime import Device, Model, load
from pipeline_errors import DeviceError


class Variant(Protocol):
    """A compilation that is past the phase `imported`."""

    def advance(self, last: str) -> ir.Module: ...

    def artifact(self) -> Artifact: ...


class Runner:
    def __init__(
        self,
        variant: Callable[..., Variant],
        device: int | str | Device | None,
        progress: Progress,
    ) -> None:
        self._variant, self._choice, self.progress = variant, device, progress

    @cached_property
    def device(self) -> Device:
        try:
            return self._choice if isinstance(self._choice, Device) else Device(self._choice)
        except DeviceError as error:
            raise DeviceError(
                f"calibrating and comparing run the model on a Vulkan device, but {error}"
            ) from None

    def exact(self) -> "Runner":
        """One that computes in f32, whatever the compilation's precision."""
        return Runner(partial(self._variant, is_exact=True), self.device, self.progress)

    def compile(self, module: ir.Module) -> Artifact:
        """With the compilation's passes and precision. The module is left as it was."""
        return self._variant(module, self.device.info).artifact()

    def normalized(self, module: ir.Module) -> ir.Module:
        """A copy in the back end's normal form."""
        return self._variant(module, self.device.info).advance("normalize")

    def load(self, module: ir.Module) -> Model:
        return load(self.compile(module), self.device, cache=False)

    def results(self, module: ir.Module, samples: Sequence[Sample], activity: str) -> Iterator[Outputs]:
        """The outputs for each sample. State starts anew, and carries from one sample to the next."""
        self.progress(activity, 0, len(samples))
        with self.load(module) as model:
            for done, outputs in enumerate(outputs_of(model, samples), 1):
                yield outputs
                self.progress(activity, done, len(samples))
