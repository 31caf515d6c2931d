"""Text to tokens and back, by the vocabulary that an artifact carries."""

import json
import re
from collections.abc import Mapping, Sequence

import tokenizers
from tokenizers import normalizers

from pipeline._artifact.language import PIECES_FILE, TOKENIZER_FILE, Pieces
from pipeline._artifact.records import from_json
from pipeline._generate.sentence_piece import SentencePiece
from pipeline_errors import InputError, ModelError

# Unicode keeps this code point for a program's own use. Inside a control token's text, it hides the token.
_BREAK = "\ufdd0"


class Tokenizer:
    def __init__(self, files: Mapping[str, bytes]) -> None:
        if not files.keys() & {PIECES_FILE, TOKENIZER_FILE}:
            raise ModelError("this model came without a tokenizer, so it takes no text: only `logits` works")
        self._vocabulary = (
            SentencePiece(from_json(Pieces, json.loads(files[PIECES_FILE]), PIECES_FILE), _BREAK)
            if PIECES_FILE in files
            else _Packaged(files[TOKENIZER_FILE])
        )
        marks = [re.escape(text) for text in self._vocabulary.control_texts if len(text) > 1]
        self._control = re.compile(f"(?=(?:{'|'.join(marks) or '(?!)'}))(.)", re.DOTALL)

    def encode(self, text: str) -> list[int]:
        """The text of a control token, such as `<s>`, becomes that token."""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(f"the text is not valid Unicode, at character {error.start}") from None
        return self._vocabulary.encode(text)

    def decode(self, tokens: Sequence[int], *, shows_control: bool) -> str:
        return self._vocabulary.decode(tokens, shows_control)

    def literal(self, text: str) -> str:
        """A text in which `encode` finds no control token, and that it otherwise reads the same."""
        return self._control.sub(rf"\1{_BREAK}", text)


class _Packaged:
    """A tokenizer of the `tokenizers` package."""

    def __init__(self, saved: bytes) -> None:
        self._tokenizer = tokenizer = tokenizers.Tokenizer.from_buffer(saved)
        own = [] if tokenizer.normalizer is None else [tokenizer.normalizer]
        tokenizer.normalizer = normalizers.Sequence([normalizers.Replace(_BREAK, ""), *own])
        self.control_texts = [x.content for x in tokenizer.get_added_tokens_decoder().values() if x.special]

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def decode(self, tokens: Sequence[int], shows_control: bool) -> str:
        return self._tokenizer.decode(list(tokens), skip_special_tokens=not shows_control)
