"""Tokens as text, as soon as that text is certain."""

from collections.abc import Callable, Iterable, Iterator, Sequence

_UNFINISHED = "\ufffd"


def texts_of(
    tokens: Iterable[int], decode: Callable[[Sequence[int]], str], before: Sequence[int] = ()
) -> Iterator[str]:
    """A character may take several tokens, and a token's first space shows only after another token."""
    window, shown = list(before), len(before)
    known = text = decode(window)
    for token in tokens:
        window.append(token)
        text = decode(window)
        if len(text) > len(known) and not text.endswith(_UNFINISHED):
            yield text[len(known) :]
            window = window[shown:]
            shown, known = len(window), decode(window)
            text = known
    if len(text) > len(known):
        yield text[len(known) :]


def until(texts: Iterable[str], stops: Sequence[str]) -> Iterator[str]:
    """Ends before the first stop string. What might be the start of one waits for the text after it."""
    held = ""
    for text in texts:
        held += text
        if found := [held.index(stop) for stop in stops if stop in held]:
            held = held[: min(found)]
            break
        starts = (at for at in range(len(held)) if any(stop.startswith(held[at:]) for stop in stops))
        if certain := next(starts, len(held)):
            yield held[:certain]
            held = held[certain:]
    if held:
        yield held
