"""SentencePiece's encoding, with llama.cpp's results.

A list of ranked merges, which is what `tokenizers` takes, cannot say that the leftmost of equal scores wins.
Vocabularies have many equal scores: all the runs of spaces, for one.
"""

import heapq
import re
import unicodedata
from collections.abc import Iterable, Iterator

from pipeline._artifact.language import Pieces

_SPACE = "\u2581"
_WHITE_SPACE = " \t\n\v\f\r"


class SentencePiece:
    def __init__(self, pieces: Pieces, escape: str) -> None:
        """`escape` is dropped once the whole tokens have been found."""
        self._pieces, self._escape = pieces, escape
        self.control = {token: pieces.texts[token] for token in pieces.control}
        self._whole, self._stripping = set(pieces.whole), set(pieces.stripping)
        self._whole_ids = {pieces.texts[token]: token for token in pieces.whole}
        # No merge may make a control token out of text.
        self._ids = {text: token for token, text in enumerate(pieces.texts) if token not in self.control}
        self._byte_tokens = [self._ids.get(f"<0x{byte:02X}>") for byte in range(256)]
        self._bytes = {token: bytes([byte]) for byte, token in enumerate(self._byte_tokens)}
        longest_first = sorted(filter(None, self._whole_ids), key=len, reverse=True)
        self._splitter = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

    def encode(self, text: str) -> list[int]:
        tokens: list[int] = []
        for number, part in enumerate(self._splitter.split(text)):
            if number % 2:
                tokens.append(self._whole_ids[part])
                continue
            if tokens and tokens[-1] in self._stripping:
                part = part.lstrip(_WHITE_SPACE)
            if part := part.replace(self._escape, ""):
                for piece in self._merged(self._normalized(part, is_first=not number)):
                    tokens += self._tokens_of(piece)
        return tokens

    def normalizes_to_control(self, text: str) -> bool:
        """Never: whole tokens are found first."""
        return False

    def spell(self, tokens: Iterable[int]) -> Iterator[bytes]:
        """The bytes of each token, less the space that `encode` adds first and after a control token."""
        pieces, has_added_space = self._pieces, self._pieces.adds_space
        for token in tokens:
            text = pieces.texts[token] if token < len(pieces.texts) else ""
            if not text:
                yield b""
                continue
            if token not in self._whole:
                text = (text.removeprefix(_SPACE) if has_added_space else text).replace(_SPACE, " ")
            yield self._bytes.get(token) or text.encode()
            has_added_space = token in self.control and pieces.adds_space and not pieces.adds_only_first

    def _normalized(self, text: str, is_first: bool) -> str:
        pieces = self._pieces
        text = (unicodedata.normalize("NFC", text) if pieces.composes else text).replace(" ", _SPACE)
        if pieces.adds_only_first and (not is_first or text.startswith(_SPACE)):
            return text
        return _SPACE + text if pieces.adds_space else text

    def _merged(self, text: str) -> Iterator[str]:
        """Joins the neighbours that make the piece with the best score, until no two make a piece."""
        # By place: where the piece that starts there ends, or 0 if none does; and where the last one starts.
        ends, previous = list(range(1, len(text) + 1)), list(range(-1, len(text)))
        candidates: list[tuple[float, int, int]] = []

        def consider(start: int) -> None:
            if start >= 0 and ends[start] < len(text):
                end = ends[ends[start]]
                if (token := self._ids.get(text[start:end])) is not None:
                    heapq.heappush(candidates, (-self._pieces.scores[token], start, end))

        for start in range(len(text)):
            consider(start)
        while candidates:
            _, start, end = heapq.heappop(candidates)
            middle = ends[start]
            if 0 < middle < end and ends[middle] == end:
                ends[start], ends[middle], previous[end] = end, 0, start
                consider(previous[start])
                consider(start)
        return (text[start:end] for start, end in enumerate(ends) if end)

    def _tokens_of(self, piece: str) -> list[int]:
        if piece in self._ids:
            return [self._ids[piece]]
        tokens = [self._byte_tokens[byte] for byte in piece.encode()]
        return [self._pieces.unknown if token is None else token for token in tokens]
