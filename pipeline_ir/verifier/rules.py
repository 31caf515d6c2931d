"""The rules that tie the value of an attribute to what it stands on."""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from torch_mlir import ir

from pipeline_errors import CompileError
from pipeline_ir import attributes, ranges, signature
from pipeline_ir.attributes.calibration import Moments, Statistics
from pipeline_ir.attributes.declaration import (
    ARGUMENT,
    RESULT,
    Declaration,
)
from pipeline_ir.attributes.records import Allocation, Box, Configuration, Merged, Placement, Role
from pipeline_ir.dtypes import dtype_of
from pipeline_ir.layout import BINDING_ALIGNMENT, Layout
from pipeline_ir.sizes import Dim, Symbols, most, parse_size
from pipeline_ir.structured import Structured
from pipeline_ir.values import element_name, shape_of, type_of
from pipeline_ir.verifier.sites import Site

# A rule takes an attribute's value and its site, and yields what is wrong with the two together.
_Rule = Callable[[Any, Site], Iterator[str]]
RULES: dict[Declaration, _Rule] = {}


def _rule(*declarations: Declaration) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(declarations, rule))
        return rule

    return register


@_rule(attributes.DTYPE)
def _dtype(name: str, site: Site) -> Iterator[str]:
    element = element_name(site.types[0])
    if integer := re.fullmatch(r"[su]?i(\d+)", element):
        names = ["bool"] if element == "i1" else [f"int{integer[1]}", f"uint{integer[1]}"]
    else:
        # A type of another dialect is checked once the front end has lowered it.
        names = [name] if element.startswith("!") else [dtype_of(element).name]
    if name not in names:
        yield f"{element} can be read only as {' or '.join(names)}"


@_rule(attributes.STATE)
def _state(name: str, site: Site) -> Iterator[str]:
    arguments = site.op.attributes.get("arg_attrs", ())
    if site.place == RESULT:
        own = [n for n, port in enumerate(arguments) if attributes.STATE.get(port) == name]
        if [site.function.type.inputs[n] for n in own] != list(site.types):
            yield f"the function needs one argument that is this state, and a {site.types[0]}"


@_rule(attributes.INITIAL)
def _initial(value: ir.Attribute, site: Site) -> Iterator[str]:
    if not attributes.STATE.is_on(site.holder):
        yield f"the argument has no {attributes.STATE.name}"
    # The front end drops signs from arguments, and leaves them in this value.
    own, wanted = (re.sub(r"(?<=[x<])[su]i", "i", str(type_)) for type_ in (value.type, site.types[0]))
    if own != wanted and "!" not in wanted:
        yield f"the argument is a {site.types[0]}"


@_rule(attributes.CHANGES)
def _changes(position: int, site: Site) -> Iterator[str]:
    ports = zip(site.function.type.inputs, signature.argument_attributes(site.op), strict=True)
    inputs = [t for t, port in ports if not (attributes.STATE.is_on(port) or attributes.SIZES.is_on(port))]
    changed = [attributes.CHANGES.get(port) for port in signature.result_attributes(site.op)]
    is_alike = inputs[position : position + 1] == list(site.types)
    if not is_alike or changed.count(position) > 1 or attributes.STATE.is_on(site.holder):
        yield "it must be the position of an input of the result's type, which no other result changes"


@_rule(attributes.SIZES)
def _sizes(symbols: Symbols, site: Site) -> Iterator[str]:
    (type_,) = site.types
    if getattr(type_, "shape", None) != [len(symbols)] or element_name(type_) != "i32":
        yield f"the argument must be a tensor<{len(symbols)}xi32>"


@_rule(attributes.MEASURES)
def _measures(slot: int, site: Site) -> Iterator[str]:
    if not any(symbol.is_measured for symbol in site.function.symbols[slot : slot + 1]):
        yield f"the function's {attributes.SIZES.name} has no measured size in that slot"
    if list(map(str, site.types)) != ["tensor<i32>"]:
        yield "it must give one tensor<i32>"


@_rule(attributes.SHAPE)
def _shape(shape: tuple[Dim, ...], site: Site) -> Iterator[str]:
    padded = math.prod(getattr(site.types[0], "shape", ()))
    if math.prod(map(most, shape)) > padded and most(math.prod(shape)) > padded:
        yield f"at its largest it does not fit in a {site.types[0]}"


