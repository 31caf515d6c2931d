"""A reply: its text as it comes, and why it ended."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Literal

from pipeline._artifact.language import Language
from pipeline._text.request import Request

FinishReason = Literal["end_token", "stop", "max_tokens", "context"]


class Reply(Iterator[str]):
    """The text that a model adds, piece by piece. The model runs only while the next piece is awaited.

    Attributes:
        tokens: Those that the model has added so far, without an end token.
        finish_reason: None until the last piece has been read. Then "end_token" if the model ended the text,
            "stop" at a stop string, "max_tokens" at that limit, or "context" if the context is full.
    """

    def __init__(
        self,
        prompt: list[int],
        request: Request,
        language: Language,
        choose: Callable[[list[int]], int],
        decode: Callable[[Iterable[int]], Iterator[str]],
    ) -> None:
        self.tokens: list[int] = []
        self.finish_reason: FinishReason | None = None
        self._prompt, self._request, self._language, self._choose = prompt, request, language, choose
        self._pieces = self._text(decode)

    def __next__(self) -> str:
        return next(self._pieces)

    def close(self) -> None:
        """Gives up the rest."""
        self._pieces.close()

    def _text(self, decode: Callable[[Iterable[int]], Iterator[str]]) -> Generator[str]:
        if (yield from until(decode(self._continuation()), self._request.stops)):
            self.finish_reason = "stop"
        else:
            self.finish_reason = self._limit_reached() or "end_token"

    def _continuation(self) -> Iterator[int]:
        while not self._limit_reached():
            if (token := self._choose(self._prompt + self.tokens)) in self._language.end_tokens:
                return
            self.tokens.append(token)
            yield token

    def _limit_reached(self) -> FinishReason | None:
        if len(self.tokens) == self._request.max_tokens:
            return "max_tokens"
        # The last token needs no place in the cache.
        return "context" if len(self._prompt) + len(self.tokens) > self._language.context else None


def until(texts: Iterable[str], stops: Sequence[str]) -> Generator[str, None, bool]:
    """Ends before the first stop string, and returns whether there was one.

    What might be the start of one waits for the text after it.
    """
    held, found = "", list[int]()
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
    return bool(found)
