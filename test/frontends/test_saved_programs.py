"""A .pt2 loads without running anything that it holds. The code in these files would only create a marker."""

import io
import json
import os
import pickle
import zipfile
from collections import OrderedDict, defaultdict
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from torch.export import Dim
from torchao import quantization as ao

import pipeline
from frontends.harness import Function, assert_close, floats
from frontends.test_quantized_ops import SCHEMES
from pipeline._frontends.pytorch.archive import load_program
from pipeline._frontends.pytorch.errors import reported_as
from support.command import command
from support.marks import repeats
from zoo import quantizers

GRAPH, WEIGHTS = "models/model.json", "data/weights/model_weights_config.json"
CONSTANTS = "data/constants/model_constants_config.json"
MARKER = Path("marker")
# Creates the marker, and needs no quotes.
CODE = f"open({'+'.join(f'chr({ord(letter)})' for letter in MARKER.name)},chr(119)).close()"


class Marker:
    def __reduce__(self):
        return os.mkdir, (MARKER.name,)


class Model(torch.nn.Module):
    """Has most kinds of string that a saved program can."""

    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 4)
        self.register_buffer("calls", torch.zeros(1))
        self.offset = torch.ones(4)

    def forward(self, inputs, *, mode):
        self.calls.add_(1)
        rows = self.layer(inputs["rows"]) + self.offset
        with torch.no_grad():
            rows = torch.nn.functional.gelu(rows, approximate=mode)
        return {"sum": rows.sum(0) if rows.shape[0] % 3 else rows[0], "flat": rows.flatten()}


