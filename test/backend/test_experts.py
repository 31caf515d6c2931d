"""Rows that pick their matrix from a stack: sorted into blocks, they must give what each gives alone."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch_mlir import ir

import dialect_passes
import pipeline
import pipeline_kernels
from backend.harness import compiled, dispatches, imported, kinds, run, size_of, target_of
from backend.stored import gptq, random_matrix, rounded
from backend.targets import as_gpu
from frontends.harness import Function
from pipeline._frontends import import_model
from pipeline._frontends.common.ranged_entry import InputSizes, close_entry, open_entry
from pipeline._frontends.llm import weights
from pipeline._frontends.llm.weights import layers as builders
from pipeline._reference import Reference
from pipeline._tensor_ops.arithmetic import multiply
from pipeline.runtime import Device
from pipeline_errors import InputError
from pipeline_ir.attributes import CONFIG, KERNEL
from pipeline_ir.sizes import Symbol
from pipeline_ir.traversal import body_of, functions_by_name
from support.cases import relative_error
from support.marks import repeats
from support.ranges import poison
from support.tools import validate_shaders

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


class Layer:
    """Gated experts in a stored format, for up to `most` tokens that choose `count` each."""

    def __init__(self, kind, experts=8, count=2, most=96, width=32, inner=64, least=1):
        def stack(rows, columns, seed):
            seeds = range(seed * experts, (seed + 1) * experts)
            if kind == "shuffled":
                return zip(*(gptq(rows, columns, n, shuffled=True) for n in seeds), strict=True)
            return zip(*(random_matrix(kind, rows, columns, n, largest=4) for n in seeds), strict=True)

        shapes = (inner, width), (inner, width), (width, inner)
        self.matrices, self.values = zip(*(stack(*shape, n) for n, shape in enumerate(shapes)), strict=True)
        self.experts, self.count, self.width = experts, count, width
        self.tokens = Symbol(0, "tokens", least, most).size

    def module(self):
        shapes = {"x": (self.tokens, self.width), "chosen": (self.tokens, self.count)}
        ports = [(np.dtype(np.float32), shapes["x"], {}), (np.dtype(np.int32), shapes["chosen"], {})]
        with ir.Context(), ir.Location.unknown():
            module = ir.Module.create()
            function, (x, chosen) = open_entry(module, "main", InputSizes(shapes), ports)
            with ir.InsertionPoint(body_of(function)):
                gate, up = (weights.experts(x, matrices, chosen) for matrices in self.matrices[:2])
                y = weights.experts(multiply(gate, up), self.matrices[2], chosen)
            close_entry(function, [(y, {})])
        return module

    def inputs(self, tokens):
        random = np.random.default_rng(tokens)
        x = random.standard_normal((tokens, self.width), np.float32)
        return x, random.integers(0, self.experts, (tokens, self.count), np.int32)

    def expected(self, x, chosen, read=np.float64, decode=np.float64):
        """`read` and `decode` give what a linear makes of its input and of its weights."""
        gate, up, down = (decode(np.stack(values))[chosen] for values in self.values)
        hidden = np.einsum("tk,tsnk->tsn", read(x), gate) * np.einsum("tk,tsnk->tsn", read(x), up)
        return np.einsum("tsk,tsnk->tsn", read(hidden), down)

    def check(self, artifact, device, counts, tolerance=1e-5, rounding=np.float64):
        """Each row has its own bound, so that one in a wrong place cannot hide."""
        with pipeline.load(artifact, device, cache=False) as model:
            for tokens in counts:
                x, chosen = self.inputs(tokens)
                crowded = np.where(x[:, :1] < 1, 1, chosen)
                # The last needs the most blocks: all but one expert get one pair more than some blocks hold.
                spread = np.minimum(np.arange(chosen.size, dtype=np.int32), self.experts - 1).reshape(
                    chosen.shape
                )
                for routes in (chosen, crowded, np.full_like(chosen, self.experts - 1), spread):
                    actual, expected = poison(model)(x, routes), self.expected(x, routes, rounding, rounding)
                    errors = np.linalg.norm(actual - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
                    assert errors.max() < tolerance
                np.testing.assert_array_equal(model(x, routes), actual)


def linears(artifact):
    return [x for x in dispatches(artifact) if artifact.manifest.kernels[x.kernel].kind.startswith("linear")]


def rows_of_blocks(artifact):
    """The rows of each linear's last variant."""
    return {*{x.name: int(x.problem.split("x")[1]) for x in linears(artifact)}.values()}


