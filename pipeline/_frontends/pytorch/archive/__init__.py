"""Reads a .pt2 without running anything that it holds.

PyTorch's own loader unpickles members, evaluates sizes and guards as Python, imports the modules that the
file names, and loads its compiled libraries. So we read the archive ourselves, and give PyTorch's
deserializer only checked records and finished tensors. Sample inputs and compiled members are never read.
"""

import json
from pathlib import Path

from torch._export.serde import schema
from torch._export.serde.serialize import ExportedProgramDeserializer
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

from pipeline._frontends.pytorch.archive.members import Members, NeedsCodeError
from pipeline._frontends.pytorch.archive.records import read_record
from pipeline._frontends.pytorch.archive.saved_calls import replace_unregistered_ops
from pipeline._frontends.pytorch.archive.tensors import read_tensors
from pipeline._frontends.pytorch.errors import reported_as
from pipeline._frontends.pytorch.nodes import inputs_of
from pipeline_errors import ModelError


def load_program(path: Path) -> ExportedProgram:
    try:
        with Members(path) as members, reported_as(ModelError, f"{path}: PyTorch cannot load it"):
            return _read_program(members)
    except NeedsCodeError as error:
        raise ModelError(
            f"{path} is refused, since loading it could run code: {error}. If you trust the file, load it "
            "with torch.export.load, and pass the program to pipeline.compile"
        ) from None


def _read_program(members: Members) -> ExportedProgram:
    name = members.program_name()
    text = members.read(f"models/{name}.json").decode()
    record = read_record(schema.ExportedProgram, json.loads(text))
    replace_unregistered_ops(record.graph_module.graph)
    weights, constants = (read_tensors(members, kind, name) for kind in ("weights", "constants"))
    program = ExportedProgramDeserializer().deserialize(record, weights, constants)
    # PyTorch checks the guards only of a program that has example inputs, and needs only their structure.
    leaves = [
        node.meta["val"] for node, spec in inputs_of(program).items() if spec.kind == InputKind.USER_INPUT
    ]
    program.example_inputs = pytree.tree_unflatten(leaves, program.call_spec.in_spec)
    return program
