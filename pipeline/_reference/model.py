"""The reference behind the interface of a loaded model: names, unsigned types, entry points and state."""

from collections.abc import Sequence

import numpy as np
from torch_mlir import ir

from pipeline._artifact.manifest import EntryPoint
from pipeline._reference.evaluator import Reference
from pipeline._reference.interface import read_interfaces
from pipeline._runtime.base_model import BaseModel
from pipeline._runtime.signature import Argument
from pipeline_ir.dtypes import Array


class ReferenceModel(BaseModel):
    """A model on the CPU, called as `Model` is. Its "device" tensors are numpy arrays."""

    def __init__(self, module: ir.Module) -> None:
        self._reference = Reference(module)
        self._interfaces = read_interfaces(module)
        super().__init__(
            [interface.entry for interface in self._interfaces.values() if not interface.specializes]
        )
        self._state: dict[str, Array] = {}
        self._reset()

    def _run(self, entry: EntryPoint, arguments: Sequence[Argument], on_device: bool) -> list[Array]:
        interface = self._interfaces[entry.name]
        inputs = [np.asarray(argument) for argument in arguments]
        results = self._reference.run(interface.arguments(inputs, self._state), entry.name)
        outputs, state = interface.split(inputs, results)
        outputs += interface.changed(inputs, results).values()
        self._state |= state
        return outputs

    def _reset(self) -> None:
        for interface in self._interfaces.values():
            self._state |= interface.initial_state

    def _read_state(self) -> dict[str, Array]:
        return {name: array.copy() for name, array in self._state.items()}

    def _release(self) -> None:
        del self._reference, self._interfaces, self._state