@pytest.mark.models
@pytest.mark.parametrize("profile", repeats(["software", "amd", "adreno", "portable"], quick=["software"]))
@pytest.mark.parametrize("kind", repeats(["Q4_0", "Q5_1", "Q8_0", "F16", "shuffled"], quick=["Q4_0"]))
def test_any_number_of_tokens_with_any_routing(kind, profile, device):
    layer = Layer(kind, width=64)
    target = {"software": target_of(device), "portable": profile}.get(profile) or as_gpu(device, profile)
    artifact = compiled(layer.module(), target)
    validate_shaders(artifact.shaders)
    assert min(rows_of_blocks(artifact)) >= 16
    # Gate and up are one dispatch, unless each reads the input in its own order.
    assert len({x.name for x in linears(artifact)}) == 2 + (kind == "shuffled")
    layer.check(artifact, device, [96, 1, 7, 37])


@pytest.mark.models
@pytest.mark.parametrize("experts", [8, 256])
def test_blocks_run_on_matrices(experts, matrix_driver):
    device, layer = Device(), Layer("Q4_0", experts, count=8, most=2 * experts + 3, least=2 * experts + 3)
    artifact = compiled(layer.module(), as_gpu(device), precision="f16")
    assert artifact.manifest.problems.count('config = "matrix') == 2
    assert "float16" in {value.dtype for value in artifact.manifest.entry_points[0].values}
    layer.check(artifact, device, [layer.tokens], 2e-3, lambda x: np.float64(np.float16(x)))


@pytest.mark.models
@pytest.mark.parametrize("kind", ["Q4_1", "Q4_0", "Q8_0"])
def test_inputs_are_rounded_to_int8_once_for_each_token(kind, device):
    layer = Layer(kind, most=37, least=37)
    artifact = compiled(layer.module(), as_gpu(device, "adreno"), precision="int8")
    assert [artifact.manifest.kernels[x.kernel].kind[-2:] for x in linears(artifact)] == ["a8", "a8"]
    codes = [math.prod(x.shape) for x in artifact.manifest.entry_points[0].values if x.dtype == "int8"]
    assert codes[0] == 37 * layer.width
    given = layer.inputs(37)
    assert relative_error(run(artifact, *given, device=device), layer.expected(*given, rounded)) < 1e-5


@pytest.mark.parametrize("family", repeats(["vector", "registers", "staged"], quick=["vector"]))
def test_an_empty_block_is_never_written(family, device):
    layer = Layer("F32", experts=6, most=40, least=40, width=40, inner=36)
    config = {"variant": family, "rows": 2, "columns": 1, "workgroup": 16}
    artifact = compiled(layer.module(), as_gpu(device, "amd"), config)
    assert artifact.manifest.problems.count(f'config = "{family}') == 2
    layer.check(artifact, device, [40])
    (sums,) = (x for x in artifact.manifest.entry_points[0].values if x.shape[1:] == (32, layer.width))
    with pipeline.load(artifact, device, cache=False) as model:
        # The 80 pairs of one expert fill three blocks. The last block is past all that other tensors wrote.
        poison(model)(layer.inputs(40)[0], np.zeros((40, 2), np.int32))
        written = model._program.buffers[sums.span.buffer].read(sums.span.offset, sums.span.size)
    blocks = written.view(np.float32)[: math.prod(sums.shape)].reshape(sums.shape)
    assert np.isfinite(blocks[:3]).all() and np.isnan(blocks[-1]).all()


