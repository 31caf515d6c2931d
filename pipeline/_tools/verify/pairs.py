"""A trial under `--state`, as the framework would make it: with the state as an input and an output."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from torch_mlir import ir

from pipeline._frontends.pairing import StatePairs
from pipeline._frontends.pairing.names import find_pairs, ports_of
from pipeline._frontends.pairing.storage import size_name
from pipeline._reference import Jit, Reference
from pipeline._reference.interface import read_interfaces
from pipeline._tools.verify.trials import EntryCall, State, Trial
from pipeline_ir.context import importing
from pipeline_ir.dtypes import Array
from pipeline_ir.sizes import Dim, Size, substitute
from pipeline_ir.traversal import functions_by_name


class Unpaired:
    """`module` is the model as it was imported, and `paired` the same with its state."""

    def __init__(
        self, module: ir.Module, paired: ir.Module, state: StatePairs, keys: Collection[str], jit: Jit
    ) -> None:
        self._module, self._interfaces = module, read_interfaces(module)
        self._reference, self._paired = Reference(module, jit), Reference(paired, jit)
        with importing(module.context):
            self._pairs = find_pairs(module, state, keys)

    def trial(self, trial: Trial) -> Trial:
        """It expects what the paired model gave, so that the pairing is checked too."""
        state = {name: x for call in trial.calls for name, x in call.interface.initial_state.items()}
        earlier = []
        for call in trial.earlier:
            earlier.append(self._call(call, state))
            state |= call.run(self._paired, state).state
        call = self._call(trial.call, trial.state)
        effects, remaining = call.run(self._reference, trial.state), iter(trial.expected.outputs)
        names = {pair.output: pair.name for pair in self._pairs[call.entry.name]}
        outputs = [
            _corner(trial.expected.state, names[n], own.shape) if n in names else next(remaining)
            for n, own in enumerate(effects.outputs)
        ]
        return Trial(tuple(earlier), call, trial.state, replace(effects, outputs=outputs))

    def _call(self, call: EntryCall, state: State) -> EntryCall:
        ports, _ = ports_of(functions_by_name(self._module)[call.entry.name])
        names = {pair.input: pair.name for pair in self._pairs[call.entry.name]}
        given = dict(zip((n for n in range(len(ports)) if n not in names), call.inputs, strict=True))
        axes = (pair for n, array in given.items() for pair in zip(ports[n].shape, array.shape, strict=True))
        known = {size.symbol: value for size, value in axes if isinstance(size, Size)}
        for n in set(range(len(ports))) - given.keys():
            shape = [substitute(size, lambda symbol: known.get(symbol, 0)) for size in ports[n].shape]
            given[n] = _corner(state, names[n], shape)
        return EntryCall(self._interfaces[call.entry.name], [given[n] for n in range(len(ports))])


def _corner(state: State, name: str, shape: Sequence[Dim]) -> Array:
    """The part of a piece of state that is in use. A size that is kept overrides `shape`."""
    sizes = [int(state.get(size_name(name, axis), size)) for axis, size in enumerate(shape)]
    return np.array(state[name][tuple(map(slice, sizes))])
