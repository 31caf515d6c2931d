"""Checks a page's pairs of MLIR blocks. The first starts with a command, and the second is its result."""

import re
import sys
from pathlib import Path

from typer.testing import CliRunner

from pipeline._cli import app


def opt(source, *flags):
    result = CliRunner().invoke(app, ["opt", *flags], input=source)
    assert result.exit_code == 0, result.output
    return result.stdout


blocks = re.findall(r"^```mlir\n(.*?)^```", Path(sys.argv[1]).read_text(), re.DOTALL | re.MULTILINE)
for before, after in zip(blocks[::2], blocks[1::2], strict=True):
    flags = before.splitlines()[0].removeprefix("// pipeline opt").split()
    result = opt(before, *flags)
    assert result == opt(after), f"{flags} gives\n{result}"
    print(*flags, "gives the IR as shown")
