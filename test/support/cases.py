"""The small programs of test/cases, with their inputs and expected results."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from support.tools import ROOT


@dataclass(frozen=True)
class Case:
    path: Path

    @property
    def name(self):
        return self.path.stem

    def arrays(self, kind):
        """The "inputs" or the "expected" results, in order."""
        with np.load(self.path.with_suffix(f".{kind}.npz")) as archive:
            return list(archive.values())

    def check(self, results):
        """Only a sum of floats may differ from the expected bits."""
        results = results if isinstance(results, tuple | list) else [results]
        for result, expected in zip(results, self.arrays("expected"), strict=True):
            if self.name.startswith("linear") and expected.dtype == np.float32:
                assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
                assert relative_error(result, expected) <= 1e-4
            else:
                np.testing.assert_array_equal(result, expected, strict=True)


def relative_error(result, expected):
    result, expected = np.asarray(result, np.float64), np.asarray(expected, np.float64)
    return np.linalg.norm(result - expected) / np.linalg.norm(expected)


CASES = {path.stem: Case(path) for path in sorted((ROOT / "test/cases").glob("*.mlir"))}
