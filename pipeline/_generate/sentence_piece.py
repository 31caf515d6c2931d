"""SentencePiece's encoding, with llama.cpp's results.

A list of ranked merges, which is what `tokenizers` takes, cannot say that the leftmost of equal scores wins.
Vocabularies have many equal scores: all the runs of spaces, for one.
"""

import heapq
import re
from collections.abc import Iterator, Sequence

from pipeline._artifact.language import Pieces

_SPACE = "\u2581"
_WHITE_SPACE = " \t\n\v\f\r"


class SentencePiece:
    def __init__(self, pieces: Pieces, ignored: str) -> None:
        """The character `ignored` is dropped once the whole tokens have been found."""
        self._pieces, self._ignored = pieces, ignored
        self._ids = {text: token for token, text in enumerate(pieces.texts)}
        self._whole, self._control = set(pieces.whole), set(pieces.control)
        self._stripping = set(pieces.stripping)
        self._byte_tokens = [self._ids.get(f"<0x{byte:02X}>") for byte in range(256)]
        self._bytes = {token: bytes([byte]) for byte, token in enumerate(self._byte_tokens)}
        longest_first = sorted(filter(None, (pieces.texts[x] for x in pieces.whole)), key=len, reverse=True)
        self._splitter = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        self.control_texts = [pieces.texts[token] for token in pieces.control]

    def encode(self, text: str) -> list[int]:
        tokens: list[int] = []
        for number, part in enumerate(self._splitter.split(text)):
            if number % 2:
                tokens.append(self._ids[part])
                continue
            if tokens and tokens[-1] in self._stripping:
                part = part.lstrip(_WHITE_SPACE)
            if part := part.replace(self._ignored, ""):
                spaced = " " + part if self._pieces.adds_space else part
                for piece in self._merged(spaced.replace(" ", _SPACE)):
                    tokens += self._spelled(piece)
        return tokens

    def decode(self, tokens: Sequence[int], shows_control: bool) -> str:
        parts, starts = [], True
        for token in tokens:
            if token >= len(self._pieces.texts) or (token in self._control and not shows_control):
                continue
            text = self._pieces.texts[token]
            if token not in self._whole:
                text = text.removeprefix(_SPACE) if starts and self._pieces.adds_space else text
                text = text.replace(_SPACE, " ")
            parts.append(self._bytes.get(token) or text.encode())
            starts = token in self._whole
        return b"".join(parts).decode(errors="replace")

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

    def _spelled(self, piece: str) -> list[int]:
        if piece in self._ids:
            return [self._ids[piece]]
        tokens = [self._byte_tokens[byte] for byte in piece.encode()]
        return [self._pieces.unknown if token is None else token for token in tokens]
