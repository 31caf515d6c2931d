"""Quantized PyTorch models for tests and benchmarks, each with inputs and PyTorch's own answer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np
import torch
from torch_mlir import fx, ir
from torch_mlir.compiler_utils import OutputType, lower_mlir_module
from torch_mlir.dialects import torch as torch_dialect
from torch_mlir.extras.fx_decomp_util import get_decomposition_table

import pipeline
from zoo import convolutional, quantizers, recommender, text

# The relative L2 error allowed against PyTorch. With int8 activations, a sum that lands on the other side of
# a rounding boundary moves a code, and depth amplifies that.
FLOAT_ACTIVATIONS, STATIC_INT8, DYNAMIC_INT8 = 1e-4, 2e-2, 1e-1


@dataclass(frozen=True)
class Recipe:
    network: Callable
    quantize: Callable
    bound: float
    # Has trained weights from the Hugging Face hub.
    pretrained: bool = False


def _unchanged(model, _):
    return model


def _torchao(scheme):
    return lambda model, _: quantizers.torchao(model, scheme)


MODELS = {
    "mlp_int8": Recipe(convolutional.mlp, quantizers.pt2e, STATIC_INT8),
    "unet_int8": Recipe(convolutional.unet, quantizers.pt2e, STATIC_INT8),
    "unet_x86": Recipe(convolutional.unet, quantizers.pt2e_x86, STATIC_INT8),
    "dlrm_unpack": Recipe(partial(recommender.dlrm, recommender.UnpackedBag), _unchanged, FLOAT_ACTIVATIONS),
    "dlrm_offsets": Recipe(partial(recommender.dlrm, recommender.OffsetsBag), _unchanged, FLOAT_ACTIVATIONS),
    "tiny_w8": Recipe(text.tiny_llama, _torchao("w8"), FLOAT_ACTIVATIONS),
    "tiny_w4": Recipe(text.tiny_llama, _torchao("w4"), FLOAT_ACTIVATIONS),
    "tiny_8da4w": Recipe(text.tiny_llama, _torchao("8da4w"), DYNAMIC_INT8),
    "tiny_8da8w": Recipe(text.tiny_llama, _torchao("8da8w"), DYNAMIC_INT8),
    "tiny_pt2e_dynamic": Recipe(text.tiny_llama, quantizers.pt2e_dynamic_linears, DYNAMIC_INT8),
    "resnet18_int8": Recipe(convolutional.resnet18, quantizers.pt2e, STATIC_INT8, pretrained=True),
    "minilm_w8": Recipe(text.minilm, _torchao("w8_affine"), FLOAT_ACTIVATIONS, pretrained=True),
    "minilm_w4": Recipe(text.minilm, _torchao("w4"), FLOAT_ACTIVATIONS, pretrained=True),
    "minilm_8da4w": Recipe(text.minilm, _torchao("8da4w"), DYNAMIC_INT8, pretrained=True),
    "smollm_w4": Recipe(text.smollm, _torchao("w4"), FLOAT_ACTIVATIONS, pretrained=True),
}


@dataclass(frozen=True)
class Sample:
    name: str
    model: torch.nn.Module
    tensors: tuple
    bound: float

    @property
    def inputs(self):
        return [tensor.numpy() for tensor in self.tensors]

    @cached_property
    def expected(self):
        with torch.no_grad():
            return self.model(*self.tensors).numpy()

    @cached_property
    def program(self):
        with torch.no_grad():
            return torch.export.export(self.model, self.tensors)

    @cached_property
    def imported(self):
        """For the tests that are about a later phase. Compiling a module leaves it as it was."""
        return pipeline.lower(self.program, "imported")

    def save(self, folder):
        """Writes NAME.pt2, which it returns, NAME.inputs.npz and NAME.expected.npz."""
        path = Path(folder) / f"{self.name}.pt2"
        torch.export.save(self.program, path)
        np.savez(path.with_suffix(".inputs.npz"), *self.inputs)
        np.savez(path.with_suffix(".expected.npz"), self.expected)
        return path

    def torch_mlir_output(self, dialect):
        """The text that unmodified torch-mlir prints, in the dialect "torch" or "linalg-on-tensors"."""
        if dialect == "torch":
            return self._torch_dialect
        context = ir.Context()
        torch_dialect.register_dialect(context)
        module = ir.Module.parse(self._torch_dialect, context)
        return str(lower_mlir_module(False, OutputType.get(dialect), module))

    @cached_property
    def _torch_dialect(self):
        program = self.program.run_decompositions(get_decomposition_table())
        # Its importer looks for every buffer in the state dict.
        program.state_dict.update(
            {name: program.constants[name] for name in program.graph_signature.non_persistent_buffers}
        )
        return str(fx.export_and_import(program, output_type="torch", decomposition_table={}))


def float_network(name):
    """A model before it is quantized, and its input tensors."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return MODELS[name].network()


@cache
def build(name):
    model, tensors = float_network(name)
    with torch.no_grad():
        return Sample(name, MODELS[name].quantize(model, tensors), tensors, MODELS[name].bound)
