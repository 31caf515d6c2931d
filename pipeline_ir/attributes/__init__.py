"""Every `pipeline.*` attribute: its name, what it may stand on, what it means, and its form.

    ROLE.set(op, Role.OPERAND)        ROLE.get(op) is Role.OPERAND        KEPT.is_on(op)
    NAME.entry("x")                   the attributes of an argument, as a dict
    PLACEMENT.of(value)               from the op or the argument that defines the tensor

To add one, declare it here and give it a row in docs/attributes.md. `pipeline_ir.verifier` then checks its
place and its form, and holds any further rule. Artifacts keep the IR of tunable dispatches, so changing an
attribute that stands in those also needs a step in `pipeline_kernels/_stored_problems.py`.
"""

from typing import Literal

from torch_mlir import ir

from pipeline_ir.attributes import forms
from pipeline_ir.attributes.calibration import Moments, Statistics, form_of
from pipeline_ir.attributes.declaration import (
    ARGUMENT,
    FUNCTION,
    MODULE,
    RESULT,
    Attribute,
    Declaration,
    TensorAttribute,
)
from pipeline_ir.attributes.records import (
    Allocation,
    Branch,
    Configuration,
    Launch,
    Merged,
    Placement,
    Role,
    box_text,
    checks_text,
    parse_box,
    parse_checks,
    parse_span,
    span_text,
)
from pipeline_ir.layout import Layout
from pipeline_ir.sizes import Dim

_GENERIC = ("linalg.generic",)
# What defines a tensor in an entry point that has become calls of dispatches.
_DEFINITIONS = (ARGUMENT, "func.call", "arith.constant", "tensor.concat")

# An entry point's interface

NAME = Attribute("pipeline.name", (ARGUMENT, RESULT), "The model's own name for it.", forms.STRING)
DTYPE = Attribute(
    "pipeline.dtype",
    (ARGUMENT, RESULT),
    "The numpy type that a caller sees, where the signless type does not imply it.",
    forms.STRING,
)
CODES: Attribute[tuple[float, int]] = Attribute(
    "pipeline.codes",
    (ARGUMENT, RESULT),
    "The scale and the zero point of the codes that it holds, for callers to read.",
    forms.row("[scale, zero point]", forms.as_tuple, forms.REAL, forms.integer(-(2**63))),
)
STATE = Attribute(
    "pipeline.state",
    (ARGUMENT, RESULT),
    "The argument is the state of this name and no input, or the result is that state's next value.",
    forms.STRING,
)
INITIAL = Attribute(
    "pipeline.initial", (ARGUMENT,), "The state's value after a reset, in place of zeros.", forms.ELEMENTS
)
CHANGES = Attribute(
    "pipeline.changes",
    (RESULT,),
    "The position of the input whose next value this is, which a call writes to the caller's tensor.",
    forms.COUNT,
)

# Ranges of sizes

SIZES = Attribute(
    "pipeline.sizes",
    (ARGUMENT,),
    "This tensor holds the sizes of a call, which formulas name `s0`, `s1` and so on.",
    forms.SYMBOLS,
)
SHAPE = Attribute(
    "pipeline.shape",
    (ARGUMENT, RESULT),
    "Its shape in a call, whose elements lie row-major from its start, without gaps.",
    forms.list_of(forms.SIZE),
)
CONDITIONS: Attribute[tuple[tuple[Dim, str], ...]] = Attribute(
    "pipeline.conditions",
    (FUNCTION,),
    "Formulas that a call must make zero, each with the message that refuses it.",
    forms.list_of(forms.row('["size", "message"]', forms.as_tuple, forms.SIZE, forms.STRING)),
)
SPECIALIZES = Attribute(
    "pipeline.specializes",
    (FUNCTION,),
    "The entry point of which this function takes over some calls, by default those of its fixed sizes.",
    forms.STRING,
)
BRANCH = Attribute(
    "pipeline.branch",
    (FUNCTION,),
    "This body takes the calls in which the size is 1, and was built for these narrower ranges.",
    forms.row('["size", [["name", least, most], ...]]', Branch, forms.SIZE, forms.SYMBOLS),
)
MAY_SKIP = Attribute(
    "pipeline.may_skip",
    ("tensor.scatter",),
    "It drops each update that has -2147483648 for a coordinate.",
    forms.FLAG,
)

