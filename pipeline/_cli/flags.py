"""The arguments and flags that several commands share, and the compiler options that they make."""

import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from pipeline._cli.output import say
from pipeline_errors import UsageError

if TYPE_CHECKING:
    from pipeline._driver.options import AnyTarget, Options

_SIZE = r"[0-9]{1,12}(\.\.[0-9]{1,12})?"


def model_path(text: str) -> Path:
    """`Path` makes `./maker/model` look like a name on Hugging Face, so a missing one becomes absolute."""
    path = Path(text)
    return path if path.as_posix() == text or os.path.lexists(path) else path.absolute()


ModelPath = Annotated[
    Path,
    Argument(
        metavar="MODEL",
        parser=model_path,
        help="A .mlir, .mlirbc, .pt2, .onnx, .tflite or .gguf file, or a Hugging Face folder or name.",
    ),
]
OtherParts = Annotated[
    list[Path] | None,
    Argument(metavar="[PART]...", help="With --context, the other ONNX files of an encoder-decoder."),
]
ArtifactPath = Annotated[
    Path,
    Argument(
        metavar="ARTIFACT|MODEL", parser=model_path, help="A compiled artifact, or a model to compile first."
    ),
]
TargetFlag = Annotated[
    str,
    Option(
        "--target",
        metavar="TARGET",
        help="auto (this machine's device, else portable), a chip (navi21, navi31, gfx1201, ad102, h100, "
        "tgl, dg2, lnl, a750, a830, g610, m1), a profile, which uses no matrices (portable, software, "
        "nvidia, amd, intel, adreno, mali, apple), or a file from `pipeline devices --json` or `pipeline "
        "targets`. A name may leave out features: mali,no-int8_dot.",
    ),
]
ShapeFlag = Annotated[
    list[str] | None,
    Option(
        "--shape",
        metavar="NAME=1x128",
        help="Sizes for an input's dynamic dimensions, or ranges as in 1..8x1..512. Name an input again "
        "to add an entry point of another shape.",
    ),
]
DimFlag = Annotated[
    list[str] | None,
    Option("--dim", metavar="NAME=1..8", help="A size or a range, by the model's own name for a dimension."),
]
BoundFlag = Annotated[
    list[str] | None,
    Option(
        "--bound",
        metavar="[NAME=]N",
        help="The most that a size which depends on the data can be. Without a name, it serves each that has "
        "no bound of its own. steps=N is the most steps of a loop that only the data ends.",
    ),
]
StateFlag = Annotated[
    list[str] | None,
    Option(
        "--state",
        metavar="INPUT=OUTPUT",
        help="Keep an input on the device, from zeros, with this output as its next value. An output goes by "
        "its name or position.",
    ),
]
KeepFlag = Annotated[
    list[str] | None, Option("--keep", metavar="OP", help="Leave an op whole, such as softmax or aten.gelu.")
]
PrecisionFlag = Annotated[
    Literal["f32", "f16", "int8"] | None,
    Option(
        "--precision",
        help="f16 stores float weights in f16, lets products round their operands to it, and halves a "
        "language model's cache. int8 also rounds the input of each quantized linear to int8, in blocks of "
        "32. [default: f32. A language model takes f16, and int8 for a prompt where that is faster]",
    ),
]
ContextFlag = Annotated[
    int | None,
    Option(
        "--context",
        "-c",
        metavar="N",
        help="The most tokens that a language model takes in. [default: its own length, up to 4096] "
        "With it, an ONNX decoder or encoder-decoder keeps its past on the device.",
    ),
]
LanguageQuantizeFlag = Annotated[
    Literal["int4", "int8"] | None, Option("--quantize", help="Round the model's float weights.")
]
QuantizeFlag = Annotated[
    str | None,
    Option(
        "--quantize",
        metavar="SCHEME|RECIPE",
        help="Quantize a float model. int8 and int4 round its weights, and w8a8 and w4a8 its activations "
        "too. A recipe's file gives each layer its own.",
        autocompletion=lambda: ["int8", "int4", "w8a8", "w4a8"],
    ),
]
CalibrationFlag = Annotated[
    Path | None,
    Option(
        "--calibration",
        metavar="FILE.npz",
        help="Real inputs for --quantize, with the samples along each array's first axis. "
        "They make w8a8 and w4a8 static.",
    ),
]
MaxErrorFlag = Annotated[
    float | None,
    Option(
        "--max-error",
        metavar="E",
        help="Find a small mix of int4, int8 and float that keeps each output's relative error within E, "
        "on samples held out from --calibration.",
    ),
]
SaveRecipeFlag = Annotated[
    Path | None,
    Option(
        "--save-recipe",
        metavar="FILE.json",
        help="Also write each layer's scheme, to edit and to give to --quantize.",
    ),
]
EnableFlag = Annotated[
    list[str] | None, Option("--enable", metavar="PASS", help="Also run a pass, such as remove-fake-quant.")
]
PluginFlag = Annotated[
    list[Path] | None,
    Option(
        "--load-pass-plugin",
        metavar="FILE.py",
        help="Use the kernels of a Python file, and let --enable name its passes.",
    ),
]
DisableFlag = Annotated[list[str] | None, Option("--disable", metavar="PASS", help="Leave a pass out.")]
TuningFlag = Annotated[
    Path | None,
    Option("--tuning", metavar="FILE", help="What `pipeline tune` wrote. [default: the user's own file]"),
]
NoTuningFlag = Annotated[bool, Option("--no-tuning", help="Use the target's default configurations.")]
DeviceFlag = Annotated[
    str | None,
    Option(
        "--device",
        metavar="DEVICE",
        help="An index or part of a name from `pipeline devices`. [default: the best one]",
    ),
]
DeviceOrReferenceFlag = Annotated[
    str | None,
    Option(
        "--device",
        metavar="DEVICE",
        help="An index or part of a name from `pipeline devices`, or `reference` for the CPU. "
        "[default: the best device]",
    ),
]
InputsFlag = Annotated[
    Path | None,
    Option(
        "--inputs",
        "-i",
        metavar="IN.npz",
        help="Arrays by the model's names, or as arr_0, arr_1, ... [default: made up from --seed]",
    ),
]
EntryFlag = Annotated[
    str | None,
    Option("--entry", metavar="NAME", help="The entry point. [default: the one that the inputs fit]"),
]
SeedFlag = Annotated[
    int,
    Option("--seed", min=0, max=2**64 - 1, help="The seed of made-up inputs, and in `run` of random ops."),
]
JsonFlag = Annotated[bool, Option("--json", help="Report as JSON.")]


