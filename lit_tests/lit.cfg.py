"""Tests of IR, through `pipeline opt` and FileCheck."""

import os
import sys
from pathlib import Path

import lit.formats

config = config  # noqa: F821  lit provides it
root = Path(__file__).parent

config.name = "pipeline"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.test_source_root = str(root)
config.test_exec_root = str(root.parent / "build" / "lit")
config.environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
config.environment["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
config.environment["PYTHONUTF8"] = "1"
config.substitutions += [
    # Every rewrite that fires or declines must have its `expected-remark`.
    ("%explain", "pipeline opt --split-input-file --explain --verify-diagnostics"),
    # For a pass of the back end. Those before it that the IR has not been through run first.
    ("%backend", "pipeline opt --split-input-file --verify-diagnostics --mlir-print-local-scope"),
    ("%cases", str(root.parent / "test" / "cases")),
    ("%docs", str(root.parent / "docs")),
]
