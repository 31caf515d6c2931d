"""The steps from a repository to a module, in their order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from inspect import signature
from typing import Any

import torch
from transformers import PreTrainedConfig, PreTrainedModel

from pipeline._frontends.common.encoder_decoder import BATCH, TOKENS
from pipeline._frontends.common.hub_folder import sentence_modules
from pipeline._frontends.common.shapes import Shapes
from pipeline._frontends.pytorch.exporting import arguments_of
from pipeline._frontends.pytorch.pretrained.config import model_class, needs_decoder_inputs, read_config
from pipeline._frontends.pytorch.pretrained.inputs import Inputs, fit_positions, read_inputs
from pipeline._frontends.pytorch.pretrained.network import POOLER_OUTPUT, Network
from pipeline._frontends.pytorch.pretrained.sentences import EMBEDDING, SentenceHead
from pipeline._frontends.pytorch.pretrained.weights import load_model
from pipeline._hub import Repository
from pipeline_errors import CompileError, UsageError


@dataclass
class Pretrained:
    module: torch.nn.Module
    example_inputs: Mapping[str, Any]
    # What was chosen for the user, and what they may expect but do not get.
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def load_network(repository: Repository, example_inputs: Any, shapes: Sequence[Shapes]) -> Pretrained:
    config, modules = read_config(repository), sentence_modules(repository.folder)
    kind = model_class(repository, config, has_head=not modules)
    inputs = _inputs(repository, config, kind, example_inputs)
    # Wrong shapes should wait for no download.
    examples = inputs.examples(shapes[0] if shapes and inputs.declared else {})
    notes, warnings, head = [], [], None
    if needs_decoder_inputs(kind) and not modules:
        advice = " For the decoder too, give the most tokens of a text with --context N."
        notes.append(
            f"{repository} is an encoder-decoder, and this is its encoder.{advice * kind.can_generate()}"
        )
    try:
        head = SentenceHead(repository, modules) if modules else None
    except CompileError as error:
        warnings.append(f"{repository} gets no {EMBEDDING}, only the states of its tokens: {error}")

    config.use_cache = False
    model, missing = load_model(repository, config, kind)
    fit_positions(inputs, model, shapes)
    examples = _in_order(model, examples or example_inputs)
    network = Network(model, examples, head)
    network.declared, network.defaults = inputs.declared, inputs.defaults
    # A base class has a pooler, whether or not the checkpoint was trained with one.
    network.left_out |= missing.outputs_reached(network, examples, dispensable={POOLER_OUTPUT})
    return Pretrained(network, examples, notes, warnings)


def load_encoder_decoder(repository: Repository, example_inputs: Any) -> Pretrained:
    """As transformers has it, for `with_static_cache`. That gives ranges to the batch and to tokens."""
    config = read_config(repository)
    kind = model_class(repository, config, has_head=True)
    if not kind.can_generate():
        raise UsageError(
            f"--context is for a model that generates text, and {repository} is a {kind.__name__}. "
            "Give its sizes with --shape or --dim"
        )
    inputs = _inputs(repository, config, kind, example_inputs)
    inputs.defaults[BATCH] = 1, 1
    model, missing = load_model(repository, config, kind)
    examples = _in_order(model, inputs.examples({}, largest=TOKENS not in inputs.declared) or example_inputs)
    start = torch.zeros(len(next(iter(examples.values()))), 1, dtype=torch.int64)
    missing.outputs_reached(model, examples | {"decoder_input_ids": start}, dispensable=())
    return Pretrained(model, examples)


def _inputs(
    repository: Repository, config: PreTrainedConfig, kind: type[PreTrainedModel], example_inputs: Any
) -> Inputs:
    """The caller's own examples take the place of the preprocessor's, as for any `nn.Module`."""
    return read_inputs(repository, config, kind) if example_inputs is None else Inputs()


def _in_order(model: PreTrainedModel, example_inputs: Any) -> dict[str, Any]:
    """By name, in the order of the model's `forward`."""
    args, kwargs = arguments_of(model, example_inputs)
    return dict(zip(signature(model.forward).parameters, args, strict=False)) | kwargs
