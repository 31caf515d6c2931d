"""Takes out of PyTorch's `run_decompositions` the costs that are most of a small program's import."""

import typing
from functools import cache


def speed_up_decompositions(monkeypatch):
    from torch._export import utils
    from torch.export import exported_program

    # It looks up the same ops again for each namespace, in each call.
    monkeypatch.setattr(utils, "_materialize_cpp_cia_ops", cache(utils._materialize_cpp_cia_ops))
    # Each call makes the same stand-in for each op and each of a dozen dispatch keys.
    stand_in = cache(exported_program.autograd_not_implemented)
    monkeypatch.setattr(exported_program, "autograd_not_implemented", stand_in)
    # Each call registers some 10,000 kernels, and evaluates annotations for each. typing remembers them.
    monkeypatch.setattr("torch._ops.Callable", typing.Callable)
