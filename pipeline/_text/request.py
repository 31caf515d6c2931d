"""The keywords of `generate` and `chat`, checked."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypedDict

from pipeline._text.sampling import Sampling, check_count
from pipeline_errors import UsageError


class RequestKeywords(TypedDict, total=False):
    """None is the same as leaving one out."""

    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    seed: int | None
    stop: str | Sequence[str] | None


class Request(NamedTuple):
    sampling: Sampling
    max_tokens: int | None
    seed: int | None
    stops: list[str]

    @classmethod
    def of(
        cls, settings: RequestKeywords, recommended: Mapping[str, float], stops: Sequence[str] = ()
    ) -> Self:
        names = RequestKeywords.__annotations__
        if unknown := settings.keys() - names:
            raise UsageError(f"there is no setting named {min(unknown)}. Choose from {', '.join(names)}")
        given: dict[str, Any] = {name: value for name, value in settings.items() if value is not None}
        max_tokens, seed, stop = (
            given.pop("max_tokens", None),
            given.pop("seed", None),
            given.pop("stop", stops),
        )
        check_count("the number of tokens", max_tokens or 0)
        check_count("the seed", seed or 0)
        stops = list(stop) if isinstance(stop, Iterable) and not isinstance(stop, str) else [stop]
        if not all(isinstance(text, str) and text for text in stops):
            raise UsageError("each stop must be a string, and not an empty one")
        # At temperature 0 the model's recommendations are ignored: a penalty would change the greedy text.
        known = {name: value for name, value in recommended.items() if name in Sampling.__annotations__}
        fields = given if given.get("temperature") == 0 else known | given
        return cls(Sampling(**fields), max_tokens, seed, stops)