@_rule(attributes.SPECIALIZES)
def _specializes(name: str, site: Site) -> Iterator[str]:
    entry = site.function.module.lookup(name)
    if entry is None or attributes.SPECIALIZES.is_on(entry) or ranges.sizes_position(entry) is None:
        yield "there is no such entry point with ranges"


@_rule(attributes.RECIPROCAL)
def _reciprocal(_: bool, site: Site) -> Iterator[str]:
    if attributes.ZERO_FIRST.is_on(site.op):
        yield f"a cast cannot also be {attributes.ZERO_FIRST.name}"


@_rule(attributes.TIES_AWAY)
def _ties_away(_: bool, site: Site) -> Iterator[str]:
    for other in (attributes.RECIPROCAL, attributes.ZERO_FIRST):
        if other.is_on(site.op):
            yield f"a cast cannot also be {other.name}"


@_rule(attributes.STORED)
def _stored(code: str, site: Site) -> Iterator[str]:
    try:
        dtype_of("i8" if code in ("i3", "i5", "i6", "i7") else code)
    except CompileError as error:
        yield str(error)


@_rule(attributes.ROLE)
def _role(role: Role, site: Site) -> Iterator[str]:
    ranks = [len(shape_of(value)) for value in site.op.operands] if role is Role.CONTRACTION else None
    if ranks is not None and ranks not in ([4, 4, *[3] * count] for count in range(1, 5)):
        yield "a contraction takes two operands of rank 4, then up to three factors and a result of rank 3"


@_rule(attributes.HEADS)
def _heads(heads: int, site: Site) -> Iterator[str]:
    yield from _on_logits(site)
    if (count := math.prod(shape_of(site.op.results[0])[:1])) % heads:
        yield f"it does not divide the {count} heads"


@_rule(attributes.FIRST_KEY, attributes.VISIBLE_KEYS)
def _bound_on_keys(position: int, site: Site) -> Iterator[str]:
    yield from _on_logits(site)
    if position >= len(site.op.operands) - 1 or type_of(site.op.operands[position]) != "i32":
        yield "the op has no input of i32 at that position"


def _on_logits(site: Site) -> Iterator[str]:
    if attributes.ROLE.get(site.op) not in (Role.LOGITS, Role.GUARDED_LOGITS):
        yield "the op's role is not logits"


@_rule(attributes.SPLIT_HALVES)
def _split_halves(_: bool, site: Site) -> Iterator[str]:
    if [type_of(result) for result in site.op.results] != ["f16", "f32"]:
        yield "the op must give a tensor of f16 and one of f32"


@_rule(attributes.JOIN_HALVES)
def _join_halves(_: bool, site: Site) -> Iterator[str]:
    if type_of(site.op.operands[0]) != "f16" or len(site.op.results) != 1:
        yield "the op must take a tensor of f16 first, and have one result"


@_rule(attributes.REDUCED_EXTENT)
def _reduced_extent(box: Box, site: Site) -> Iterator[str]:
    if [extent.padded for extent in box] != [steps := Structured(site.op).reduced_size]:
        yield f"it must be one axis of the op's {steps} steps"


@_rule(attributes.VALID_UPDATES)
def _valid_updates(box: Box, site: Site) -> Iterator[str]:
    if [extent.padded for extent in box] != (shape := list(shape_of(site.op.operands[2])[:-1])):
        yield f"the updates have the shape {shape}"


@_rule(attributes.CONFIG)
def _config(configurations: tuple[Configuration, ...], site: Site) -> Iterator[str]:
    limits = attributes.ROW_LIMITS.get(site.op) or ()
    if len(configurations) != len(limits) + 1:
        yield f"{len(configurations)} variants need {len(configurations) - 1} {attributes.ROW_LIMITS.name}"


@_rule(attributes.ROW_LIMITS)
def _row_limits(limits: tuple[int, ...], site: Site) -> Iterator[str]:
    if list(limits) != sorted(set(limits)):
        yield "each must be larger than the one before"
    if not attributes.ROWS.is_on(site.op):
        yield f"the dispatch has no {attributes.ROWS.name}"


@_rule(attributes.PROBLEM)
def _one_for_each_variant(values: tuple[str, ...], site: Site) -> Iterator[str]:
    if len(values) != (variants := len(attributes.CONFIG.get(site.op) or ())):
        yield f"it has {len(values)} items, and {attributes.CONFIG.name} has {variants}"


