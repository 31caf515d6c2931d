"""Benchmarks. `python -m benchmarks --help` lists them."""

import sys
from pathlib import Path

# The models that they measure are the tests' and the examples' own.
sys.path += [str(Path(__file__).resolve().parents[1] / folder) for folder in ("test", "examples")]
