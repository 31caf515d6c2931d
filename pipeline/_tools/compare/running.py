"""Importing a model to compare, choosing its samples, and running two artifacts on them."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pipeline._artifact import Artifact
from pipeline._artifact.formulas import shapes_toward
from pipeline._artifact.manifest import EntryPoint
from pipeline._driver.compilation import Compilation
from pipeline._driver.options import Calibration, Options, Progress
from pipeline._driver.quantizing.batches import Sample
from pipeline._driver.quantizing.errors import Outputs, output_errors, output_keys, outputs_of
from pipeline._driver.quantizing.runner import Runner
from pipeline._driver.quantizing.samples import read_samples
from pipeline._frontends import is_language_model
from pipeline._reference.interface import read_interfaces
from pipeline._tools.compare.result import Comparison
from pipeline._tools.compare.signatures import Counterpart
from pipeline._tools.inputs import made_up_inputs, with_zero_indices
from pipeline._tools.report.summary import memory_bytes
from pipeline._tools.verify.oracles import Oracles
from pipeline._units import format_count
from pipeline.runtime import Device, load
from pipeline_errors import InputError, UsageError

_MADE_UP = "Made-up inputs say little about real ones. Give those with --inputs."


class Inputs(NamedTuple):
    samples: Sequence[Sample]
    origin: str
    notes: tuple[str, ...] = ()


def is_artifact(source: Any) -> bool:
    return isinstance(source, Artifact) or (
        isinstance(source, str | os.PathLike) and Path(source).suffix == ".vkm"
    )


def imported(source: Any, options: Options, device: Device) -> Compilation:
    """A compilation for the device, which has run only its first pass."""
    if is_language_model(source):
        raise UsageError(
            f"compare takes no language model, and {source} is one. Run `pipeline generate --temperature 0` "
            "on both, or in Python compare what `LanguageModel.logits` gives for each"
        )
    compilation = Compilation(source, replace(options, device=device.info))
    compilation.runner = Runner(compilation.variant, device, options.progress)
    compilation.advance("import-model")
    if compilation.last_pass:
        raise UsageError(f"this IR is past {compilation.last_pass}: compile it, and compare the artifact")
    return compilation


def given_inputs(given: Calibration, entries: Sequence[EntryPoint], progress: Progress) -> Inputs:
    origin = Path(given).name if isinstance(given, str | os.PathLike) else "the given inputs"
    return Inputs(read_samples(given, entries, progress, "inputs"), origin)


def example_inputs(compilation: Compilation) -> Inputs | None:
    """Those that a PyTorch module was traced with. For a model from Hugging Face we made them up."""
    oracles = Oracles(compilation.source, compilation.options)
    interfaces = [found for found in read_interfaces(compilation.module).values() if not found.specializes]
    samples = [Sample(call.entry.name, call.inputs) for call in map(oracles.example_call, interfaces) if call]
    notes = (_MADE_UP,) if compilation.is_pretrained else ()
    return Inputs(samples, "the example inputs", notes) if samples else None


def seeded_inputs(artifact: Artifact, device: Device, seed: int) -> Inputs:
    """The largest call of each entry point."""
    samples, generator = [], np.random.default_rng(seed)
    with load(artifact, device, cache=False) as model:
        for entry in artifact.manifest.entry_points:
            inputs = made_up_inputs(entry, shapes_toward(entry, 1), generator)
            for candidate in (inputs, with_zero_indices(inputs)):
                with suppress(InputError):
                    model[entry.name](*map(np.array, candidate))
                    samples.append(Sample(entry.name, candidate))
                    break
    if not samples:
        raise InputError("the model refuses made-up inputs: give real ones with --inputs")
    return Inputs(samples, f"inputs made up from seed {seed}", (_MADE_UP,))


def compare_outputs(
    original: Artifact,
    quantized: Artifact,
    pairs: Mapping[str, Counterpart],
    inputs: Inputs,
    device: Device,
    progress: Progress,
) -> Comparison:
    """It ranks no layers."""
    samples = inputs.samples

    def expected(outputs: Iterator[Outputs]) -> Iterator[Outputs]:
        for done, results in enumerate(outputs):
            progress("Running both models", done, len(samples))
            yield results

    def actual(outputs: Iterator[Outputs]) -> Iterator[Outputs]:
        for sample, results in zip(samples, outputs, strict=True):
            pair = pairs[sample.entry]
            keys = output_keys(pair.original.name, pair.original.outputs)
            yield dict(zip(keys, pair.results(list(results.values())), strict=True))

    with load(original, device, cache=False) as ours, load(quantized, device, cache=False) as theirs:
        theirs_take = (pairs[sample.entry].sample(sample) for sample in samples)
        errors = output_errors(expected(outputs_of(ours, samples)), actual(outputs_of(theirs, theirs_take)))
    resized = [
        f"{output.name} has another shape for {format_count(output.resized, 'sample')}. "
        "Missing elements count as zeros."
        for output in errors
        if output.resized
    ]
    before, after = (memory_bytes(artifact.manifest)["weight_bytes"] for artifact in (original, quantized))
    notes = (*inputs.notes, *resized)
    return Comparison(device.info.name, inputs.origin, len(samples), tuple(errors), before, after, (), notes)
