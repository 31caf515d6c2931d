"""`pipeline opt`. Passes are flags whose order matters, so it reads its own arguments, as mlir-opt does."""

import argparse
import sys
from pathlib import Path
from typing import Any

import typer

from pipeline._cli.destinations import check_destinations
from pipeline._cli.output import STANDARD_OUTPUT, print_table, say, writing
from pipeline_errors import UsageError

_EPILOG = """\
Any other flag is a pass, ours or upstream's: --NAME, or --NAME="option=value ...". They run in order.

Examples:
  pipeline opt model.mlir --raise-quant --fold-qdq
  pipeline opt model.mlir --optimize --explain -o optimized.mlir
  pipeline opt fused.mlir --target amd --select-kernels --assign-layouts
  pipeline opt --pass-pipeline='builtin.module(hoist-quantize,lower-quant,cse)' < model.mlir
"""
_SWITCHES = {
    "--list-passes": "List our passes and exit.",
    "--explain": "Report each rewrite that fires or declines, as a remark.",
    "--split-input-file": "Treat the parts between `// -----` lines separately.",
    "--verify-diagnostics": "Check diagnostics against the `expected-*` comments.",
    "--allow-unregistered-dialect": "Accept ops of unknown dialects.",
    "--emit-bytecode": "Write bytecode instead of text.",
    "--mlir-print-op-generic": "Print ops in generic form.",
    "--mlir-print-debuginfo": "Print locations.",
    "--mlir-print-local-scope": "Print types and attributes in place, without aliases.",
    "--mlir-print-ir-before-all": "Print the IR to standard error before each pass.",
    "--mlir-print-ir-after-all": "Print the IR to standard error after each pass.",
    "--mlir-print-ir-after-change": "Print the IR after a pass only if that changed it.",
    "--mlir-timing": "Report the time of each pass.",
}
_PASS_NAMES = {
    "action": "extend",
    "type": lambda names: names.split(","),
    "default": [],
    "metavar": "PASS,...",
}
_VALUED: dict[str, dict[str, Any]] = {
    "--target": {
        "help": "For the back end's passes, as in `compile`. Default: the module's, or else portable."
    },
    "--precision": {"choices": ("f32", "f16", "int8"), "help": "For the back end's passes, as in `compile`."},
    "--mlir-print-ir-before": {**_PASS_NAMES, "help": "Print the IR to standard error before these passes."},
    "--mlir-print-ir-after": {**_PASS_NAMES, "help": "Print the IR to standard error after these passes."},
    "--mlir-elide-elementsattrs-if-larger": {
        "type": int,
        "metavar": "N",
        "help": "Elide constants of more elements.",
    },
    "--load-pass-plugin": {
        "action": "append",
        "default": [],
        "metavar": "FILE.py",
        "help": "Add the passes of a Python file.",
    },
}
_WITH_VALUES = ("-o", "--output", *_VALUED)


def opt(context: typer.Context) -> None:
    """Run passes on MLIR, as mlir-opt does."""
    flags, passes = _split(context.args)
    options = _parser().parse_args(flags)

    from dialect_passes import Registry
    from pipeline._tools.opt import transform
    from pipeline._tools.opt.flags import OptFlags
    from pipeline._tools.opt.schedule import list_passes

    if options.list_passes:
        print_table(["pass", "what it does"], list_passes(Registry(options.load_pass_plugin)))
        return
    path = None if options.file == "-" else Path(options.file)
    others = filter(None, [options.target, *options.load_pass_plugin])
    check_destinations([options.output], [path or Path("/dev/stdin"), *map(Path, others)])
    source = sys.stdin.buffer.read() if path is None else path.read_bytes()
    given = OptFlags(**{name: getattr(options, name) for name in OptFlags.__annotations__})
    result = transform(source, str(path or "<stdin>"), passes, given, lambda text: say(text, sys.stderr))
    # As in mlir-opt, a part that fails does not hold back the others. A file is written whole or not at all.
    if result.succeeded or options.output in (None, STANDARD_OUTPUT):
        with writing(options.output) as file:
            file.write(result.output)
    if not result.succeeded:
        raise typer.Exit(1)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "pipeline opt",
        usage="pipeline opt [FILE] [OPTIONS] [--PASS ...]",
        description=opt.__doc__,
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "file", nargs="?", default="-", metavar="FILE", help="Text or bytecode. Default: stdin."
    )
    parser.add_argument("-o", "--output", type=Path, metavar="OUT", help="Default: standard output.")
    for flag, text in _SWITCHES.items():
        parser.add_argument(flag, action="store_true", help=text)
    for flag, definition in _VALUED.items():
        parser.add_argument(flag, **definition)
    return parser


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """The options, and the passes as elements of a textual pipeline. LLVM's flags take one dash or two."""
    flags: list[str] = []
    passes: list[str] = []
    rest = iter(arguments)
    for argument in rest:
        if argument.startswith("-") and len(argument.partition("=")[0]) > 2:
            argument = "--" + argument.lstrip("-")
        flag, equals, value = argument.partition("=")
        if flag in (*_WITH_VALUES, "--pass-pipeline", "-p"):
            value = value if equals else next(rest, "")
            if not value:
                raise UsageError(f"{flag} needs a value")
            if flag in _WITH_VALUES:
                flags.append(f"{flag}={value}")
            else:
                passes.append(value)
        elif not flag.startswith("--") or flag in (*_SWITCHES, "--help"):
            flags.append(argument)
        else:
            passes.append(f"{flag[2:]}{{{value}}}" if equals else flag[2:])
    return flags, passes
