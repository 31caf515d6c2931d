"""Whether a kernel's results are right."""

from collections.abc import Sequence

import numpy as np

from pipeline._runtime.arrays import Array


def disagreement(results: Sequence[Array], expected: Sequence[Array], tolerance: float) -> str:
    """How the results differ from those expected. Empty if they agree.

    A reordered sum moves a float by its rounding, and may move a quantized code by one.
    """
    for result, right in zip(results, expected, strict=True):
        if np.array_equal(result, right):
            continue
        if not tolerance:
            return "the result is not exact"
        found, wanted = result.astype(np.float64), right.astype(np.float64)
        if "float" not in right.dtype.name:
            if (distance := np.abs(found - wanted).max()) > 1:
                return f"the result is {distance:.0f} codes off"
            continue
        differs = ~((found == wanted) | (np.isnan(found) & np.isnan(wanted)))
        with np.errstate(all="ignore"):
            error = np.linalg.norm(found[differs] - wanted[differs]) / np.linalg.norm(
                wanted[np.isfinite(wanted)]
            )
        if differs.any() and not error <= tolerance:
            return f"the result has a relative error of {error:.2g}"
    return ""
