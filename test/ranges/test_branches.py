"""Models that take another path at some sizes of a range, against PyTorch at each size."""

import itertools

import pytest
import torch
import transformers
from torch.export import Dim
from torch.nn import functional

import pipeline
from frontends.harness import Function, assert_close, floats, integers
from pipeline_ir.signature import entry_points
from support.command import command
from support.marks import repeats
from support.ranges import poison

ROWS, TABLE = {"arr_0": [(1, 8), 4]}, floats(1, 1, 8, 8)


def centred(x):
    return x - x.mean(0) if x.shape[0] > 1 else x


def attended(query, key):
    return functional.scaled_dot_product_attention(
        query[None], key[None], key[None], is_causal=query.shape[0] > 1
    )


def resized(x):
    is_native = x.shape[0] * x.shape[1] == 64 and x.shape[0] == x.shape[1]
    return x + (TABLE if is_native else functional.interpolate(TABLE, x.shape, mode="bicubic"))[0, 0]


def written_through(reshaped):
    def function(x):
        y = x * 1
        reshaped(y).add_(1)
        return y

    return function


def written_before_a_copy_is_read(x):
    y = x * 1
    copy = y.t().contiguous().t().contiguous()
    y += 1
    return copy


def lowered(function, shapes):
    model = function if isinstance(function, torch.nn.Module) else Function(function)
    examples = tuple(
        floats(*(size if isinstance(size, int) else 3 for size in shape)) for shape in shapes.values()
    )
    return pipeline.lower(model, "imported", examples, shapes=shapes)


def check(function, shapes, bodies, on_device=False):
    """At every combination of sizes. PyTorch's own refusals must be ours too."""
    module = lowered(function, shapes)
    assert len(entry_points(module)) == bodies
    spans = [
        [[x] if isinstance(x, int) else range(x[0], x[1] + 1) for x in shape] for shape in shapes.values()
    ]
    with (
        pipeline.load(pipeline.compile(module)) if on_device else pipeline.load(module, "reference") as loaded
    ):
        assert loaded.entry_points == ("main",)
        for call in itertools.product(*(itertools.product(*shape) for shape in spans)):
            inputs = [floats(*shape, seed=seed) for seed, shape in enumerate(call)]
            try:
                expected = function(*inputs)
            except RuntimeError:
                with pytest.raises(pipeline.InputError):
                    loaded(*inputs)
            else:
                assert_close((poison(loaded) if on_device else loaded)(*inputs), expected)


# Each with its shapes, and the number of its paths.
BRANCHING = {
    "causal": (attended, {"arr_0": [(1, 3), 4], "arr_1": [(1, 4), 4]}, 2),
    "strided": (lambda x: centred(x[::4]), ROWS, 2),
    "empty": (lambda x: x.sum(0) / x.shape[0] if x.numel() else x.new_ones(4), {"arr_0": [(0, 3), 4]}, 2),
    "three ways": (lambda x: x * 2 if x.shape[0] == 8 else x[:, :3] if x.shape[0] % 2 else -x, ROWS, 3),
    "equal": (
        lambda x, y: x + y if x.shape == y.shape else x + y.sum(),
        {"arr_0": [(1, 3)], "arr_1": [(1, 3)]},
        2,
    ),
    "squeeze": (lambda x: x.sum() + x.squeeze().shape[0], ROWS, 2),
    "clamped": (lambda x: x * x[:2].shape[0] + max(x.shape[0], 2), ROWS, 1),
    "native size": (resized, {"arr_0": [(6, 8), (7, 8)]}, 2),
    "chunks": (lambda x: x.chunk(2)[-1] * 2, {"arr_0": [(1, 5), 4]}, 2),
    "one size": (lambda x: functional.layer_norm(x @ x.T, [8]) if x.shape[0] == 8 else x, ROWS, 2),
    "an int": (lambda x: x * 2 if isinstance(x.shape[0], int) and type(x.shape[0]) is int else x, ROWS, 1),
    "is contiguous": (lambda x: x * 2 if x.t().is_contiguous() else x, ROWS, 2),
    "a slice is contiguous": (lambda x: x * 2 if x[:, :3].is_contiguous() else x, {"arr_0": [2, (2, 5)]}, 2),
    "contiguous copies": (written_through(lambda y: y.t().contiguous()), ROWS, 2),
    "reshape copies": (written_through(lambda y: y.t().reshape(-1)), ROWS, 2),
    "two copies": (written_before_a_copy_is_read, ROWS, 2),
    "reshape never copies": (written_through(lambda y: y.flatten()), ROWS, 1),
    "a copy that nothing can tell": (lambda x: (x * 1).t().reshape(-1).add_(1), ROWS, 1),
    "one row": (lambda x: (x[::4] @ TABLE[0, 0, :4]).softmax(1) if x.shape[0] < 5 else x, ROWS, 2),
}


@pytest.mark.parametrize(
    "name",
    repeats(BRANCHING, quick=("causal", "strided", "empty", "an int", "is contiguous", "contiguous copies")),
)
def test_each_size_takes_its_own_branch(name):
    check(*BRANCHING[name])


@pytest.mark.parametrize(
    "function",
    [centred, lambda x: (x, x.sum(0, True)) if x.shape[0] > 4 else (x.repeat(3, 1), x)],
    ids=["one row", "larger results"],
)
def test_branches_on_the_device(function, driver):
    check(function, ROWS, 2, on_device=True)