def compiler_options(
    progress: Callable[[str, int, int], None],
    target: "AnyTarget",
    shapes: Sequence[Mapping[Any, Any]],
    bound: Sequence[str] | None,
    keep: Sequence[str] | None,
    precision: PrecisionFlag = None,
    enable: Sequence[str] | None = None,
    disable: Sequence[str] | None = None,
    tuning: bool | Path = True,
    plugins: Sequence[Path] | None = None,
) -> "Options":
    from dialect_passes import DEFAULT_PASSES, Registry
    from pipeline._driver.disabling import without_passes
    from pipeline._driver.options import Options
    from pipeline_ir.custom_kernel import Kernels

    registry, default = Registry(plugins or ()), {rewrite.name for rewrite in DEFAULT_PASSES}
    passes = [*DEFAULT_PASSES, *(registry.create(name) for name in enable or () if name not in default)]
    if registry.loaded and not any(pass_.name in registry.loaded for pass_ in passes):
        say(f"warning: no pass of a plugin runs. Add --enable {' or '.join(registry.loaded)}", sys.stderr)
    options = Options(
        target=target,
        shapes=shapes,
        bounds=_parse_bounds(bound or ()),
        keep=keep or (),
        precision=precision,
        tuning=tuning,
        passes=passes,
        kernels=Kernels(registry.kernels),
        progress=progress,
    )
    return without_passes(options, disable or ())


def _parse_bounds(flags: Sequence[str]) -> dict[str | None, int]:
    bounds: dict[str | None, int] = {}
    for flag in flags:
        if not (parts := re.fullmatch(r"(?:(.+)=)?([0-9]{1,24})", flag)):
            raise UsageError(
                f"--bound {flag}: write a number, with or without a name, as in --bound Range=1024"
            )
        if bounds.setdefault(parts[1], int(parts[2])) != int(parts[2]):
            raise UsageError(f"--bound {flag}: that bound is already given as {bounds[parts[1]]}")
    return bounds


def parse_state(flags: Sequence[str] | None) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for flag in flags or ():
        name, _, output = flag.partition("=")
        if not name or not output:
            raise UsageError(f"--state {flag}: write an input and an output, as in --state h=next_h")
        if pairs.setdefault(name, output) != output:
            raise UsageError(f"--state {flag}: that input is already paired with {pairs[name]}")
    return pairs


def parse_tuning(file: Path | None, is_off: bool) -> bool | Path:
    return not is_off and (file or True)


def parse_shapes(shape: Sequence[str] | None, dim: Sequence[str] | None = None) -> list[dict[Any, Any]]:
    """The shapes of each entry point. What is given only one has it in all of them."""
    if not shape and not dim:
        return []
    from pipeline._frontends.common.shapes import Dimension

    shapes: dict[Any, list[Any]] = {}
    for flag in shape or ():
        name, _, sizes = flag.rpartition("=")
        if not name or not re.fullmatch(f"{_SIZE}([xX×,]{_SIZE})*", sizes):
            raise UsageError(
                f"--shape {flag}: write an input's name and sizes, as in --shape input_ids=1..8x128"
            )
        shapes.setdefault(name, []).append(tuple(map(_size, re.split("[xX×,]", sizes))))
    for flag in dim or ():
        name, _, size = flag.rpartition("=")
        if not name or not re.fullmatch(_SIZE, size):
            raise UsageError(f"--dim {flag}: write a dimension's name and size, as in --dim batch_size=1..8")
        shapes.setdefault(Dimension(name), []).append(_size(size))
    count = max(map(len, shapes.values()))
    for key, given in shapes.items():
        if len(given) not in (1, count):
            what = f"--shape gives {key}" if isinstance(key, str) else f"--dim gives {key.name}"
            raise UsageError(
                f"{what} {len(given)} shapes, but there are {count} entry points: give it one or {count}"
            )
    return [{key: given[entry % len(given)] for key, given in shapes.items()} for entry in range(count)]


def _size(text: str) -> int | tuple[int, ...]:
    return tuple(map(int, text.split(".."))) if ".." in text else int(text)