# Loops, and sizes that depend on the data

MEASURES = Attribute(
    "pipeline.measures",
    (*_GENERIC, "func.call", RESULT),
    "It gives the measured size in this slot of the tensor of sizes, as a `tensor<i32>`.",
    forms.COUNT,
)
REGION = Attribute(
    "pipeline.region",
    (FUNCTION,),
    "From `normalize` on, it is a step of a loop, whose state is what that carries, or a side of a branch.",
    forms.FLAG,
)
MOST_STEPS = Attribute(
    "pipeline.most_steps",
    (MODULE,),
    "The most steps that an `scf.while` may take, where `--bound` has changed that.",
    forms.integer(1),
)

# What a front end knows of an op

RECIPROCAL = Attribute(
    "pipeline.reciprocal",
    ("quant.qcast",),
    "It computes `round(x * (1 / scale)) + zero`, as PyTorch does.",
    forms.FLAG,
)
ZERO_FIRST = Attribute(
    "pipeline.zero_first",
    ("quant.qcast",),
    "It computes `round(x / scale + zero)`, as StableHLO does.",
    forms.FLAG,
)
TIES_AWAY = Attribute(
    "pipeline.ties_away",
    ("quant.qcast",),
    "It computes `round(x / scale) + zero` with ties away from zero, as LiteRT does.",
    forms.FLAG,
)
KEPT = Attribute(
    "pipeline.kept",
    (FUNCTION, *_GENERIC, "chlo.*", "stablehlo.*", "tosa.*"),
    "It is all or part of the op of this name, which `--keep` holds whole.",
    forms.STRING,
)
STORED = Attribute(
    "pipeline.stored",
    ("arith.constant", *_GENERIC),
    "It holds or decodes weights in a declared format with codes of this type, and nothing may fold it.",
    forms.STRING,
)
LAYER = Attribute(
    "pipeline.layer",
    ("arith.constant",),
    "It holds the weights of the layer of this name. `--emit` says so, since its text has no locations.",
    forms.STRING,
)
EXACT = Attribute(
    "pipeline.exact",
    ("arith.constant",),
    "It holds no weights but numbers such as a Fourier basis, which `quantize-model` leaves as they are.",
    forms.FLAG,
)
F16 = Attribute(
    "pipeline.f16",
    ("linalg.*",),
    "The operands of this sum of products are known to fit in f16, or must never be rounded to it.",
    forms.one_of(["fit", "unfit"]),
)
INT8 = Attribute(
    "pipeline.int8",
    ("linalg.*",),
    "The model asks that the input of this sum of products be rounded to int8, in blocks.",
    forms.FLAG,
)
INT8_IF_FASTER = Attribute(
    "pipeline.int8_if_faster",
    (MODULE,),
    "The input of any quantized linear may be rounded to int8, in blocks, where the target is faster so.",
    forms.FLAG,
)

# Calibration

STATISTICS = Attribute(
    "pipeline.statistics",
    (ARGUMENT, "*"),
    "What the samples gave for this tensor: its least and most, its means, and a histogram.",
    forms.one_or_more(form_of(Statistics)),
)
MOMENTS = Attribute(
    "pipeline.moments",
    ("linalg.*",),
    "The mean and the second moments of the vectors that this op multiplies by its weights.",
    form_of(Moments),
)

# Opaque ops