def test_branches_share_their_state_and_change_their_inputs(runtime, tmp_path):
    def step(x, total, count):
        if x.shape[0] == 1:
            count += 1
            x *= 2
        else:
            total.copy_(x.sum(0))
        return total * count

    model = Function(step, torch.zeros(4), torch.ones(()))
    artifact = pipeline.compile(model, floats(2, 4), shapes=ROWS)
    with runtime.load(artifact) as loaded:
        for rows in (3, 1, 1, 8, 1):
            ours, theirs = floats(rows, 4).numpy(), floats(rows, 4)
            assert_close([loaded(ours), ours], [model(theirs), theirs])


@pytest.mark.models
def test_a_question_whose_answer_changes_nothing_adds_no_branch():
    options = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    model = transformers.BertModel(
        transformers.BertConfig(vocab_size=9, max_position_embeddings=6, **options)
    ).eval()
    names = ("input_ids", "attention_mask")
    examples, shapes = dict.fromkeys(names, integers(2, 2, 3)), {name: [(1, 3), (1, 6)] for name in names}
    module = pipeline.lower(model, "imported", examples, shapes=shapes)
    assert len(entry_points(module)) == 1
    loaded = pipeline.load(module, "reference")
    for shape in ((1, 1), (3, 1), (2, 6)):
        inputs = {"input_ids": integers(9, *shape), "attention_mask": torch.ones(shape, dtype=torch.int64)}
        assert_close(loaded(**inputs), [result.detach() for result in model(**inputs).values()])


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x: x[:, :5] * 2, {"arr_0": [2, (5, 9)]}),
        (lambda x: (x[:, :5] * 2, x[:, -3:].sum(1), x[:, 2:]), {"arr_0": [2, (1, 9)]}),
        (lambda x, y: x[:, : y.shape[1]] + y, {"arr_0": [2, (2, 5)], "arr_1": [2, (2, 5)]}),
        (torch.nn.MaxPool1d(3, 2, 1, ceil_mode=True), {"input": [(1, 2), 2, (2, 7)]}),
        (lambda x: x.view(2, -1), {"arr_0": [(1, 8), 3]}),
    ],
    ids=["from its end", "past its end", "to another's size", "max pool", "even"],
)
def test_no_call_in_the_range_is_refused_that_pytorch_takes(function, shapes):
    check(function, shapes, 1)


def one_size(x):
    if x.shape[0] * x.shape[1] != 64:
        raise ValueError("needs 64 patches")
    return x + 1


def halved(x):
    size = x.shape[0]
    while size > 1:
        x, size = x * 2, size - 1
    return x


@pytest.mark.parametrize(
    ("function", "shape", "message"),
    [
        (one_size, [(2, 8), (2, 8)], r"2\.\.8, of which the model takes only 8(.|\n)*needs 64 patches"),
        (lambda x: x / len(x), [(1, 8)], r"For len\(x\), write x\.shape\[0\]"),
        (lambda x: x[3], [(1, 8)], r"1\.\.8, of which the model takes only 4\.\.8"),
        (
            lambda x: x if x.shape[0] > 1 else x.int(),
            [(1, 8)],
            r"returns \(f32.*\) for some sizes, and \(i32\[1\]\)",
        ),
        pytest.param(halved, [(1, 40)], "more than 12 paths", marks=pytest.mark.models),
    ],
)
def test_a_range_that_cannot_be_kept_is_refused_at_compile_time(function, shape, message):
    with pytest.raises(pipeline.PipelineError, match=message):
        lowered(function, {"arr_0": shape})


@pytest.mark.parametrize("size", [1, (1, 8)])
@pytest.mark.parametrize("dimension", [Dim("rows", min=2, max=8), Dim.AUTO])
def test_a_saved_program_is_not_compiled_for_sizes_that_it_has_no_trace_of(dimension, size, tmp_path):
    program = torch.export.export(Function(centred), (floats(4, 4),), dynamic_shapes=(({0: dimension},),))
    torch.export.save(program, tmp_path / "model.pt2")
    with pytest.raises(pipeline.UsageError, match=r"exported for sizes from 2.*Compile the nn\.Module"):
        pipeline.lower(tmp_path / "model.pt2", "imported", shapes={"arr_0": [size, 4]})


def test_the_guards_of_a_saved_program_hold(tmp_path):
    model = Function(lambda x: x[::4] * 2 if x[::4].shape[0] != 1 else x[::4])
    torch.export.save(
        torch.export.export(model, (floats(8, 4),), dynamic_shapes=(({0: Dim.AUTO},),)),
        path := tmp_path / "model.pt2",
    )
    with pytest.raises(pipeline.UsageError, match=r"takes only 5\.\.8"):
        pipeline.lower(path, "imported", shapes={"arr_0": [(2, 8), 4]})
    loaded = pipeline.load(pipeline.lower(path, "imported", shapes={"arr_0": [(5, 12), 4]}), "reference")
    assert_close(loaded(floats(5, 4)), model(floats(5, 4)))


@pytest.mark.models
def test_branches_survive_as_mlir(driver, tmp_path):
    (path := tmp_path / "model.mlir").write_text(str(lowered(centred, ROWS)))
    assert "Verified" in command("verify", path).succeeded()
    with pipeline.load(pipeline.compile({"centre": path})) as loaded:
        for x in (floats(1, 4), floats(5, 4)):
            assert_close(loaded["centre"](x), centred(x))