@pytest.fixture(autouse=True)
def no_marker(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    assert not MARKER.exists()


@pytest.fixture(scope="module")
def members():
    shapes = {"inputs": {"rows": {0: Dim.DYNAMIC}}, "mode": None}
    program = torch.export.export(Model(), ({"rows": floats(4, 4)},), {"mode": "tanh"}, dynamic_shapes=shapes)
    return members_of(program)


def members_of(program):
    torch.export.save(program, stream := io.BytesIO())
    with zipfile.ZipFile(stream) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def write(members):
    with zipfile.ZipFile("model.pt2", "w") as archive:
        for name, contents in members.items():
            archive.writestr(
                f"model/{name}", json.dumps(contents) if isinstance(contents, dict) else contents
            )
    return Path("model.pt2")


def try_to_run(load, path):
    with suppress(pipeline.PipelineError), reported_as(pipeline.ModelError, "it fails"):
        load(path).module()({"rows": floats(4, 4)}, mode="tanh")


def pickled(value):
    torch.save(value, stream := io.BytesIO())
    return stream.getvalue()


def with_graph(members, edit):
    edit(graph := json.loads(members[GRAPH]))
    return members | {GRAPH: graph}


def with_pickle(members, listing, contents, **fields):
    (name, payload), *_ = (config := json.loads(members[listing]))["config"].items()
    config["config"][name] = payload | {"use_pickle": True} | fields
    return members | {listing: config, f"{Path(listing).parent}/{(payload | fields)['path_name']}": contents}


def with_size(members, text):
    def edit(graph):
        sizes = graph["graph_module"]["graph"]["tensor_values"]["inputs_rows"]["sizes"]
        sizes[0]["as_expr"]["expr_str"] = text

    return with_graph(members, edit)


def with_target(members, *targets):
    def edit(graph):
        for node, target in zip(graph["graph_module"]["graph"]["nodes"], targets, strict=False):
            node["target"] = target

    return with_graph(members, edit)


def with_input_key(members, key):
    def edit(graph):
        signature = graph["graph_module"]["module_call_graph"][0]["signature"]
        protocol, tree = json.loads(signature["in_spec"])
        tree["children_spec"][0]["children_spec"][0]["context"] = json.dumps([key])
        signature["in_spec"] = json.dumps([protocol, tree])

    Path("planted.py").write_text(CODE)
    return with_graph(members, edit)


# How to plant code, and what the refusal names.
PLANTED = {
    "weight": (lambda members: with_pickle(members, WEIGHTS, pickled(Marker())), "needs posix.mkdir"),
    "constant": (lambda members: with_pickle(members, CONSTANTS, pickled(Marker())), "needs posix.mkdir"),
    "opaque object": (
        lambda members: with_pickle(
            members, CONSTANTS, pickle.dumps(Marker()), path_name="opaque_obj_0", tensor_meta=None
        ),
        "the custom object offset",
    ),
    "all weights in one pickle": (
        lambda members: members | {"data/weights/model.pt": pickled({"layer.weight": Marker()})},
        "needs posix.mkdir",
    ),
    "size": (lambda members: with_size(members, CODE), "the size"),
    "size in a string": (lambda members: with_size(members, f"Abs({CODE!r})"), "the size"),
    "guard": (lambda members: with_graph(members, lambda x: x.update(guards_code=[CODE])), "the guard"),
    "enum key": (
        lambda members: with_input_key(members, {"__enum__": True, "fqn": "planted:Key", "name": "rows"}),
        "an input has the key",
    ),
}


@pytest.mark.parametrize("place", PLANTED)
def test_a_file_that_needs_code_is_refused_by_name(place, members, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    plant, cause = PLANTED[place]
    path = write(plant(members))
    for arguments in (["compile"], ["inspect"], ["verify", "--device", "reference"]):
        command(*arguments, path, "--shape", "inputs_rows=4x4").refused("could run code", cause)
    with pytest.raises(pipeline.ModelError, match=cause):
        pipeline.load(path, "reference")
    assert not MARKER.exists()
    # The file is a fair test only if PyTorch's own loader does run it.
    try_to_run(torch.export.load, path)
    (MARKER.rmdir if MARKER.is_dir() else MARKER.unlink)()


def test_text_with_a_quote_is_refused_as_perhaps_harmless(tmp_path):
    program = torch.export.export(Function(lambda x, _: x + 1), (floats(2), "it's"))
    torch.export.save(program, tmp_path / "model.pt2")
    with pytest.raises(pipeline.ModelError, match=r"it's\" may well be harmless.*torch\.export\.load"):
        load_program(tmp_path / "model.pt2")


def test_sample_inputs_are_never_read(members):
    path = write(members | {"data/sample_inputs/model.pt": pickled(Marker())})
    assert (
        "PyTorch"
        in command("verify", path, "--shape", "inputs_rows=4x4", "--device", "reference").succeeded()
    )
    # Guards are kept without them.
    with pytest.raises(pipeline.PipelineError, match="% 3"):
        pipeline.lower(path, "imported", shapes={"inputs_rows": (6, 4)})


@pytest.mark.parametrize(
    "target",
    ["torch.os.mkdir", "torch.save", "torch.ops.aten.from_file.default", "torch.ops.higher_order.flat_apply"],
)
def test_only_tensor_ops_are_called(target, members):
    with pytest.raises(pipeline.ModelError, match=f"it calls {target}"):
        load_program(write(with_target(members, target)))


def test_arithmetic_on_sizes_is_given_no_text(members):
    def edit(graph):
        operand = {"name": "a", "arg": {"as_string": CODE}}
        graph["graph_module"]["graph"]["nodes"][0] |= {"target": "_operator.add", "inputs": [operand] * 2}

    with pytest.raises(pipeline.ModelError, match=r"passes text to _operator\.add"):
        load_program(write(with_graph(members, edit)))


@pytest.mark.models
def test_a_constant_input_stays_text():
    shapes = torch.export.ShapesCollection()
    shapes[x := floats(4)] = {0: Dim.DYNAMIC}
    program = torch.export.export(Function(lambda x, text: x + 1), (x, CODE), dynamic_shapes=shapes)
    torch.export.save(program, "model.pt2")
    assert pipeline.verify("model.pt2", shapes={"arr_0": [(2, 8)]}, device="reference").verified


def test_blocks_under_autocast_load():
    def function(x):
        with torch.autocast("cpu", enabled=False):
            return x @ x

    check_saved(Function(function), floats(2, 2))


def test_all_custom_ops_are_named(members):
    path = write(with_target(members, "torch.ops.mine.first.default", "torch.ops.mine.second.default"))
    with pytest.raises(pipeline.CompileError, match=r"(?s)mine\.first is not supp.*mine\.second is not supp"):
        pipeline.compile(path, target="portable")


def test_a_tensors_attributes_have_plain_names(members):
    weight = floats(4, 4)
    setattr(weight, f"x;{CODE}", 1)
    with pytest.raises(pipeline.ModelError, match="which is not a name"):
        load_program(write(with_pickle(members, WEIGHTS, pickled(weight))))


def strings_by_field(document, field=""):
    """One string of each field of the schema, as the bare text that JSON has between its quotes."""
    if isinstance(document, str):
        return {field: document} if document.isidentifier() or "." in document else {}
    pairs = document.items() if isinstance(document, dict) else ()
    pairs = [(field, part) for part in document] if isinstance(document, list) else pairs
    return {name: text for key, part in pairs for name, text in strings_by_field(part, key).items()}


@pytest.mark.parametrize(
    "template",
    repeats(
        [
            "{0}={1}",
            "{0}'+str({1})+'",
            '{0}"+str({1})+"',
            "{0};{1}",
            "{0}\n    {1}\n    {0}",
            "{0}']or({1})or['",
        ],
        quick=["{0}={1}", '{0}"+str({1})+"'],
    ),
)
def test_no_string_reaches_python(template, members):
    """Each string is replaced wherever it occurs, so that the file stays consistent."""
    strings = {*strings_by_field(json.loads(members[GRAPH])).values(), "rows", "sum", "mode"}
    assert {"layer.bias", "calls", "offset", "tanh"} < strings
    for text in strings:
        old, new = json.dumps(text), json.dumps(template.format(text, CODE))
        edited = {name: members[name].decode() for name in (GRAPH, WEIGHTS, CONSTANTS)}
        # A tree's keys are JSON inside JSON inside JSON.
        for _ in range(3):
            edited = {name: contents.replace(old, new) for name, contents in edited.items()}
            old, new = json.dumps(old)[1:-1], json.dumps(new)[1:-1]
        try_to_run(load_program, write(members | edited))
        assert not MARKER.exists(), text


def check_saved(model, *inputs, **options):
    with torch.no_grad():
        torch.export.save(torch.export.export(model, inputs, **options), "model.pt2")
        assert_close(load_program(Path("model.pt2")).module()(*inputs), model(*inputs), 0)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_torchaos_tensors_load(scheme):
    model = torch.nn.Sequential(torch.nn.Linear(256, 128))
    ao.quantize_(model, SCHEMES[scheme]())
    check_saved(model, floats(3, 256))


@pytest.mark.parametrize("quantize", [quantizers.pt2e, quantizers.pt2e_dynamic_linears])
def test_pt2e_programs_load(quantize):
    x = floats(3, 8)
    check_saved(quantize(torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.ReLU()), (x,)), x)


def test_views_empty_tensors_and_narrow_types_load():
    table = floats(6, 4)
    buffers = table.t(), table[2:, 1], torch.empty(0, 3), table.bfloat16(), torch.tensor(True)
    check_saved(
        Function(lambda x, *buffers: [x, *(buffer.clone() for buffer in buffers)], *buffers), floats(2)
    )


def test_derived_sizes_and_nested_inputs_load():
    def function(pair, named, ordered):
        x = pair[0][::2] if pair[0].shape[0] > 3 else pair[0]
        count = (pair[1] > 0).sum().item()
        return (
            x.reshape(-1)[1:] / x.shape[0] ** 0.5 + count,
            named["a b"] - ordered[3],
            x.clamp(min=-float("inf")),
        )

    shapes = torch.export.ShapesCollection()
    shapes[x := floats(8, 3)] = {0: Dim.DYNAMIC}
    inputs = [x, floats(2)], {"a b": floats(2)}, OrderedDict({3: floats(2)})
    check_saved(Function(function), *inputs, dynamic_shapes=shapes)


def test_the_factory_of_a_defaultdict_is_not_imported(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    Path("planted.py").write_text(CODE)
    x = floats(2)
    members = members_of(
        torch.export.export(Function(lambda named: named["a"] + 1), (defaultdict(list, a=x),))
    )
    old = rb"\"default_factory_module\": \"builtins\""
    assert old in members[GRAPH]
    path = write(members | {GRAPH: members[GRAPH].replace(old, old.replace(b"builtins", b"planted"))})
    assert_close(pipeline.load(path, "reference")(x), x + 1)


@pytest.mark.parametrize("target", ["builtins.eval", "torch.ops.pipeline.region.default"])
def test_the_ops_in_a_body_are_checked_too(target):
    def edit(graph):
        (node,) = graph["graph_module"]["graph"]["nodes"]
        bodies = [named["arg"]["as_graph"] for named in node["inputs"] if "as_graph" in named["arg"]]
        bodies[1]["graph"]["nodes"][0]["target"] = target

    def function(flag, x):
        return torch.ops.higher_order.cond(flag, lambda x: (x.sin(),), lambda x: (x.cos(),), (x,))

    program = torch.export.export(Function(function), (torch.tensor(True), floats(2)))
    with pytest.raises(pipeline.PipelineError, match=f"could run code: it calls {target}"):
        load_program(write(with_graph(members_of(program), edit)))