ELEMENTS = Attribute(
    "pipeline.elements",
    ("*",),
    "The element types that its source gave this opaque op, where signless integers do not tell them.",
    forms.builtin("a function type", ir.TypeAttr),
)
EFFECTS = Attribute(
    "pipeline.effects",
    ("*",),
    "This opaque op does more than give its results, so it stays even if none is used.",
    forms.FLAG,
)
PADDED = Attribute(
    "pipeline.padded",
    ("*",),
    "Some axes of this opaque op's tensors have a range of sizes, and end in padding that may hold anything.",
    forms.FLAG,
)
SPIRV = Attribute(
    "pipeline.spirv", ("*",), "From `normalize` on, the words of this opaque op's own kernel.", forms.WORDS
)
GRID = Attribute(
    "pipeline.grid",
    ("*",),
    "The workgroups that run that kernel, along each axis.",
    forms.row("three counts, each 1 or more", forms.as_tuple, *[forms.integer(1)] * 3),
)
MOVES: Attribute[tuple[tuple[int, int], ...]] = Attribute(
    "pipeline.moves",
    ("*",),
    "This opaque op only moves elements of its first operand, and these axes keep their indices.",
    forms.list_of(forms.row("[from, to]", forms.as_tuple, forms.COUNT, forms.COUNT)),
)

# A compilation

AFTER = Attribute("pipeline.after", (MODULE,), "The last back-end pass that has run.", forms.STRING)
TARGET = Attribute(
    "pipeline.target",
    (MODULE,),
    "The profile or chip that it is compiled for, or a `name` with the fields in which a device "
    "differs from that.",
    forms.builtin("a string or a dictionary", ir.StringAttr, ir.DictAttr),
)
PRECISION: Attribute[Literal["f32", "f16", "int8"]] = Attribute(
    "pipeline.precision",
    (MODULE,),
    "The `--precision` that it is compiled at.",
    forms.one_of(["f32", "f16", "int8"]),
)
ATTACHMENTS = Attribute(
    "pipeline.attachments",
    (MODULE,),
    "Files for the artifact to carry, such as a tokenizer, by name.",
    forms.dictionary(forms.ELEMENTS),
)

# The ops of a kernel

ROLE = Attribute("pipeline.role", _GENERIC, "The part that it plays in a kernel.", forms.one_of(Role))
HEADS = Attribute(
    "pipeline.heads",
    _GENERIC,
    "On attention's logits: how many heads in a row share their keys and values, if more than one.",
    forms.integer(1),
)
VISIBLE_KEYS = Attribute(
    "pipeline.visible_keys",
    _GENERIC,
    "On attention's logits: the position of the operand that says how many keys each query can see.",
    forms.COUNT,
)
FIRST_KEY = Attribute(
    "pipeline.first_key",
    _GENERIC,
    "On attention's logits: the position of the operand that gives the first key that each query can see.",
    forms.COUNT,
)
NO_CSE = Attribute(
    "pipeline.no_cse",
    _GENERIC,
    "Until fusion, a number that tells an op from its equals, so that it keeps its own readers.",
    forms.COUNT,
)
NO_SUBNORMALS = Attribute(
    "pipeline.no_subnormals",
    _GENERIC,
    "Its first operand holds f16 weights of which none is subnormal, so any device's conversion is exact.",
    forms.FLAG,
)
SPLIT_HALVES = Attribute(
    "pipeline.split_halves",
    _GENERIC,
    "It rounds a tensor to f16, and gives the elements that overflow as a second result.",
    forms.FLAG,
)
JOIN_HALVES = Attribute(
    "pipeline.join_halves", _GENERIC, "It puts those two results together again.", forms.FLAG
)
EXTENTS = TensorAttribute(
    "pipeline.extents",
    (ARGUMENT, "*"),
    "In a dispatch, the elements that a call needs, where those are not all.",
    "extents",
    lambda text, shape, _, symbols: parse_box(text, symbols, shape),
    box_text,
)
REDUCED_EXTENT = Attribute(
    "pipeline.reduced_extent",
    _GENERIC,
    "The steps of its reduced loops, counted as one axis, outside which a step changes nothing.",
    forms.text("extents", parse_box, box_text),
)
VALID_UPDATES = Attribute(
    "pipeline.valid_updates",
    ("tensor.scatter",),
    "From `fuse` on, the updates that it does not drop.",
    forms.text("extents", parse_box, box_text),
)

