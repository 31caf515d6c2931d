"""What PyTorch itself makes of a `.pt2`, with none of our rewriting."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch.export.graph_signature import InputKind, TensorArgument
from torch.utils import _pytree as pytree

from pipeline._frontends.pytorch.archive import load_program
from pipeline._frontends.pytorch.arrays import to_array, to_tensor
from pipeline._frontends.pytorch.errors import reported_as
from pipeline._frontends.pytorch.missing_ops import missing_ops
from pipeline._frontends.pytorch.quiet import quietly
from pipeline._tools.verify.framework import Answer, NoAnswerError
from pipeline_ir.dtypes import Array


def run(path: Path, inputs: Mapping[str, Array]) -> Answer:
    """Loads the program afresh, since a call may change its buffers."""
    with quietly(), missing_ops(), torch.no_grad():
        program = load_program(path)
        flat = [
            to_tensor(inputs[spec.arg.name]) if isinstance(spec.arg, TensorArgument) else spec.arg.value
            for spec in program.graph_signature.input_specs
            if spec.kind == InputKind.USER_INPUT
        ]
        with reported_as(NoAnswerError, "it cannot run the program"):
            module = program.module()
            args, kwargs = pytree.tree_unflatten(flat, program.call_spec.in_spec)
            outputs = [each for each in pytree.tree_leaves(module(*args, **kwargs)) if each is not None]

    def state(name: str) -> Array:
        owner, _, attribute = name.rpartition(".")
        return to_array(getattr(module.get_submodule(owner), attribute))

    return Answer([to_array(x) if isinstance(x, torch.Tensor) else np.array(x) for x in outputs], state)
