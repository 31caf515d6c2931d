"""The samples of PyTorch's own operator database, as cases."""

import random
from functools import cache

import torch
from torch.utils import _pytree as pytree

from torch_sweep.cases import Case

TYPES = ("float32", "float16", "bfloat16", "bool", "uint8", "int8", "int32", "int64")
_UNINITIALIZED = ("empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided")
# Among equal elements, these may give the position of any.
_TIED = ("topk", "kthvalue", "median", "nanmedian", "mode")


@cache
def operators():
    from torch.testing._internal import common_methods_invocations as database

    # It calls each random op after `manual_seed`, which a model must not.
    database.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)
    return {op.full_name: op for op in database.op_db}


def samples(name, type_name):
    operator, dtype = operators()[name], getattr(torch, type_name)
    if dtype not in operator.supported_dtypes("cpu"):
        return []
    torch.manual_seed(0)
    found = operator.sample_inputs("cpu", dtype, set_seed=False)
    return [_case(operator, sample, dtype, f"{name} {type_name} {at}") for at, sample in enumerate(found)]


def some_of(cases, most, seed):
    return cases if not most or len(cases) <= most else random.Random(seed).sample(cases, most)


def _case(operator, sample, dtype, name):
    """Every tensor of the sample is an input of the program."""
    leaves, tree = pytree.tree_flatten(
        (sample.input, sample.args, sample.kwargs), lambda x: isinstance(x, torch.Size)
    )

    def function(*tensors):
        given = iter(tensors)
        first, args, kwargs = tree.unflatten([next(given) if torch.is_tensor(x) else x for x in leaves])
        return operator.op(first, *args, **kwargs)

    case = Case(name, function, [leaf.detach() for leaf in leaves if torch.is_tensor(leaf)], precision=dtype)
    if operator.name in _UNINITIALIZED:
        case.defined = lambda results: []
    elif operator.name in _TIED and sample.input.unique().numel() < sample.input.numel():
        case.defined = lambda results: results[:1]
    return case
