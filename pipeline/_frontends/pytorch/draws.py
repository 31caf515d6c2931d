"""Random numbers that a model was not meant to draw, or that our generator cannot stand in for."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from pipeline._frontends.pytorch.locations import describe_node
from pipeline._frontends.pytorch.nodes import arguments_of
from pipeline_errors import CompileError

# An op that has one of these arguments draws only if it is true, or not zero.
_SWITCHES = ("train", "training", "p", "dropout", "dropout_p")
# No model would choose it.
_TRACING_SEED = 0x9E3779B97F4A7C15


def draws(node: Node) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    return all(arguments_of(node).get(name) != 0 for name in _SWITCHES)


@contextmanager
def marked_generator() -> Iterator[None]:
    """Lets `check_seed_is_ours` tell whether the model has seeded PyTorch's generator."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(_TRACING_SEED)
        yield


def check_seed_is_ours(node: Node) -> None:
    """Export drops a call of `manual_seed`, after which PyTorch would draw the same numbers every time."""
    if torch.initial_seed() != _TRACING_SEED:
        raise CompileError(
            f"{describe_node(node)} draws after the model has called torch.manual_seed, which is not "
            "supported. Keep those numbers in a buffer, or remove that call and use model.seed(n)"
        )


def refuse_training_mode(node: Node) -> NoReturn:
    raise CompileError(
        f"{describe_node(node)} draws random numbers in training mode. Was the model exported without "
        ".eval()? To keep the draws, compile the nn.Module after .eval(), with .train() on those layers"
    )


def check_layers_do_not_draw(program: ExportedProgram) -> None:
    """A program does not record its model's mode. But PyTorch's own layers draw only in training."""
    for node in filter(draws, program.graph.nodes):
        kinds = [kind for _, kind in (node.meta.get("nn_module_stack") or {}).values()]
        if kinds and kinds[-1].startswith("torch.nn.modules."):
            refuse_training_mode(node)
