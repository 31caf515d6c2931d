"""The calls that a verification makes, and what the imported model gives for them on the reference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline._artifact.formulas import shapes_toward
from pipeline._artifact.manifest import EntryPoint
from pipeline._reference import Reference
from pipeline._reference.interface import Interface
from pipeline._tools.inputs import made_up_inputs, with_zero_indices
from pipeline_errors import InputError
from pipeline_ir.dtypes import Array

State = Mapping[str, Array]
# How far along its ranges a call is: their least sizes, middle ones, and the largest.
FRACTIONS = (0, 0.5, 1)


@dataclass(frozen=True)
class EntryCall:
    interface: Interface
    inputs: Sequence[Array]

    @property
    def entry(self) -> EntryPoint:
        return self.interface.entry

    @property
    def named_inputs(self) -> dict[str, Array]:
        return {tensor.name: array for tensor, array in zip(self.entry.inputs, self.inputs, strict=True)}

    def run(self, reference: Reference, state: State) -> "CallEffects":
        results = reference.run(self.interface.arguments(self.inputs, state), self.entry.name)
        outputs, written = self.interface.split(self.inputs, results)
        inputs = self.named_inputs | self.interface.changed(self.inputs, results)
        return CallEffects(outputs, dict(sorted(written.items())), list(inputs.values()))

    def __str__(self) -> str:
        shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in self.named_inputs.items())
        return f"{self.entry.name}({shapes})"


@dataclass(frozen=True)
class CallEffects:
    """A call's outputs, and the state and inputs after it."""

    outputs: Sequence[Array]
    state: State
    inputs: Sequence[Array]

    @property
    def arrays(self) -> list[Array]:
        return [*self.outputs, *self.state.values(), *self.inputs]


@dataclass(frozen=True)
class Trial:
    """A call, after the earlier ones that led from the initial state to `state`."""

    earlier: tuple[EntryCall, ...]
    call: EntryCall
    state: State
    expected: CallEffects

    @property
    def calls(self) -> tuple[EntryCall, ...]:
        return (*self.earlier, self.call)

    def replay(self, reference: Reference) -> CallEffects:
        """All of its calls, on another reference."""
        return self.on(reference).expected

    def on(self, reference: Reference) -> "Trial":
        """The same calls, which now expect what another reference gives."""
        state = {name: array for call in self.calls for name, array in call.interface.initial_state.items()}
        for call in self.earlier:
            state |= call.run(reference, state).state
        return Trial(self.earlier, self.call, state, self.call.run(reference, state))

    def __str__(self) -> str:
        return f"{self.call}, as call {len(self.calls)}" if self.earlier else str(self.call)


class Planner:
    """Collects trials. Each series of calls starts from the initial state."""

    def __init__(self, reference: Reference, initial_state: State, seed: int) -> None:
        self.trials: list[Trial] = []
        self.generator = np.random.default_rng(seed)
        self._reference, self._initial_state = reference, initial_state
        self._earlier: tuple[EntryCall, ...] = ()
        self._state = initial_state
        # By the description of a call.
        self._refusals: dict[str, InputError] = {}

    @property
    def gaps(self) -> list[str]:
        return [
            f"{call} was not checked, since made-up inputs do not suit it: {refusal}"
            for call, refusal in self._refusals.items()
            if not self._has(call)
        ]

    def restart(self) -> None:
        self._earlier, self._state = (), self._initial_state

    def add_given(self, call: EntryCall) -> None:
        """Raises InputError if the model refuses the call."""
        self.restart()
        self._add(call)
        if self._initial_state:
            self.add_any([call])

    def add_examples(self, calls: Sequence[EntryCall]) -> None:
        """With state, a call may need those before it, as a decoder needs its encoder."""
        for number, call in enumerate(calls):
            try:
                self.add_given(call)
            except InputError:
                self.restart()
                for earlier in calls[:number]:
                    self._add(earlier, is_compared=False)
                self._add(call)

    def add_sizes(self, interfaces: Sequence[Interface], given: Sequence[Array] = ()) -> None:
        """Each entry point at each of its sizes. With state they alternate, and each is called twice."""
        for fraction in FRACTIONS:
            self.restart()
            accepted = []
            candidates = [self._candidates(interface, fraction, given) for interface in interfaces]
            for number, calls in enumerate(candidates):
                if calls and not self._has(str(calls[0])) and self._add_first(calls, candidates[:number]):
                    accepted.append(interfaces[number])
            for interface in accepted if self._initial_state else ():
                # A cache may be full by now. Then a smaller size has had the second call.
                self.add_any(self._candidates(interface, fraction, given))

    def add_any(self, candidates: Sequence[EntryCall], *, is_compared: bool = True) -> bool:
        """Adds the first call that the model accepts, and returns whether there was one."""
        for call in candidates:
            try:
                self._add(call, is_compared=is_compared)
            except InputError as error:
                self._refusals[str(call)] = error
            else:
                return True
        return False

    def _add_first(self, candidates: Sequence[EntryCall], others: Sequence[Sequence[EntryCall]]) -> bool:
        """Earlier calls may have filled a cache, so a refused call is tried again from the initial state.

        It may instead need the entry points before it, whose candidates are `others`.
        """
        if self.add_any(candidates):
            return True
        for earlier in ((), others) if self._initial_state else ():
            self.restart()
            for calls in earlier:
                self.add_any(calls, is_compared=False)
            if self.add_any(candidates):
                return True
        self.restart()
        return False

    def _add(self, call: EntryCall, *, is_compared: bool = True) -> None:
        effects = call.run(self._reference, self._state)
        if is_compared:
            self.trials.append(Trial(self._earlier, call, self._state, effects))
        if self._initial_state:
            self._earlier, self._state = (*self._earlier, call), {**self._state, **effects.state}

    def _has(self, call: str) -> bool:
        return any(str(trial.call) == call for trial in self.trials)

    def _candidates(self, interface: Interface, fraction: float, given: Sequence[Array]) -> list[EntryCall]:
        try:
            shapes = shapes_toward(interface.entry, fraction)
        except InputError as error:
            self._refusals[f"The range of {interface.entry.name}"] = error
            return []
        made_up = made_up_inputs(interface.entry, shapes, self.generator)
        resized = [list(map(_resized, given, shapes))] if given and all(array.size for array in given) else []
        return [EntryCall(interface, inputs) for inputs in (*resized, made_up, with_zero_indices(made_up))]


def _resized(array: Array, shape: tuple[int, ...]) -> Array:
    """Cut or repeated along each axis, so that tokens stay tokens."""
    for axis, size in enumerate(shape):
        array = array.take(range(size), axis, mode="wrap")
    return array
