"""The steps from a repository to a module, in their order."""

from collections.abc import Callable, Mapping, Sequence
from inspect import signature
from typing import Any

import torch
from transformers import PreTrainedModel

from pipeline._frontends.common.encoder_decoder import TOKENS
from pipeline._frontends.common.hub_folder import sentence_modules
from pipeline._frontends.common.shapes import Shapes
from pipeline._frontends.pytorch.errors import reported_as
from pipeline._frontends.pytorch.exporting import arguments_of
from pipeline._frontends.pytorch.pretrained.config import model_class, needs_decoder_inputs, read_config
from pipeline._frontends.pytorch.pretrained.inputs import Inputs, fit_positions, read_inputs
from pipeline._frontends.pytorch.pretrained.network import POOLER_OUTPUT, Network
from pipeline._frontends.pytorch.pretrained.sentences import EMBEDDING, SentenceHead
from pipeline._frontends.pytorch.pretrained.weights import lacking, load_model
from pipeline._hub import Repository
from pipeline_errors import CompileError, ModelError, UsageError


def load(
    repository: Repository, example_inputs: Any, shapes: Sequence[Shapes], with_decoder: bool
) -> tuple[torch.nn.Module, Any, list[str], list[str]]:
    """The fields of a `Pretrained`."""
    config, modules = read_config(repository), sentence_modules(repository.folder)
    kind = model_class(repository, config, has_head=not modules)
    if with_decoder and not kind.can_generate():
        raise UsageError(
            f"--context is for a model that generates text, and {repository} is a {kind.__name__}. "
            "Give its sizes with --shape or --dim"
        )
    inputs = read_inputs(repository, config, kind) if example_inputs is None else Inputs()
    if with_decoder:
        model, missing = load_model(repository, config, kind)
        examples = _named(model, example_inputs) or inputs.examples({}, largest=TOKENS not in inputs.declared)
        examples = examples if example_inputs is not None else {name: x[:1] for name, x in examples.items()}
        start = torch.zeros(len(next(iter(examples.values()))), 1, dtype=torch.int64)
        for output in _spoiled(model, missing, examples | {"decoder_input_ids": start}):
            raise lacking(repository, kind, missing, output)
        return model, examples, [], []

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
    given = shapes[0] if shapes and inputs.declared else {}
    # Wrong shapes should wait for no download.
    inputs.examples(given)
    config.use_cache = False
    model, missing = load_model(repository, config, kind)
    fit_positions(inputs, model, shapes)
    examples = _named(model, example_inputs) or inputs.examples(given)
    order = dict.fromkeys(name for name in signature(model.forward).parameters if name in examples)
    network = Network(model, order | examples, head)
    network.declared, network.defaults = inputs.declared, inputs.defaults
    for output in _spoiled(network, missing, examples):
        # A base class has a pooler, whether or not the checkpoint was trained with one.
        if output != POOLER_OUTPUT:
            raise lacking(repository, kind, missing, output)
        network.left_out.add(output)
    return network, examples, notes, warnings


def _named(model: PreTrainedModel, example_inputs: Any) -> dict[str, Any]:
    if example_inputs is None:
        return {}
    args, kwargs = arguments_of(model, example_inputs)
    return dict(zip(signature(model.forward).parameters, args, strict=False)) | kwargs


def _spoiled(
    model: Callable[..., Mapping[str, Any]], missing: Sequence[str], examples: Mapping[str, Any]
) -> list[str]:
    """The outputs that the NaN of a missing tensor reaches."""
    if not missing:
        return []
    with torch.no_grad(), reported_as(ModelError, "the model cannot run on such inputs"):
        return [name for name, x in model(**examples).items() if torch.is_tensor(x) and x.isnan().any()]
