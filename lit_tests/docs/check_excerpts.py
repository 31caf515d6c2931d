"""Checks a page's excerpts of IR.

An MLIR block that starts with `// NAME.mlir` is a file. One that starts with `// pipeline ...` is a part
of that command's output, in which `...` stands for any text and white space does not count.
A Python block that starts with `# NAME.py` is run first, to write a model.
"""

import contextlib
import re
import shlex
import sys
import tempfile
from pathlib import Path

from typer.testing import CliRunner

from pipeline._cli import app

page, root = Path(sys.argv[1]).read_text(), Path(__file__).resolve().parents[2]
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    Path("examples").symlink_to(root / "examples")
    for name, code in re.findall(r"^```python\n# (\w+\.py)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        exec(compile(code, name, "exec"), {"__name__": "__main__"})
    for heading, text in re.findall(r"^```mlir\n// (.*?)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        if not heading.startswith("pipeline "):
            Path(heading).write_text(text)
            continue
        result = CliRunner().invoke(app, shlex.split(heading)[1:])
        assert result.exit_code == 0, result.output
        rest = " ".join(result.stdout.split())
        for part in filter(None, (" ".join(part.split()) for part in text.split("..."))):
            _, found, rest = rest.partition(part)
            assert found, f"`{heading}` does not give\n{part}\nin\n{result.stdout}"
        print(heading, "gives the IR as shown")