# Dispatches

KERNEL = Attribute("pipeline.kernel", (FUNCTION,), "What reports call its kernel.", forms.STRING)
CONFIG = Attribute(
    "pipeline.config",
    (FUNCTION,),
    "For each variant, the family of its kernel and the fields that differ from their defaults.",
    forms.one_or_more(forms.text("a configuration", lambda text, _: Configuration.parse(text))),
)
PROBLEM = Attribute(
    "pipeline.problem",
    (FUNCTION,),
    "For each variant, its key in a tuning file, if there is anything to tune.",
    forms.one_or_more(forms.STRING),
)
ROWS = Attribute("pipeline.rows", (FUNCTION,), "The size by which a call picks a variant.", forms.SIZE)
ROW_LIMITS = Attribute(
    "pipeline.row_limits",
    (FUNCTION,),
    "The most rows that each variant takes, but for the last, which takes the rest.",
    forms.list_of(forms.integer(1)),
)
PART = Attribute(
    "pipeline.part",
    (FUNCTION,),
    "It is one of those that `split-tensors` made of a dispatch, and has a share of its extents.",
    forms.FLAG,
)
SPAN = Attribute(
    "pipeline.span",
    (ARGUMENT,),
    "Of a tensor that no binding covers, the elements that are bound. An update drops its writes to others.",
    forms.text("a span", lambda text, _: parse_span(text), span_text),
)
SHADER = Attribute(
    "pipeline.shader",
    (FUNCTION, "scf.*"),
    "For each variant, its `spirv.module` or `gpu.binary`.",
    forms.one_or_more(forms.REFERENCE),
)
MERGED = Attribute(
    "pipeline.merged",
    ("scf.*",),
    "It runs inside one shader, of one workgroup, and a launch takes up to so many steps.",
    forms.record(Merged),
)
LAUNCH = Attribute(
    "pipeline.launch", ("spirv.module", "gpu.binary"), "How the shader runs.", forms.record(Launch)
)

# Memory

LAYOUT = TensorAttribute(
    "pipeline.layout",
    _DEFINITIONS,
    "From `assign-layouts` to `plan-memory`, the order of its elements, if that is not row-major.",
    "a layout",
    lambda text, shape, element, _: Layout.parse(text, shape, element),
)
ALLOCATIONS = Attribute(
    "pipeline.allocations",
    (MODULE,),
    "The device's buffers, numbered from 0, with their sizes in bytes.",
    forms.list_of(forms.text("an allocation", lambda text, _: Allocation.parse(text))),
)
PLACEMENT = TensorAttribute(
    "pipeline.placement",
    (*_DEFINITIONS, "tensor.empty", "scf.*"),
    "The allocation and the byte at which it starts, and its layout if that is not row-major.",
    "a placement",
    lambda text, shape, element, _: Placement.parse(text, shape, element),
)
CHECKS = Attribute(
    "pipeline.checks",
    ("func.call",),
    "How many checks the dispatch makes, and the place of the words in which it reports those that fail.",
    forms.text("a count and an address", lambda text, _: parse_checks(text), checks_text),
)
PROGRESS = Attribute(
    "pipeline.progress",
    ("scf.for", "scf.while"),
    "The place of a merged loop's two words: the steps that it may take, and those that it has taken.",
    forms.text("a count and an address", lambda text, _: parse_checks(text), checks_text),
)

DECLARED = {value.name: value for value in list(globals().values()) if isinstance(value, Declaration)}
