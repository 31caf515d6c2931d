"""Small programs in SPIR-V assembly, which test the runtime apart from the compiler."""

import subprocess
from dataclasses import replace
from functools import cache

import numpy as np

from pipeline._artifact import Artifact
from pipeline._artifact.hazards import with_barriers
from pipeline._artifact.language import LANGUAGE_FILE, PIECES_FILE, Language, Pieces
from pipeline._artifact.manifest import (
    Binding,
    Buffer,
    Change,
    Check,
    Condition,
    Dispatch,
    EntryPoint,
    Formula,
    KernelInfo,
    Manifest,
    Range,
    SizeWord,
    Span,
    TensorInfo,
)
from pipeline._artifact.records import to_json
from support.tools import require_program

# c[i] = a[i] + b[i] on words, with one invocation in a workgroup.
_ADD = """
OpCapability Shader
OpMemoryModel Logical GLSL450
OpEntryPoint GLCompute %main "main" %id
OpExecutionMode %main LocalSize 1 1 1
OpDecorate %id BuiltIn GlobalInvocationId
OpDecorate %array ArrayStride 4
OpDecorate %block Block
OpMemberDecorate %block 0 Offset 0
OpDecorate %a DescriptorSet 0
OpDecorate %b DescriptorSet 0
OpDecorate %c DescriptorSet 0
OpDecorate %a Binding 0
OpDecorate %b Binding 1
OpDecorate %c Binding 2
OpDecorate %a NonWritable
OpDecorate %b NonWritable
%void = OpTypeVoid
%signature = OpTypeFunction %void
%word = OpTypeInt 32 0
%triple = OpTypeVector %word 3
%array = OpTypeRuntimeArray %word
%block = OpTypeStruct %array
%to_block = OpTypePointer StorageBuffer %block
%to_word = OpTypePointer StorageBuffer %word
%to_triple = OpTypePointer Input %triple
%zero = OpConstant %word 0
%id = OpVariable %to_triple Input
%a = OpVariable %to_block StorageBuffer
%b = OpVariable %to_block StorageBuffer
%c = OpVariable %to_block StorageBuffer
%main = OpFunction %void None %signature
%start = OpLabel
%ids = OpLoad %triple %id
%i = OpCompositeExtract %word %ids 0
%at_a = OpAccessChain %to_word %a %zero %i
%at_b = OpAccessChain %to_word %b %zero %i
%at_c = OpAccessChain %to_word %c %zero %i
%x = OpLoad %word %at_a
%y = OpLoad %word %at_b
%sum = OpIAdd %word %x %y
OpStore %at_c %sum
OpReturn
OpFunctionEnd
"""

WEIGHTS, STATE, ARENA = range(3)
BUFFER_BYTES = 4096
BIAS = np.arange(64, dtype=np.int32) * 100
FIRST_TOTAL = np.array([1, 2, 3, 0], np.int32)


@cache
def assembled(text):
    command = [require_program("spirv-as"), "--target-env", "vulkan1.1", "-o", "-", "-"]
    return subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout


def slot(index, words, buffer=ARENA):
    return Span(buffer, 256 * index, 4 * words)


