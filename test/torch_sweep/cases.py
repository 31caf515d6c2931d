"""A call of PyTorch, and whether our results are its results."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch.utils import _pytree as pytree

from pipeline._frontends.aten import LOWERINGS
from pipeline._frontends.pytorch.arrays import to_tensor
from pipeline._frontends.pytorch.checked import pairs_of
from pipeline._frontends.pytorch.nodes import op_name

RIGHT, REFUSED, WRONG, FAILED = "right", "refused", "WRONG", "FAILED"
CRASHED = "CRASHED"
FAULTS = (WRONG, FAILED, CRASHED)
# The result is that of the text, but torch-mlir has written another program than PyTorch's.
AS_WRITTEN = "written"
# These are refused as well, and are outside what the compiler sets out to do.
COMPLEX = "complex"


@dataclass(eq=False)
class Case:
    """`function(*inputs, *buffers)`. It may change the buffers, and is then called twice."""

    name: str
    function: Callable
    inputs: list
    buffers: list = field(default_factory=list)
    # Says which of the results are defined.
    defined: Callable = lambda results: results
    # The type whose rounding errors the results may have, if that is not their own.
    precision: torch.dtype = torch.float32
    expected: list = field(default_factory=list)
    outcome: str = ""
    detail: str = ""
    pairs: list = field(default_factory=list)

    def expect(self, convert=torch.clone):
        """PyTorch's results, for each call. If it draws random numbers, only their shapes and types count."""
        buffers, generator = [convert(buffer) for buffer in self.buffers], torch.get_rng_state()
        with torch.no_grad():
            calls = [
                [tensor.clone() for tensor in tensors_of(self.function(*map(convert, self.inputs), *buffers))]
                for _ in range(2 if buffers else 1)
            ]
        if not torch.equal(generator, torch.get_rng_state()):
            self.defined = lambda results: []
        return calls


def tensors_of(results):
    leaves = [leaf for leaf in pytree.tree_leaves(results) if leaf is not None]
    return [leaf if torch.is_tensor(leaf) else _as_tensor(leaf) for leaf in leaves]


def _as_tensor(value):
    return to_tensor(value) if isinstance(value, np.ndarray) else torch.tensor(value)


def pairs_among(nodes):
    calls = [node for node in nodes if node.op == "call_function" and op_name(node) in LOWERINGS]
    return [pair for node in calls for pair in pairs_of(node)]


def refuse(case, problems):
    node, problem = next(iter(problems.items()))
    case.outcome, case.detail = REFUSED, f"{node.target} {problem}"


def fault(case, results, step=0):
    for position, (result, wanted) in enumerate(zip(results, case.expected[step], strict=True)):
        if (result.shape, result.dtype) != (wanted.shape, wanted.dtype):
            return f"result {position} is {result.dtype} {result.shape}, not {wanted.dtype} {wanted.shape}"
    for position, (result, wanted) in enumerate(
        zip(*map(case.defined, (results, case.expected[step])), strict=True)
    ):
        missed = ~_is_close(result, wanted, case.precision)
        if missed.any() and wanted.is_floating_point():
            # PyTorch rounds too. What it computes from the same numbers in f64 is as good an answer.
            missed &= ~_is_close(result, _in_f64(case, step, position, wanted), case.precision)
        if missed.any():
            return f"result {position} has {result[missed][:4].tolist()} for {wanted[missed][:4].tolist()}"
    return ""


def _in_f64(case, step, position, otherwise):
    try:
        results = case.expect(lambda x: x.double() if x.is_floating_point() else x)
    except RuntimeError:
        return otherwise
    return case.defined(results[step])[position]


def _is_close(result, wanted, precision):
    """Integers are equal. Floats are within 1e-4, or two units in the last place of 16 bits.

    That is relative to the element, and for the sake of sums that cancel, to its typical neighbour.
    """
    if not result.is_floating_point():
        return result == wanted
    types = [dtype for dtype in (result.dtype, precision) if dtype.is_floating_point and dtype.itemsize > 1]
    bound = max([1e-4, *(2 * torch.finfo(dtype).eps for dtype in types)])
    result, wanted = result.double(), wanted.to(result.dtype).double()
    sizes = wanted[wanted.isfinite() & (wanted != 0)].abs()
    typical = sizes.median().item() if sizes.numel() else 1e-2
    return torch.isclose(result, wanted, bound, bound * typical, equal_nan=True)