@pytest.mark.models
def test_experts_in_several_bindings_stay_sorted_between_their_linears(device, monkeypatch):
    monkeypatch.setattr(builders, "_PIECE_BYTES", 8 * 64 * 36)
    layer = Layer("Q4_0", width=64, inner=160)
    artifact = compiled(layer.module(), target_of(device))
    # Each of the three pieces of the gate shares a dispatch with that of `up`, and writes into the concat.
    assert len({x.name for x in linears(artifact)}) == 4
    assert "tokens, 2, 160" not in "".join(x.description for x in dispatches(artifact))
    layer.check(artifact, device, [96, 2])


@pytest.mark.models
def test_blocks_are_lower_where_tall_ones_would_not_fit_a_binding(device):
    layer = Layer("Q4_0", inner=128)
    artifact = compiled(layer.module(), replace(as_gpu(device), max_buffer_bytes=300 * 128 * 4))
    assert rows_of_blocks(artifact) == {8}
    layer.check(artifact, device, [96, 3])


def test_the_reference_runs_the_sort_and_an_index_out_of_range_is_an_error(device):
    layer = Layer("F32", experts=5, most=19, least=19, width=8, inner=12)
    module, (x, chosen) = layer.module(), layer.inputs(19)
    options = pipeline_kernels.KernelOptions(target_of(device))
    pipeline_kernels.run_through("sort-by-expert", module, options)
    assert "tensor.scatter" in str(module)
    assert relative_error(Reference(module).run([x, chosen])[0], layer.expected(x, chosen)) < 1e-5
    with pipeline.load(compiled(layer.module(), options.target), device, cache=False) as model:
        for wrong in (5, -1):
            chosen[11, 1] = wrong
            with pytest.raises(InputError, match="out of range"):
                model(x, chosen)


STACK, SCALES, BIAS = (
    torch.tensor(floats(6, 20, 32)),
    torch.tensor(floats(6, 20, 2, 1)),
    torch.tensor(floats(6, 20)),
)
CODES = torch.tensor(RANDOM.integers(-8, 8, (6, 20, 2, 16), np.int8))
TRANSPOSED = STACK.mT.contiguous()
SPELLINGS = {
    "einsum": lambda x, chosen: torch.einsum("btk,btsnk->btsn", x, STACK[chosen]) + BIAS[chosen],
    "matrix first": lambda x, chosen: STACK[chosen] @ x[:, :, None, :, None],
    "columns last": lambda x, chosen: x[:, :, None, None] @ TRANSPOSED[chosen],
    "gathered codes": lambda x, chosen: (CODES[chosen] * SCALES[chosen]).flatten(-2) @ x[:, :, None, :, None],
    "gathered weights": lambda x, chosen: (CODES * SCALES).flatten(-2)[chosen] @ x[:, :, None, :, None],
    "two layers": lambda x, chosen: (
        (x[:, :, None, None] @ TRANSPOSED[chosen] + BIAS[chosen][..., None, :]).relu() @ STACK[chosen]
    ),
}


@pytest.mark.models
@pytest.mark.parametrize("is_ranged", [True, False])
@pytest.mark.parametrize("name", SPELLINGS)
def test_stacks_that_pytorch_indexes(name, is_ranged, device):
    """Two ranges leave gaps between the valid pairs. A negative index counts from the back."""

    def inputs(*shape):
        return torch.tensor(floats(*shape, 32)), torch.tensor(RANDOM.integers(-6, 6, (*shape, 2)))

    model, ranges = Function(SPELLINGS[name]), [(1, 3), (1, 15)]
    shapes = [{"arr_0": [*ranges, 32], "arr_1": [*ranges, 2]}] if is_ranged else []
    module = import_model(model, example_inputs=inputs(3, 15), shapes=shapes)
    dialect_passes.optimize(module)
    artifact = compiled(module, target_of(device))
    assert kinds(artifact)["scatter"] == 1 and rows_of_blocks(artifact) == {8}
    assert "gathered" not in name or size_of(artifact, "weights") < 2 * CODES.numel()
    with pipeline.load(artifact, device, cache=False) as loaded:
        for shape in [(3, 15), (2, 9), (1, 1)] if is_ranged else [(3, 15)]:
            given = inputs(*shape)
            torch.testing.assert_close(poison(loaded)(*given), model(*given), atol=1e-4, rtol=1e-4)


