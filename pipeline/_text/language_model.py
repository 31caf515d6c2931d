"""`LanguageModel`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack
from zipfile import is_zipfile

import numpy as np
import numpy.typing as npt

from pipeline import runtime
from pipeline._artifact import Artifact
from pipeline._artifact.language import LANGUAGE_FILE, Language, read_language
from pipeline._driver.progress import reporter
from pipeline._extras import require_extra
from pipeline._runtime.pipeline_cache import cache_folder
from pipeline._text.prefix_cache import PrefixCache
from pipeline._text.reply import Reply
from pipeline._text.request import Request, RequestKeywords
from pipeline._units import format_bytes
from pipeline_errors import DeviceError, InputError, ModelError, UsageError

if TYPE_CHECKING:
    from pipeline._text.template import ChatTemplate
    from pipeline._text.tokenizer import Tokenizer


class LanguageModel:
    """A language model on a Vulkan device. Every call runs only the tokens that its cache lacks."""

    def __init__(
        self,
        source: str | os.PathLike[str] | Artifact,
        device: int | str | runtime.Device | None = None,
        *,
        context: int | None = None,
        quantize: Literal["int4", "int8"] | None = None,
        precision: Literal["f32", "f16", "int8"] | None = None,
        cache: bool | str | os.PathLike[str] = True,
        progress: bool | Callable[[str, int, int], None] = False,
    ) -> None:
        """Loads a model, and compiles it first unless that has been done before.

        Args:
            source: A GGUF file, a Hugging Face folder or name, or an artifact that was compiled from one.
            device: As for `load`.
            context: The most tokens that the cache holds. This and the next two are as for `compile`.
            quantize: Rounds float weights.
            precision: "f32" keeps the cache and every product in f32.
            cache: The folder that keeps compiled models: by default the user's, or none if false.
            progress: As for `compile`.
        """
        require_extra("llm", "Language models", only=("tokenizers", "jinja2"))

        if not isinstance(source, str | os.PathLike | Artifact):
            raise UsageError(
                f"a language model is a path, a name or an Artifact, not a {type(source).__name__}"
            )
        device = device if isinstance(device, runtime.Device) else runtime.Device(device)
        with reporter(progress) as report:
            if isinstance(source, Artifact) or _is_artifact(Path(source)):
                artifact = source if isinstance(source, Artifact) else Artifact.read(source)
                if (context, quantize, precision) != (None, None, None):
                    raise UsageError(
                        "an artifact keeps the context, weights and precision that it was compiled with"
                    )
            else:
                from pipeline._driver.options import Options
                from pipeline._text.compiled import compiled

                options = Options(context=context, quantize=quantize, precision=precision, progress=report)
                folder = cache_folder(cache)
                artifact = compiled(source, device.info, options, folder and folder / "models")
            if LANGUAGE_FILE not in artifact.attachments:
                raise UsageError(
                    f"{source} has no tokenizer: it was not compiled from GGUF or from a Hugging Face folder"
                )
            self._language = read_language(artifact.attachments, artifact.manifest)
            self._attachments = artifact.attachments
            _check_memory(artifact, self._language, device.info)
            report("Loading", 0, 0)
            self._cache = PrefixCache(runtime.load(artifact, device, cache=cache), self._language)

    @property
    def context(self) -> int:
        """The most tokens that the model can take in."""
        return self._language.context

    def encode(self, text: str) -> list[int]:
        """With the token that the model wants at the start of a text, if there is one."""
        if not isinstance(text, str):
            raise InputError(f"encode takes a string, not a {type(text).__name__}")
        return [*self._language.prefix, *self._tokenizer.encode(text), *self._language.suffix]

    def decode(self, tokens: Iterable[int]) -> str:
        """The inverse of `encode`."""
        tokens, prefix, suffix = self._checked(tokens), self._language.prefix, self._language.suffix
        start = len(prefix) if tuple(tokens[: len(prefix)]) == prefix else 0
        end = -len(suffix) if suffix and tuple(tokens[-len(suffix) :]) == suffix else None
        return self._tokenizer.decode(tokens[start:end])

    def logits(self, tokens: Iterable[int]) -> npt.NDArray[np.float32]:
        """One for each token of the vocabulary, to follow the last of `tokens`."""
        return self._cache.logits(self._prompt(tokens))

    def generate(self, prompt: str | Iterable[int], **settings: Unpack[RequestKeywords]) -> Reply:
        """The text that follows a text or its tokens, piece by piece, until the model or a limit ends it.

        Args:
            max_tokens: The most tokens to add.
            temperature: 0 always takes the likeliest token.
            top_k: Keeps this many of the likeliest tokens; 0 keeps all.
            top_p: Keeps the fewest likeliest tokens whose probabilities reach this sum; 1 keeps all.
            min_p: Keeps the tokens that have this share of the likeliest one's probability; 0 keeps all.
            repetition_penalty: Above 1, makes the last 64 tokens less likely to come again.
            seed: Makes the choices repeatable.
            stop: The text ends before the first of these strings.
        """
        tokens = self._prompt(self.encode(prompt) if isinstance(prompt, str) else prompt)
        return self._reply(tokens, settings, continues_text=True)

    def chat(self, messages: str | Sequence[Mapping[str, Any]], **settings: Unpack[RequestKeywords]) -> Reply:
        """The reply to messages such as `{"role": "user", "content": "Hi"}`, as `generate` gives it.

        A string is one message of the user's. What looks like a control token in a message stays text.
        """
        listed = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        if not (isinstance(listed, Sequence) and listed and all(map(_is_message, listed))):
            raise InputError('chat takes a list of messages, each with a "role" and a "content" as strings')
        text = self._template.render(_map_strings(self._tokenizer.literal, list(listed)))
        tokens, prefix = self._tokenizer.encode(text), self._language.chat_prefix
        prompt = self._prompt(tokens if tuple(tokens[: len(prefix)]) == prefix else [*prefix, *tokens])
        return self._reply(prompt, settings, continues_text=False)

    def close(self) -> None:
        """Frees the device's memory now."""
        self._cache.model.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @cached_property
    def _tokenizer(self) -> "Tokenizer":
        from pipeline._text.tokenizer import Tokenizer

        return Tokenizer(self._attachments, self._language.shown_control)

    @cached_property
    def _template(self) -> "ChatTemplate":
        from pipeline._text.template import ChatTemplate

        if not self._language.template:
            raise ModelError(
                "this model has no chat template. Use generate, or a model that is tuned for chat"
            )
        return ChatTemplate(self._language.template, self._language.template_texts)

    def _checked(self, tokens: Iterable[int]) -> list[int]:
        if isinstance(tokens, str | bytes) or not isinstance(tokens, Iterable):
            raise InputError(f"tokens are a list of integers, not a {type(tokens).__name__}")
        listed = tokens.tolist() if hasattr(tokens, "tolist") else list(tokens)
        for token in listed:
            if not isinstance(token, Integral) or not 0 <= int(token) < self._language.vocabulary:
                raise InputError(f"{token!r} is not a token: those are 0 to {self._language.vocabulary - 1}")
        return list(map(int, listed))

    def _prompt(self, tokens: Iterable[int]) -> list[int]:
        if not (checked := self._checked(tokens)):
            raise InputError("the prompt is empty, and this model needs at least one token")
        if len(checked) > self.context:
            raise InputError(
                f"{len(checked)} tokens do not fit the context of {self.context}. "
                "Compile with a larger context"
            )
        return checked

    def _reply(self, prompt: list[int], settings: RequestKeywords, continues_text: bool) -> Reply:
        request = Request.of(settings, self._language.sampling, self._language.stops)
        random = np.random.default_rng(request.seed)
        suppressed = [
            token for token in self._language.suppressed_tokens if token < self._language.vocabulary
        ]

        def choose(tokens: list[int]) -> int:
            if request.sampling.is_greedy and (token := self._cache.likeliest(tokens)) not in suppressed:
                return token
            logits = self._cache.logits(tokens)
            logits[suppressed] = -np.inf
            return request.sampling.choose(logits, tokens, random.random())

        decode = partial(self._tokenizer.stream, before=prompt if continues_text else ())
        return Reply(prompt, request, self._language, choose, decode)


def _is_artifact(path: Path) -> bool:
    return path.suffix.lower() == ".vkm" or (path.suffix.lower() != ".gguf" and is_zipfile(path))


def _is_message(value: object) -> bool:
    return isinstance(value, Mapping) and all(isinstance(value.get(key), str) for key in ("role", "content"))


def _map_strings(function: Callable[[str], str], value: Any) -> Any:
    """A template may print any part of a message, such as a name or a tool's arguments."""
    if isinstance(value, Mapping):
        return {_map_strings(function, key): _map_strings(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_strings(function, item) for item in value]
    return function(value) if isinstance(value, str) else value


def _check_memory(artifact: Artifact, language: Language, device: runtime.DeviceInfo) -> None:
    sizes = {
        kind: sum(buffer.size for buffer in artifact.manifest.buffers if buffer.kind == kind)
        for kind in ("weights", "state", "arena")
    }
    if sum(sizes.values()) > device.memory:
        weights, state, arena = map(format_bytes, sizes.values())
        raise DeviceError(
            f"{device.name} has {format_bytes(device.memory)} of memory, but the model needs {weights} for "
            f"its weights, {state} for a context of {language.context} tokens and {arena} to work in. "
            "Choose a smaller --context, or a smaller model"
        )