@_rule(attributes.SHADER)
def _shaders(names: tuple[str, ...], site: Site) -> Iterator[str]:
    if not attributes.MERGED.is_on(site.op):
        yield from _one_for_each_variant(names, site)
    for name in names:
        if (launch := attributes.LAUNCH.get(site.function.module.lookup(name))) is None:
            yield f"there is no spirv.module @{name} with a {attributes.LAUNCH.name}"
        elif len([parse_size(size, site.function.symbols) for size in launch.call_grid]) not in (0, 3):
            yield f"the call_grid of @{name} must have three sizes"


@_rule(attributes.MERGED)
def _merged(merged: Merged, site: Site) -> Iterator[str]:
    if not merged.steps or not merged.workgroup:
        yield "it needs a step and an invocation"
    if site.place != "scf.if" and not attributes.PROGRESS.is_on(site.op):
        yield f"the loop has no {attributes.PROGRESS.name}"


@_rule(attributes.STATISTICS)
def _statistics(records: tuple[Statistics, ...], site: Site) -> Iterator[str]:
    for seen in records:
        if seen.result >= len(site.types):
            yield f"there is no result {seen.result}"
        shape = getattr(site.types[seen.result], "shape", ())
        if seen.axis is not None and seen.axis >= len(shape):
            yield f"the tensor has no axis {seen.axis}"
        channels = 1 if seen.axis is None else shape[seen.axis]
        for name in ("least", "most", "mean", "squares"):
            if (numbers := getattr(seen, name)) is not None and numbers.shape != (channels,):
                yield f"{name} must have the shape [{channels}]"
        if not (np.isfinite([seen.least, seen.most]).all() and (seen.least <= seen.most).all()):
            yield "least and most must be finite, and in order"
        if getattr(seen.centres, "shape", None) != getattr(seen.counts, "shape", None):
            yield "centres and counts must have one shape"


@_rule(attributes.MOMENTS)
def _moments(moments: Moments, _: Site) -> Iterator[str]:
    blocks, *block = moments.second.shape or (0,)
    if len(block) != 2 or block[0] != block[1] or moments.mean.shape != (blocks * block[0],):
        yield "mean and second must have the shapes [K] and [K / B, B, B]"


@_rule(attributes.ALLOCATIONS)
def _allocations(allocations: tuple[Allocation, ...], _: Site) -> Iterator[str]:
    for number, allocation in enumerate(allocations):
        if allocation.number != number:
            yield f"{allocation.name} must be named {allocation.kind}{number}, for its place in the list"


@_rule(attributes.LAYOUT)
def _layouts(layouts: tuple[Layout, ...], site: Site) -> Iterator[str]:
    if site.place == "arith.constant" and layouts[0].is_part:
        yield "a constant cannot be a part of another tensor"
    if site.place == "tensor.concat" and layouts[0].is_tiled:
        yield "a concat cannot be tiled, since its parts are written one by one"


@_rule(attributes.PLACEMENT)
def _placements(placements: tuple[Placement, ...], site: Site) -> Iterator[str]:
    is_constant = site.place == "arith.constant"
    for placement in placements:
        yield from _within_allocation(placement, site)
        if is_constant != (placement.kind == "weights"):
            yield "constants, and nothing else, lie among the weights"
    yield from _layouts(tuple(placement.layout for placement in placements), site)
    if site.place == ARGUMENT:
        if not placements[0].layout.is_row_major or placements[0].layout.bits < 8:
            yield "an argument is row-major and not packed, since the host writes it"
        is_state = attributes.STATE.is_on(site.holder)
        if is_state != (placements[0].kind == "state") and not attributes.REGION.is_on(site.op):
            yield "state, and no other argument, lies in an allocation of state"


@_rule(attributes.CHECKS, attributes.PROGRESS)
def _checks(words: Placement, site: Site) -> Iterator[str]:
    yield from _within_allocation(words, site)
    if words.kind != "arena":
        yield "the words must lie in an arena"


def _within_allocation(placement: Placement, site: Site) -> Iterator[str]:
    allocations = site.function.module.allocations
    if placement.buffer >= len(allocations) or allocations[placement.buffer].kind != placement.kind:
        names = ", ".join(allocation.name for allocation in allocations) or "none"
        yield f"there is no {placement.kind}{placement.buffer}. The module's allocations are {names}"
    elif placement.end > (allocation := allocations[placement.buffer]).size:
        yield f"it ends at byte {placement.end}, and {allocation.name} has {allocation.size}"
    if placement.offset % BINDING_ALIGNMENT:
        yield f"an offset must be a multiple of {BINDING_ALIGNMENT}"
