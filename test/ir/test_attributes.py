"""The declarations of our attributes. lit_tests/attributes has what their verifier refuses."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from torch_mlir import ir

import pipeline
from pipeline_ir.attributes import DECLARED, KERNEL
from pipeline_ir.layout import Layout
from pipeline_ir.verifier import verify_attributes

ROOT = Path(__file__).parents[2]
DEMO = ROOT / "examples/demo.mlir"


def test_the_manual_lists_every_attribute_as_it_is_declared():
    rows = re.findall(
        r"^\| `(pipeline\.\w+)` \| (.*?) \| (.*?) \| .* \|$", (ROOT / "docs/attributes.md").read_text(), re.M
    )
    declared = [
        (name, ", ".join(f"`{place}`" for place in attribute.places), attribute.meaning)
        for name, attribute in DECLARED.items()
    ]
    assert rows == declared


def test_only_the_declarations_spell_a_name():
    spelling = re.compile("|".join(f'"{re.escape(name)}"' for name in DECLARED))
    sources = (
        path
        for folder in ("pipeline", "pipeline_ir", "dialect_passes", "kernels")
        for path in (ROOT / folder).rglob("*.py")
    )
    assert [path for path in sources if spelling.search(path.read_text())] == [
        ROOT / "pipeline_ir/attributes/__init__.py"
    ]


@pytest.mark.parametrize(
    ("text", "arranged"),
    [
        ("[d0, d1]", lambda x: x),
        ("[d1, d0]", lambda x: x.T),
        ("[d0/4, d1, d0%4]", lambda x: np.pad(x, [(0, 2), (0, 0)]).reshape(2, 4, 8).transpose(0, 2, 1)),
        ("[d1%2, d0, d1/4, d1/2%2]", lambda x: x.reshape(6, 2, 2, 2).transpose(3, 0, 1, 2)),
        ("[d0, d1, d1%1]", lambda x: x),
    ],
)
def test_a_layout_stores_elements_as_its_text_says(text, arranged):
    array, layout = np.arange(1, 49, dtype=np.int8).reshape(6, 8), Layout.parse(text, (6, 8), "i8")
    assert layout.pack(array).tolist() == arranged(array).ravel().tolist()
    assert str(layout) == text


@pytest.mark.parametrize("shape", [(), (5,), (1, 7, 4), (3, 0, 2)])
def test_layouts_and_their_parts_are_read_back_from_their_text(shape):
    for order, bits in itertools.product(itertools.permutations(range(len(shape))), (4, 8)):
        whole = Layout.dense(shape, bits, order)
        tiled = Layout.dense(shape, bits, order, [(axis, 4) for axis in order[:2]])
        assert [Layout.parse(str(layout), shape, "i4") for layout in (whole, tiled)] == [whole, tiled]
        for axis in (axis for axis, size in enumerate(shape) if size > 1):
            part = whole.part(axis, 1, shape[axis] - 1)
            assert Layout.parse(str(part), [size - (n == axis) for n, size in enumerate(shape)], "i4") == part


def test_the_attributes_of_the_demo_fit_on_lines_that_can_be_read():
    module = pipeline.lower(DEMO, "dispatches", target="portable")
    lines = module.operation.get_asm(large_elements_limit=4).splitlines()
    assert max(len(line) for line in lines if "pipeline." in line) < 330


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("tiled", "there is no kernel 'tiled'. The kernels are general, "),
        ("registers row=2", "registers has no field row. Its fields are workgroup, "),
        ("registers rows", "rows takes a number"),
        ("registers packed_dot=1", "packed_dot takes true or false"),
        ("registers rows=0", "rows must be at least 1"),
    ],
)
def test_an_edited_configuration_is_refused_at_its_line(edit, message, tmp_path):
    text = str(pipeline.lower(DEMO, "select-kernels", target="portable"))
    (path := tmp_path / "edited.mlir").write_text(
        re.sub('config = ".*?"', f'config = "{edit}"', text, count=1)
    )
    line = text[: text.index("pipeline.config")].count("\n") + 1
    with pytest.raises(
        pipeline.CompileError, match=f'edited.mlir:{line}:3: pipeline.config = "{edit}": {message}'
    ):
        pipeline.compile(path)


def test_what_a_hook_leaves_is_verified():
    def misplace(module):
        KERNEL.set(module.operation, "linear")

    with pytest.raises(pipeline.CompileError, match=r"it belongs on func\.func, and not on builtin\.module"):
        pipeline.compile(DEMO, target="portable", hooks={"fuse": misplace})


def test_an_op_that_was_verified_is_checked_again_once_it_changes():
    module, verified = pipeline.lower(DEMO, "dispatches", target="portable"), set()
    verify_attributes(module, verified)
    constant = module.body.operations[0].regions[0].blocks[0].operations[0]
    constant.attributes["pipeline.placement"] = ir.StringAttr.get("weights0+4096", module.context)
    with pytest.raises(pipeline.CompileError, match="it ends at byte"):
        verify_attributes(module, verified)
