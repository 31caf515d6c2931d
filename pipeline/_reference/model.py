"""The reference behind the interface of a loaded model: names, unsigned types, entry points and state."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from torch_mlir import ir

from pipeline._artifact.manifest import EntryPoint, Span, TensorInfo
from pipeline._reference.evaluator import Reference
from pipeline._reference.interface import Interface, read_interfaces
from pipeline._reference.jit import Jit
from pipeline._runtime.base_model import BaseModel
from pipeline._runtime.signature import Argument
from pipeline_ir.custom_kernel import Kernels
from pipeline_ir.dtypes import Array


class ReferenceModel(BaseModel):
    """A model on the CPU, called as `Model` is. Its "device" tensors are numpy arrays."""

    def __init__(self, module: ir.Module, kernels: Kernels | None = None) -> None:
        self._start(Reference(module, Jit(kernels)), read_interfaces(module))

    def _start(self, reference: Reference, interfaces: Mapping[str, Interface]) -> None:
        self._reference, self._interfaces = reference, interfaces
        # Its arrays are replaced and never changed, so forks can share them.
        self._state: dict[str, Array] = {}
        self._reset()
        super().__init__(
            [interface.entry for interface in interfaces.values() if not interface.specializes],
            [TensorInfo(name, x.shape, x.dtype.name, Span(0, 0, 0)) for name, x in self._state.items()],
        )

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

    def _write_state(self, arrays: Mapping[str, Array]) -> None:
        self._state |= {name: np.array(x, self._state[name].dtype, order="C") for name, x in arrays.items()}

    def _fork(self) -> Self:
        fork = object.__new__(type(self))
        fork._start(self._reference, self._interfaces)
        fork._state |= self._state
        return fork

    def _release(self) -> None:
        del self._reference, self._interfaces, self._state
