"""Modules, exported programs and .pt2 files, good and bad."""

import io
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.export import Dim

import pipeline
import zoo
from frontends.harness import Function, assert_close, check, floats, imported, op_counts
from pipeline._frontends.common.functions import module_ops
from pipeline._frontends.pytorch.missing_ops import missing_ops
from pipeline_ir.locations import describe_location
from pipeline_ir.signature import entry_points


class Pooled(torch.nn.Module):
    def forward(self, tokens, mask, gain=2):
        positions = torch.arange(tokens.shape[1])
        return {"mean": (tokens * mask[..., None]).sum(1) / tokens.shape[1], "last": positions * gain}


def inputs(batch, length):
    return floats(batch, length, 3), floats(batch, length)


@pytest.fixture(scope="module")
def dynamic_program():
    sizes = {0: Dim("batch"), 1: Dim("length", max=16)}
    return torch.export.export(Pooled(), inputs(2, 4), dynamic_shapes=(sizes, sizes))


def test_a_dynamic_program_at_several_shapes(dynamic_program):
    module = imported(dynamic_program, shapes=[{"tokens": (1, 5, 3)}, {"arr_1": (3, 1)}])
    assert [function.attributes["sym_name"].value for function in entry_points(module)] == [
        "main_0",
        "main_1",
    ]
    model = pipeline.load(module, "reference")
    for sizes in (1, 5), (3, 1):
        assert_close(model(*inputs(*sizes)), Pooled()(*inputs(*sizes)))


def test_example_inputs_fix_a_dynamic_program(dynamic_program):
    model = pipeline.load(imported(dynamic_program, *inputs(3, 7)), "reference")
    assert_close(model(*inputs(3, 7)), Pooled()(*inputs(3, 7)))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([], r"dynamic dimensions: tokens \[\w+, 1..16, 3\], mask(.|\n)*--shape tokens=1x1..16x3"),
        ([{"token": (1, 5, 3)}], "no such input. The inputs are tokens"),
        ([{"tokens": (1, 5, 4)}], "does not fit"),
        ([{"tokens": (1, 5, 3), "mask": (1, 6)}], "already 5"),
        ([{"tokens": (1, 17, 3)}], "dimension 1 is 17.* to 16"),
    ],
)
def test_missing_and_wrong_shapes(dynamic_program, shapes, message):
    with pytest.raises(pipeline.UsageError, match=message):
        imported(dynamic_program, shapes=shapes)


def test_a_module_with_named_numpy_inputs_at_other_shapes():
    tokens, mask = inputs(2, 4)
    examples = {"tokens": tokens.numpy(), "mask": mask.numpy(), "gain": 3}
    module = pipeline.lower(Pooled(), "imported", examples, shapes=[{"tokens": (1, 6, 3), "mask": (1, 6)}])
    assert 'pipeline.name = "last"' in str(module)
    tokens, mask = inputs(1, 6)
    assert_close(pipeline.load(module, "reference")(mask=mask, tokens=tokens), Pooled()(tokens, mask, 3))


def test_one_example_given_twice_is_two_inputs():
    x = floats(3)
    model = pipeline.load(imported(Function(torch.sub), x, x), "reference")
    assert_close(model(x, 3 * x), -2 * x)


def test_the_callers_program_is_unchanged():
    def described(program):
        return str(program), {name: type(value) for name, value in program.state_dict.items()}

    model, x = zoo.quantizers.torchao(torch.nn.Sequential(torch.nn.Linear(64, 4)), "w4"), floats(2, 64)
    program = torch.export.export(model, (x,))
    before, expected = described(program), model(x)
    imported(program)
    assert described(program) == before
    assert torch.equal(program.module()(x), expected) and torch.equal(model(x), expected)


def test_dim_order_copies_go_unless_they_convert(tmp_path):
    def function(x):
        ops = torch.ops.dim_order_ops
        last = ops._clone_dim_order(ops._to_dim_order_copy(x, dim_order=[0, 2, 3, 1]), dim_order=[0, 1, 2, 3])
        return ops._to_dim_order_copy(last, dtype=torch.int32, dim_order=[0, 2, 3, 1])

    x = floats(1, 2, 3, 4) * 5
    with missing_ops():
        torch.export.save(torch.export.export(Function(function), (x,)), tmp_path / "edge.pt2")
    module = imported(tmp_path / "edge.pt2")
    assert op_counts(module)["linalg.generic"] == 1
    assert_close(pipeline.load(module, "reference")(x), x.int())


def test_memory_formats_leave_nothing():
    module = check(
        Function(lambda x: x.contiguous(memory_format=torch.channels_last).clone().relu()), floats(1, 2, 3, 4)
    )
    assert op_counts(module)["linalg.generic"] == 1


def saved(write):
    stream = io.BytesIO()
    write(stream)
    return stream.getvalue()


def flip_a_weight(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        at = data.index(archive.read(next(name for name in archive.namelist() if name.endswith("weight_0"))))
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: b"func.func @main()", "not a .pt2 archive"),
        (flip_a_weight, "weight_0 fails its checksum"),
        (lambda data: saved(lambda file: torch.save({"weight": floats(2)}, file)), "torch.export.save"),
    ],
)
def test_a_bad_file_is_named(damage, message, tmp_path):
    program = torch.export.export(torch.nn.Linear(4, 4), (floats(1, 4),))
    path = tmp_path / "model.PT2"
    path.write_bytes(damage(saved(lambda file: torch.export.save(program, file))))
    with pytest.raises(pipeline.ModelError, match=f"model.PT2.*{message}"):
        imported(path)


