"""What an error says of a name that is not known."""

import difflib
from collections.abc import Iterable


def no_such(kind: str, name: object, known: Iterable[str]) -> str:
    """It gives the nearest known name, or if none is near, all."""
    names = list(known)
    nearest = difflib.get_close_matches(str(name), names, n=1)
    hint = f"Did you mean {nearest[0]}?" if nearest else f"The {kind}s are {', '.join(names)}"
    return f"there is no {kind} {name}. {hint}"
