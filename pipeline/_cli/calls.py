"""One call of a model by a command, on the user's arrays or on made-up ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pipeline._artifact.manifest import EntryPoint
from pipeline._runtime.arrays import Array
from pipeline._runtime.base_model import as_list
from pipeline._tools.inputs import bind_arrays, on_seeded_inputs
from pipeline_errors import InputError


@dataclass(frozen=True)
class FinishedCall:
    entry: EntryPoint
    # As the call left them.
    inputs: list[Array]
    outputs: list[Array]


def call(
    model: Any, entries: Sequence[EntryPoint], arrays: dict[str, Array] | None, seed: int
) -> FinishedCall:
    """Calls the entry point that the arrays fit. Without any, calls the first on made-up inputs."""

    def run(entry: EntryPoint, inputs: list[Array]) -> FinishedCall:
        model.seed(seed)
        try:
            return FinishedCall(entry, inputs, as_list(model[entry.name](*inputs)))
        except InputError:
            # Made-up inputs get a second try.
            model.reset()
            raise

    if arrays is not None:
        return run(*bind_arrays(entries, arrays))
    return on_seeded_inputs(entries[0], seed, lambda inputs: run(entries[0], inputs))