@pytest.mark.parametrize(
    ("source", "examples", "error", "message"),
    [
        (torch.nn.ReLU(), None, pipeline.UsageError, "needs example_inputs"),
        (torch.nn.Linear(2, 2), (floats(3),), pipeline.ModelError, "cannot trace Linear"),
        (torch.relu, None, pipeline.UsageError, "cannot compile a builtin_function"),
    ],
)
def test_a_bad_source_is_explained(source, examples, error, message):
    with pytest.raises(error, match=message):
        pipeline.compile(source, examples)


@pytest.mark.models
def test_a_saved_hugging_face_model_compiles_quietly_in_a_new_process(tmp_path):
    model = zoo.quantizers.torchao(zoo.text.random_llama(layers=1), "w8")
    with torch.no_grad():
        program = torch.export.export(model, (torch.ones(1, 3, dtype=torch.int64),), {"use_cache": False})
    torch.export.save(program, tmp_path / "llama.pt2")
    script = "import sys, pipeline; pipeline.lower(sys.argv[1], 'imported')"
    finished = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "llama.pt2"], capture_output=True, text=True
    )
    assert (finished.returncode, finished.stdout, finished.stderr) == (0, "", "")


@pytest.mark.models
def test_quantizers_nodes_are_located_in_the_models_own_code():
    module = zoo.build("unet_int8").imported
    places = [describe_location(op.location) for op in module_ops(module) if op.name == "quant.qcast"]
    assert places and all("convolutional.py:" in place for place in places)


@pytest.mark.models
def test_two_threads_import_at_once():
    models, x = [torch.nn.Linear(3, size) for size in (1, 2, 3, 4)], floats(2, 3)
    with ThreadPoolExecutor(2) as pool:
        modules = list(pool.map(lambda model: imported(model, x), models))
    for model, module in zip(models, modules, strict=True):
        assert_close(pipeline.load(module, "reference")(x), model(x).detach())


class Scale(torch.nn.Module):
    def forward(self, gain):
        return gain * 2


@pytest.mark.models
def test_shapes_go_to_the_models_of_a_dict_that_they_are_for():
    models = {"pool": Pooled(), "many": Scale(), "one": Scale()}
    examples = {"pool": inputs(2, 4), "many": floats(2), "one": floats(1)}
    shapes = {"tokens": [2, (1, 6), 3], "mask": [2, (1, 6)], "many": {"gain": [(2, 5)]}}
    model = pipeline.load(pipeline.lower(models, "imported", examples, shapes=shapes), "reference")
    assert model.entry_points == ("pool", "many", "one")
    assert_close(model(*inputs(2, 5)), Pooled()(*inputs(2, 5)))
    for size in (1, 5):
        assert_close(model(floats(size)), floats(size) * 2)
    with pytest.raises(pipeline.UsageError, match="--shape token: no such input"):
        pipeline.lower(models, "imported", examples, shapes={"token": [2, 5, 3]})


def test_a_list_of_shapes_multiplies_only_the_models_that_it_is_for():
    models, examples = {"scale": Scale(), "relu": torch.nn.ReLU()}, {"scale": floats(2), "relu": floats(2, 2)}
    module = pipeline.lower(models, "imported", examples, shapes=[{"gain": [1]}, {"gain": [3]}])
    assert pipeline.load(module, "reference").entry_points == ("scale_0", "scale_1", "relu")


@pytest.mark.parametrize("rows", [3, (1, 5)])
def test_a_saved_program_may_hold_a_tensor_literal(rows, tmp_path):
    model = Function(lambda x: x * torch.tensor([1.0, -2.0]))
    program = torch.export.export(model, (floats(4, 2),), dynamic_shapes=(({0: Dim("rows")},),))
    torch.export.save(program, tmp_path / "model.pt2")
    loaded = pipeline.load(imported(tmp_path / "model.pt2", shapes={"arr_0": [rows, 2]}), "reference")
    assert_close(loaded(floats(3, 2)), model(floats(3, 2)))


def test_one_error_names_all_that_cannot_compile():
    def several(x):
        return torch.max_pool1d_with_indices(x.lgamma(), 1), x.to(torch.float8_e4m3fn).flip(0).float()

    models = {"several": Function(several), "loop": Function(lambda x: sum(x.unbind(1)).erfinv())}
    with pytest.raises(pipeline.CompileError) as error:
        pipeline.lower(models, "imported", dict.fromkeys(models, floats(2, 8)), shapes={"arr_0": [2, (2, 8)]})
    causes = (
        "lgamma is not supported",
        "indices of a pool cannot take a range",
        "flip is not supported for float8",
    )
    assert all(cause in str(error.value) for cause in (*causes, "needs a size of 8", "aten.erfinv is not"))


def test_an_input_cannot_change_its_shape():
    with pytest.raises(pipeline.CompileError, match=r"unsqueeze_ on an input.*Use unsqueeze"):
        imported(Function(lambda x: x.unsqueeze_(0) * 2), floats(3))
