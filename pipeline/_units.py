"""Quantities and types as people read them."""

import math
from collections.abc import Sequence


def format_bytes(count: float) -> str:
    for unit, size in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} B"


def format_seconds(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"


def format_share(share: float) -> str:
    """As a percentage, to three digits."""
    return (
        f"{100 * share:,.0f}%"
        if 10 <= share < math.inf
        else f"{100 * share:.3g}%".replace("inf%", "infinite")
    )


def format_count(count: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith(("ch", "ss")) else "s")
    return f"{count:,} {noun if count == 1 else plural}"


def format_type(dtype: object, shape: Sequence[int | str]) -> str:
    return f"{dtype}[{'x'.join(map(str, shape))}]"
