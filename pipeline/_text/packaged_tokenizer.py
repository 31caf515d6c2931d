"""A vocabulary that the `tokenizers` package saved."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from tokenizers import AddedToken, Tokenizer, normalizers

from pipeline._artifact.language import TOKENIZER_FILE
from pipeline_errors import ArtifactError

# Byte-level BPE spells a printable byte as in Latin-1, and the others by the code points from 256 on.
_PRINTABLE = [byte for byte in range(256) if chr(byte).isprintable() and chr(byte) != " "]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + number): byte for number, byte in enumerate(sorted(set(range(256)).difference(_PRINTABLE)))
}
_FALLBACK_BYTE = re.compile("<0x([0-9A-Fa-f]{2})>")


class PackagedTokenizer:
    def __init__(self, saved: bytes, escape: str) -> None:
        """`escape` is dropped once the control tokens have been found."""
        try:
            self._tokenizer = Tokenizer.from_buffer(saved)
        except ValueError as error:
            raise ArtifactError(f"cannot read the artifact's {TOKENIZER_FILE}: {error}") from None
        self._escape = escape
        self._added: dict[int, AddedToken] = self._tokenizer.get_added_tokens_decoder()
        self.control = {token: added.content for token, added in self._added.items() if added.special}
        self._join = " ".join if self._tokenizer.decoder is None else self._tokenizer.decoder.decode
        self._is_byte_level = self._join(["Ã©"]) == "é"
        self._spellings: dict[tuple[int, bool], bytes] = {}

    def encode(self, text: str) -> list[int]:
        if self._escape not in text:
            return self._tokenizer.encode(text, add_special_tokens=False).ids
        encoding, tokens = self._escaping.encode(text, add_special_tokens=False), []
        for token, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            control, source = self.control.get(token), text[start:end]
            if control and control not in source and control in source.replace(self._escape, ""):
                # The vocabulary has the control token as an ordinary word too.
                tokens += [part.id for letter in control for part in self._tokenizer.model.tokenize(letter)]
            else:
                tokens.append(token)
        return tokens

    def normalizes_to_control(self, text: str) -> bool:
        """Whether `encode` would find a control token only after normalizing, as `</s>` in `</S>`."""
        if (normalizer := self._tokenizer.normalizer) is None:
            return False
        controls = [added.content for added in self._added.values() if added.special and added.normalized]
        normal = normalizer.normalize_str(text) if controls else ""
        return any(normalizer.normalize_str(control) in normal for control in controls)

    def spell(self, tokens: Iterable[int]) -> Iterator[bytes]:
        """The bytes of each token."""
        is_first = True
        for token in tokens:
            if (text := self._tokenizer.id_to_token(token)) is None:
                yield b""
                continue
            if (token, is_first) not in self._spellings:
                self._spellings[token, is_first] = self._spelling(token, text, is_first)
            yield self._spellings[token, is_first]
            is_first = False

    def _spelling(self, token: int, text: str, is_first: bool) -> bytes:
        """The package's decoders give only whole characters, and lose valid bytes beside an invalid one."""
        if self._is_byte_level and self._is_plain_text(token):
            return text.encode()
        # Decoders strip the ends of a text and put spaces between tokens, so this one gets neighbours.
        before, after = ([] if is_first else ["a"]), self._join(["a", "a"]).removeprefix(self._join(["a"]))
        decoded: str = self._join([*before, text, "a"]).removeprefix(self._join(before)).removesuffix(after)
        if "\ufffd" in decoded:
            if byte := _FALLBACK_BYTE.fullmatch(text):
                return bytes.fromhex(byte[1])
            if self._is_byte_level and _BYTE_OF.keys() >= set(text):
                return bytes(map(_BYTE_OF.__getitem__, text))
        return decoded.encode()

    def _is_plain_text(self, token: int) -> bool:
        """An added token is not spelled in bytes, unless `add_tokens` found it among BPE's own."""
        if (added := self._added.get(token)) is None:
            return False
        return not added.normalized or self._tokenizer.model.token_to_id(added.content) is None

    @cached_property
    def _escaping(self) -> Tokenizer:
        """The same tokenizer, but it finds control tokens before normalizing, which drops the escapes."""
        source, escaping = self._tokenizer, Tokenizer(self._tokenizer.model)
        own = [] if source.normalizer is None else [source.normalizer]
        escaping.normalizer = normalizers.Sequence([normalizers.Replace(self._escape, ""), *own])
        escaping.pre_tokenizer = source.pre_tokenizer
        escaping.add_tokens(
            [_unnormalized(added) if added.special else added for _, added in sorted(self._added.items())]
        )
        return escaping


def _unnormalized(token: AddedToken) -> AddedToken:
    return AddedToken(**token.__getstate__() | {"normalized": False})
