"""A case as the `.mlir` text that torch-mlir writes for it, at each stage at which people save one."""

import contextlib
import io

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx.experimental.proxy_tensor import make_fx
from torch_mlir import fx, ir
from torch_mlir.compiler_utils import OutputType, lower_mlir_module
from torch_mlir.dialects import torch as torch_dialect
from torch_mlir.extras.fx_decomp_util import get_decomposition_table
from torch_mlir.extras.fx_importer import FxImporter

from torch_sweep.cases import tensors_of


def torch_mlir_texts(case, stages, export=False):
    """By stage. One is missing where torch-mlir itself gives up.

    `whole` is the raw torch dialect with no op decomposed, and the others are torch-mlir's output types.
    Without `export`, `make_fx` traces the case, in a tenth of the time.
    """
    texts, write = {}, _exported if export else _traced
    with contextlib.redirect_stderr(io.StringIO()):
        with contextlib.suppress(Exception):
            texts["whole"] = str(write(case, {}))
        with contextlib.suppress(Exception):
            module = write(case, get_decomposition_table())
            texts["raw"] = str(module)
            if "torch" in stages:
                texts["torch"] = str(fx._module_lowering(False, False, OutputType.TORCH, module))
            if "linalg" in stages:
                texts["linalg"] = str(lower_mlir_module(False, OutputType.LINALG_ON_TENSORS, module))
    return texts


class _Program(torch.nn.Module):
    def __init__(self, case):
        super().__init__()
        self.function = case.function

    def forward(self, *inputs):
        return tuple(tensors_of(self.function(*inputs)))


def _exported(case, decompositions):
    inputs = [tensor.clone() for tensor in case.inputs]
    return fx.export_and_import(_Program(case), *inputs, decomposition_table=decompositions)


def _traced(case, decompositions):
    program = _Program(case).forward
    with torch.no_grad(), enable_python_dispatcher():
        tracer = make_fx(
            torch.func.functionalize(program) if decompositions else program,
            decompositions,
            "fake",
            _allow_non_fake_inputs=True,
            pre_dispatch=not decompositions,
        )
        traced = tracer(*(tensor.clone() for tensor in case.inputs))
    if decompositions:
        traced.graph.eliminate_dead_code()
    context = ir.Context()
    context.enable_multithreading(False)
    torch_dialect.register_dialect(context)
    importer = FxImporter(context=context)
    importer.import_stateless_graph(traced.graph)
    return importer.module