@pytest.mark.models
@pytest.mark.parametrize("max_bytes", [1 << 20, 64 << 10])
def test_a_gate_that_is_sliced_from_one_stack_of_any_size(max_bytes, device):
    stack, down = (torch.tensor(floats(*shape)) for shape in ((4, 32, 192), (4, 96, 32)))

    def layer(x, chosen):
        both = x[:, None] @ stack[chosen]
        return (both[..., ::2].sigmoid() * both[..., 1::2]) @ down[chosen]

    given = torch.tensor(floats(30, 32)), torch.tensor(RANDOM.integers(0, 4, 30))
    target = replace(as_gpu(device, "amd"), max_buffer_bytes=max_bytes)
    artifact = compiled(imported(Function(layer), *given), target)
    assert rows_of_blocks(artifact) == {8}
    # The activation is the epilogue of each part of the stack.
    widths = [int(x.description[:-1].rpartition(" ")[2]) for x in linears(artifact)]
    assert widths == ([96, 32] if stack.nbytes < max_bytes else [32, 32, 32, 32])
    assert relative_error(run(artifact, *given, device=device), layer(*given).numpy()) < 1e-5


@pytest.mark.parametrize(("target", "family"), [("navi31", "matrix"), ("a750", "staged")])
def test_a_full_prompt_gets_tiles_and_a_short_one_the_vector_kernel(target, family):
    module = Layer("Q4_0", experts=16, most=256, width=128, inner=128).module()
    options = pipeline_kernels.KernelOptions(pipeline_kernels.resolve_target(target), "int8")
    pipeline_kernels.run_through("select-kernels", module, options)
    variants = [CONFIG.of(x) for x in functions_by_name(module).values() if "linear" in (KERNEL.get(x) or "")]
    assert [[x.family for x in configs] for configs in variants] == [["vector", "vector", family]] * 2


TABLE = torch.tensor(floats(50, 32))
CORNERS = {
    "results in between": lambda ids, chosen, stack: (
        x := TABLE[ids],
        hidden := (STACK[chosen] @ x[..., None]).tanh(),
        hidden.mT @ STACK[chosen],
    ),
    "a stack that is an input": lambda ids, chosen, stack: stack[chosen] @ TABLE[ids][..., None],
    "a stack that is computed": lambda ids, chosen, stack: stack.exp()[chosen] @ TABLE[ids][..., None],
    "a stack that is broadcast": lambda ids, chosen, stack: (
        stack[:1].expand(6, -1, -1)[chosen] @ TABLE[ids][..., None]
    ),
    "a norm in between": lambda ids, chosen, stack: (
        (STACK[chosen] @ TABLE[ids][..., None]).mT.softmax(-1) @ STACK[chosen]
    ),
    "another pair's result": lambda ids, chosen, stack: (
        (STACK[chosen] @ TABLE[ids][..., None]).mT.flip(0) @ STACK[chosen]
    ),
    "two choices": lambda ids, chosen, stack: (STACK[chosen] @ TABLE[ids][..., None]).mT @ stack[5 - chosen],
    "a division in between": lambda ids, chosen, stack: (
        (1000 // ((CODES.int().flatten(2)[chosen] @ TABLE.int()[ids][..., None]).abs() + 1)).mT
        @ CODES.int().flatten(2)[chosen]
    ),
}


@pytest.mark.models
@pytest.mark.parametrize("name", CORNERS)
def test_what_stands_around_the_products(name, device):
    model, random = Function(CORNERS[name]), torch.Generator().manual_seed(0)
    ids, chosen = (torch.randint(size, (60,), generator=random) for size in (50, 6))
    artifact = compiled(imported(model, ids, chosen, STACK), target_of(device))
    if name != "a stack that is broadcast":
        assert kinds(artifact)["scatter"] and min(rows_of_blocks(artifact)) > 1
    with pipeline.load(artifact, device, cache=False) as loaded:
        for routes in (chosen, chosen // 5):
            expected = model(ids, routes, STACK)
            torch.testing.assert_close(poison(loaded)(ids, routes, STACK), expected, atol=1e-4, rtol=1e-4)
        with pytest.raises(InputError, match="out of range"):
            loaded(ids, chosen + 7, STACK)
