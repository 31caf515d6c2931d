"""Artifacts that break one rule each, which both runtimes must refuse."""

from dataclasses import replace

from pipeline._artifact.archive import write_archive
from pipeline._artifact.container import to_members
from pipeline._artifact.manifest import Buffer, Change, Check, Range
from support.handmade import FIRST_TOTAL, STATE, ints, program, ranged, slot

ENTRY = "entry_points.0"
# Where in the manifest, the new value, and part of the error.
BROKEN_RULES = [
    ("buffers.0.size", 8, "larger than the buffer"),
    ("buffers.2.size", -4, "whole number"),
    ("buffers.2.size", 1 << 50, "past the limit of 4 GiB"),
    ("buffers", (Buffer("arena", 1 << 32),) * 65, "past the limit of 256 GiB"),
    ("buffers", (Buffer("arena", 4096),) * 4097, "past the limit of 4096"),
    ("kernels.0.subgroup", 12, "not a power of two"),
    ("kernels.0.workgroup", 0, "empty workgroup"),
    ("entry_points", (), "no entry point"),
    ("entry_points", (ranged(), ranged()), "more than one entry point is named 'main'"),
    ("state.0.span.buffer", 2, "outside the state"),
    ("state.0.ranges", (Range(0, "n", 1, 0),), "has a range of sizes"),
    (f"{ENTRY}.inputs.1.name", "a", "more than one input is named 'a'"),
    (f"{ENTRY}.inputs.0.dtype", "object", "unknown type 'object'"),
    (f"{ENTRY}.inputs.0.shape", (5, 16), "larger than its span"),
    (f"{ENTRY}.inputs.0.shape", (1,) * 33, "limit of 32 dimensions"),
    (f"{ENTRY}.inputs.0.shape", (0, 1 << 62), "dimensions past the limit"),
    (f"{ENTRY}.inputs.0.span.buffer", 0, "outside the arena"),
    (f"{ENTRY}.inputs.0.ranges.0.axis", 2, "an axis that does not exist"),
    (f"{ENTRY}.inputs.0.ranges.0.axis", 1, "shares its axis"),
    (f"{ENTRY}.inputs.0.ranges.0.least", 5, "is empty"),
    (f"{ENTRY}.outputs.0.ranges.0.formula", 12, "a formula that does not exist"),
    (f"{ENTRY}.outputs.0.span.buffer", 3, "a buffer that does not exist"),
    (f"{ENTRY}.outputs.0.span.offset", 2, "not aligned"),
    (f"{ENTRY}.formulas.0.left", 2, "an input that does not exist"),
    (f"{ENTRY}.formulas.0.left", -1, "an input that does not exist"),
    (f"{ENTRY}.formulas.0.right", 2, "an axis that does not exist"),
    (f"{ENTRY}.formulas.2.right", 2, "does not come before it"),
    (f"{ENTRY}.formulas.2.left", -1, "does not come before it"),
    (f"{ENTRY}.conditions.0.formula", 12, "a formula that does not exist"),
    (f"{ENTRY}.sizes.0.formula", 12, "a formula that does not exist"),
    (f"{ENTRY}.sizes.0.span.buffer", 1, "outside the arena"),
    (f"{ENTRY}.sizes.0.span.size", 0, "smaller than a word"),
    (f"{ENTRY}.checks", (Check(slot(7, 0), "fault"),), "smaller than a word"),
    (f"{ENTRY}.changes", (Change(2, slot(7, 64)),), "an input that does not exist"),
    (f"{ENTRY}.changes", (Change(1, slot(7, 64)),) * 2, "not in the order of their inputs"),
    (f"{ENTRY}.changes", (Change(1, slot(7, 63)),), "larger than its span"),
    (f"{ENTRY}.dispatches.0.kernel", 1, "a kernel that does not exist"),
    (f"{ENTRY}.dispatches.0.barrier", 2, "not a bool"),
    (f"{ENTRY}.dispatches.0.grid", (1, 1), "not a list of 3"),
    (f"{ENTRY}.dispatches.0.live_grid", (1, 1), "not three formulas"),
    (f"{ENTRY}.dispatches.0.live_grid", (1, 1, 12), "a formula that does not exist"),
    (f"{ENTRY}.dispatches.0.live_work", (1,), "not two formulas"),
    (f"{ENTRY}.dispatches.0.bindings", (), "binds nothing"),
    (f"{ENTRY}.dispatches.0.bindings.0.span.size", 0, "an empty binding"),
    (f"{ENTRY}.dispatches.0.bindings.0.span.offset", 4096, "ends past its buffer"),
    (f"{ENTRY}.dispatches.0.bindings.2.span.buffer", 0, "writes to weights"),
]


def edited(record, address, value):
    """A copy of nested records and tuples, with one place changed."""
    key, _, rest = address.partition(".")
    if rest:
        value = edited(record[int(key)] if key.isdigit() else getattr(record, key), rest, value)
    if key.isdigit():
        return (*record[: int(key)], value, *record[int(key) + 1 :])
    return replace(record, **{key: value})


def sound():
    return program(ranged(), state=(ints("total", slot(0, len(FIRST_TOTAL), STATE)),))


def write_broken(path, address, value, artifact=None):
    artifact = artifact or sound()
    with path.open("wb") as file:
        manifest = edited(artifact.manifest, address, value)
        write_archive(file, to_members(manifest, artifact.shaders, artifact.data))