def ints(name, span):
    return TensorInfo(name, (span.size // 4,), "int32", span)


def add(a, b, c):
    bindings = (Binding(a, False), Binding(b, False), Binding(c, True))
    return Dispatch("add", 0, (c.size // 4, 1, 1), bindings, flops=c.size // 4, bytes_moved=3 * c.size)


def program(*entry_points, state=()):
    """The weights are BIAS and then zeros. The state starts as FIRST_TOTAL."""
    buffers = tuple(Buffer(kind, BUFFER_BYTES) for kind in ("weights", "state", "arena"))
    manifest = Manifest("portable", (), 0, buffers, (KernelInfo("add", 1),), entry_points, state)
    return Artifact(with_barriers(manifest), [assembled(_ADD)], {WEIGHTS: BIAS, STATE: FIRST_TOTAL})


def biased(name="main", words=4):
    """y = x + BIAS"""
    x, y = slot(0, words), slot(1, words)
    return EntryPoint(name, (ints("x", x),), (ints("y", y),), (add(x, slot(0, words, WEIGHTS), y),))


def counting_lanes(size):
    """Each of one workgroup's invocations returns the sum of x over its subgroup."""
    text = (
        _ADD.replace("OpCapability Shader", "OpCapability Shader\nOpCapability GroupNonUniformArithmetic")
        .replace("LocalSize 1", f"LocalSize {size}")
        .replace("%zero =", "%subgroup = OpConstant %word 3\n%zero =")
        .replace("OpIAdd %word %x %y", "OpGroupNonUniformIAdd %word %subgroup Reduce %x")
    )
    entry = biased(words=size)
    entry = replace(entry, dispatches=(replace(*entry.dispatches, grid=(1, 1, 1)),))
    return Artifact(
        replace(program(entry).manifest, kernels=(KernelInfo("sum", size),)), [assembled(text)], {}
    )


def reusing(words=64):
    """(2a + 3b, 3a + 4b), by a chain that reads after writing and writes after reading."""
    a, b, t, u, y, z = (slot(index, words) for index in range(6))
    chain = (add(a, b, t), add(t, b, u), add(u, t, y), add(a, b, u), add(y, u, z))
    return EntryPoint("main", (ints("a", a), ints("b", b)), (ints("y", y), ints("z", z)), chain)


def passing(shape, dtype):
    """Returns its input, whatever the type, by adding zero to its words."""
    words = max(1, -(-np.empty(shape, dtype).nbytes // 4))
    x, y = (TensorInfo(name, shape, np.dtype(dtype).name, slot(i, words)) for i, name in enumerate("xy"))
    return EntryPoint("main", (x,), (y,), (add(x.span, slot(1, words, WEIGHTS), y.span),))


def checked():
    """Returns its one word, and fails unless that is zero."""
    x, y, flag = slot(0, 1), slot(1, 1), slot(2, 1)
    dispatches = (add(x, flag, y), add(x, slot(1, 1, WEIGHTS), flag))
    return EntryPoint("main", (ints("x", x),), (ints("y", y),), dispatches, (Check(flag, "x is not zero"),))


def refusing_x(entry):
    """The entry point does its work, and then fails unless `x` starts with zero."""
    flag = slot(7, 1)
    raising = add(slot(0, 1), slot(1, 1, WEIGHTS), flag)
    return replace(entry, dispatches=(*entry.dispatches, raising), checks=(Check(flag, "x is refused"),))


def changing():
    """Returns x + BIAS, and adds x to `cache` in place."""
    x, cache, y, new = (slot(index, 4) for index in range(4))
    inputs = (ints("x", x), ints("cache", cache))
    dispatches = (add(x, slot(0, 4, WEIGHTS), y), add(cache, x, new))
    return EntryPoint("main", inputs, (ints("y", y),), dispatches, changes=(Change(1, new),))


def accumulator():
    """`step` adds its input to the state, and `peek` returns the state."""
    x, y, total, zeros = slot(0, 4), slot(1, 4), slot(0, 4, STATE), slot(1, 4, WEIGHTS)
    step = EntryPoint("step", (ints("x", x),), (ints("y", y),), (add(x, total, y), add(y, zeros, total)))
    peek = EntryPoint("peek", (), (ints("y", y),), (add(total, zeros, y),))
    return program(step, peek, state=(ints("total", total),))


def ranged():
    """a + b + BIAS, and the count of its elements, for 1..4 rows of 2..16. Three rows of three are refused.

    The first sum has one variant for a single row, and one for more.
    """
    formulas = (
        Formula("axis", 0, 0),
        Formula("axis", 0, 1),
        Formula("multiply", 0, 1),
        Formula("constant", 1),
        Formula("constant", -9),
        Formula("divide", 3, 0),  # 5: whether there is one row
        Formula("subtract", 3, 5),
        Formula("add", 2, 4),
        Formula("divide", 7, 7),
        Formula("subtract", 3, 8),  # 9: whether there are nine elements
        Formula("minimum", 9, 6),
        Formula("maximum", 2, 3),
    )
    ranges = (Range(0, "rows", 1, 0), Range(1, "columns", 2, 1))
    a, b, y = (TensorInfo(name, (4, 16), "int32", slot(n, 64), ranges) for n, name in enumerate("aby"))
    partial, size, count = slot(3, 64), slot(4, 1), slot(5, 1)
    dispatches = (
        replace(add(a.span, b.span, partial), name="sum", live_grid=(1, 5, 3)),
        replace(add(b.span, a.span, partial), name="sum", live_grid=(2, 6, 3)),
        replace(add(partial, slot(0, 64, WEIGHTS), y.span), live_grid=(11, 3, 3), live_work=(2, 2)),
        add(size, slot(1, 1, WEIGHTS), count),
    )
    return EntryPoint(
        "main",
        (a, b),
        (y, ints("count", count)),
        dispatches,
        formulas=formulas,
        sizes=(SizeWord(size, 2),),
        conditions=(Condition(10, "three rows of three are refused"),),
    )


def language_model():
    """It has the entry points and the attachments of one, but no dispatch, so all of its logits are zero."""
    texts = ["a", "b", "ab", "\u2581", "<s>", "</s>", "<unk>", "<0x21>"]
    pieces = Pieces(texts, [0.0, 0.0, -1.0, *[0.0] * 5], (4, 5), (4, 5), 6, adds_space=True, stripping=(5,))
    language = Language(
        context=64,
        batch=8,
        vocabulary=len(texts),
        prefix=(4,),
        end_tokens=(5,),
        suppressed_tokens=(6,),
        template="{{ bos_token }}{{ messages[0].content }}",
        template_texts={"bos_token": "<s>"},
        sampling={"temperature": 0.5, "top_k": 3},
        stops=("bb",),
    )
    count = (Range(0, "tokens", 1, 0),)
    inputs = tuple(
        replace(ints(name, slot(n, 8)), ranges=count) for n, name in enumerate(["tokens", "positions"])
    )
    main = EntryPoint("main", inputs, (ints("next", slot(2, 1)),), (), formulas=(Formula("axis", 0, 0),))
    logits = EntryPoint("logits", (), (replace(ints("logits", slot(3, len(texts))), dtype="float32"),), ())
    plain, attachments = (
        program(main, logits),
        {LANGUAGE_FILE: to_json(language), PIECES_FILE: to_json(pieces)},
    )
    return Artifact(plain.manifest, plain.shaders, plain.data, attachments)


def needing(*features, **fields):
    """`biased`, under a manifest that asks more of the device."""
    artifact = program(biased())
    return Artifact(replace(artifact.manifest, features=features, **fields), artifact.shaders, artifact.data)
