"""The `pipeline` command. Each subcommand imports the compiler as it runs, so that `--help` is quick."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from pipeline import __version__
from pipeline._cli.bench import bench
from pipeline._cli.check_device import check_device
from pipeline._cli.compare import compare
from pipeline._cli.compile import compile
from pipeline._cli.devices import devices
from pipeline._cli.disabling import with_feature_flag
from pipeline._cli.export_runtime import export_runtime
from pipeline._cli.inspect import inspect
from pipeline._cli.language import chat, generate
from pipeline._cli.opt import opt
from pipeline._cli.output import complain, printable
from pipeline._cli.run import run
from pipeline._cli.targets import targets
from pipeline._cli.tune import tune
from pipeline._cli.upgrade import upgrade
from pipeline._cli.verify import verify
from pipeline_errors import PipelineError, UsageError

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (compile, run, generate, chat, compare, verify, inspect, bench, tune, devices, check_device):
    app.command(no_args_is_help=command not in (devices, check_device))(with_feature_flag(command))
app.command()(targets)
app.command(no_args_is_help=True)(upgrade)
app.command(no_args_is_help=True)(export_runtime)
# `opt` follows the conventions of mlir-opt, so it reads its own arguments.
app.command(
    add_help_option=False, context_settings={"allow_extra_args": True, "ignore_unknown_options": True}
)(opt)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"pipeline {__version__}")
        raise typer.Exit


@app.callback()
def _pipeline(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """Compile quantized models to SPIR-V, and run them on Vulkan.

    \b
    Examples:
      pipeline compile model.onnx --shape input_ids=1x128 -o model.vkm
      pipeline run model.vkm --inputs in.npz --outputs out.npz
      pipeline compare model.onnx --quantize int4 --inputs in.npz
      pipeline verify model.pt2
      pipeline chat model.gguf
    """


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:
        # The process is ours, and it makes many lasting objects that the collector would keep visiting.
        gc.set_threshold(2_000_000)
        atexit.register(gc.freeze)
        # Closed input reads as empty.
        sys.stdin = sys.stdin or Path(os.devnull).open()  # noqa: SIM115
        warnings.formatwarning = lambda message, *place, **line: f"warning: {printable(message)}\n"
    try:
        app(arguments, prog_name="pipeline")
    except PipelineError as error:
        complain(error)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error)
        sys.exit(1)
    except MemoryError as error:
        complain(f"this machine ran out of memory. {error}")
        sys.exit(1)
