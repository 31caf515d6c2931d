"""Text to tokens and back, by the vocabulary that an artifact carries."""

import codecs
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, filterfalse, islice

from pipeline._artifact.language import PIECES_FILE, TOKENIZER_FILE, read_pieces
from pipeline._text.packaged_tokenizer import PackagedTokenizer
from pipeline._text.sentence_piece import SentencePiece
from pipeline_errors import InputError, ModelError

# Inside a control token's text, this hides the token. Unicode keeps both code points for a program's own use.
_ESCAPE = "\ufdd0\ufdef"


class Tokenizer:
    def __init__(self, files: Mapping[str, bytes], shown_control: Iterable[int] = ()) -> None:
        if not files.keys() & {PIECES_FILE, TOKENIZER_FILE}:
            raise ModelError("this model came without a tokenizer, so it takes no text: only `logits` works")
        self._vocabulary = (
            SentencePiece(read_pieces(files), _ESCAPE)
            if PIECES_FILE in files
            else PackagedTokenizer(files[TOKENIZER_FILE], _ESCAPE)
        )
        self._hidden = self._vocabulary.control.keys() - shown_control

    def encode(self, text: str) -> list[int]:
        """The text of a control token, such as `<s>`, becomes that token."""
        _check_unicode(text)
        return self._vocabulary.encode(text)

    def decode(self, tokens: Iterable[int]) -> str:
        """With the text of each control token. Bytes that are not UTF-8 become U+FFFD."""
        return b"".join(self._vocabulary.spell(tokens)).decode(errors="replace")

    def stream(self, tokens: Iterable[int], before: Sequence[int] = ()) -> Iterator[str]:
        """What `tokens` add to the text of those `before`, each character as soon as it is complete.

        Control tokens are left out.
        """
        is_hidden, utf8 = self._hidden.__contains__, codecs.getincrementaldecoder("utf-8")("replace")
        before = list(filterfalse(is_hidden, before))
        spelled = self._vocabulary.spell(chain(before, filterfalse(is_hidden, tokens)))
        utf8.decode(b"".join(islice(spelled, len(before))))
        yield from filter(None, map(utf8.decode, spelled))
        if unfinished := utf8.decode(b"", final=True):
            yield unfinished

    def literal(self, text: str) -> str:
        """A text in which `encode` finds no control token, and that it otherwise reads the same."""
        _check_unicode(text)
        if self._vocabulary.normalizes_to_control(text):
            # Once there is an escape anywhere, only the exact text of a control token counts.
            text = re.sub(r"\S", rf"\g<0>{_ESCAPE}", text, count=1)
        return self._control_start.sub(_escaped, text)

    @cached_property
    def _control_start(self) -> re.Pattern[str]:
        shortest_first = sorted(filter(None, self._vocabulary.control.values()), key=len)
        return re.compile(f"(?=({'|'.join(map(re.escape, shortest_first)) or '(?!)'})).", re.DOTALL)


def _escaped(start: re.Match[str]) -> str:
    if len(control := start[1]) == 1:
        raise InputError(f"a message cannot hold {control!r}: this model has it only as a control token")
    return start[0] + _ESCAPE


def _check_unicode(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"the text is not valid Unicode, at character {error.start}") from None
