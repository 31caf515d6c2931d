"""What a language model's artifact holds beside its program, and how that program is called."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pipeline._artifact.files import naming_failures
from pipeline._artifact.manifest import Manifest
from pipeline._artifact.records import from_json, parse_json
from pipeline_errors import ArtifactError

# The entry point `main(tokens, positions)` adds tokens to the cache, and returns the likeliest next one.
# It leaves the logits on the device, and the entry point `logits()` fetches them.
ADVANCE, LOGITS = "main", "logits"
# What `main` returns if a logit is NaN, or the greatest is infinite.
NOT_FINITE = -1

# The attachments: a `Language`, and one of the two kinds of vocabulary.
LANGUAGE_FILE = "language.json"
# As the `tokenizers` package saves it.
TOKENIZER_FILE = "tokenizer.json"
# A `Pieces`.
PIECES_FILE = "pieces.json"


@dataclass(frozen=True)
class Language:
    # The tokens that the cache holds, the most in one call, and the number of logits.
    context: int = 0
    batch: int = 0
    vocabulary: int = 0
    # LongRoPE: once a text has more tokens than one of these, all its keys change. If there is any, `main`
    # also takes `length`, the number of tokens in the whole text.
    rope_switches: tuple[int, ...] = ()
    # Tokens that go before and after every text, and before every conversation.
    prefix: tuple[int, ...] = ()
    suffix: tuple[int, ...] = ()
    chat_prefix: tuple[int, ...] = ()
    # Any of these ends a reply.
    end_tokens: tuple[int, ...] = ()
    # No reply has one of these.
    suppressed_tokens: tuple[int, ...] = ()
    # The control tokens whose text a reply keeps.
    shown_control: tuple[int, ...] = ()
    # Jinja, and the texts that it may name, such as `bos_token`.
    template: str = ""
    template_texts: dict[str, str] = field(default_factory=dict)
    # What the model's makers recommend, by the keywords of `LanguageModel.generate`.
    sampling: dict[str, float] = field(default_factory=dict)
    stops: tuple[str, ...] = ()


@dataclass(frozen=True)
class Pieces:
    """A SentencePiece vocabulary, as GGUF holds it."""

    texts: list[str]
    scores: list[float]
    # Tokens that are matched in the text as they are, before any merging, and those of them that are control
    # tokens, which a reply never shows.
    whole: tuple[int, ...]
    control: tuple[int, ...]
    unknown: int
    # Whether a space goes before the text, and after each whole token.
    adds_space: bool
    # Whole tokens that swallow the white space after them.
    stripping: tuple[int, ...] = ()
    # Whether that space goes only before the text, and only if it starts with none.
    adds_only_first: bool = False
    # Whether the text is normalized to NFC.
    composes: bool = False


def read_language(attachments: Mapping[str, bytes], manifest: Manifest) -> Language:
    with naming_failures("read the artifact's", LANGUAGE_FILE):
        language = from_json(Language, parse_json(attachments[LANGUAGE_FILE]), "language")
        if not language.context or not language.batch:
            raise ArtifactError("its context or its batch is empty")
        results = [entry.outputs for entry in manifest.entry_points if entry.name == LOGITS]
        if [tensor.shape for tensors in results for tensor in tensors] != [(language.vocabulary,)]:
            raise ArtifactError(f"the program does not return {language.vocabulary} logits")
        return language


def read_pieces(attachments: Mapping[str, bytes]) -> Pieces:
    with naming_failures("read the artifact's", PIECES_FILE):
        pieces = from_json(Pieces, parse_json(attachments[PIECES_FILE]), "pieces")
        if len(pieces.scores) != len(pieces.texts):
            raise ArtifactError("its scores and its texts differ in number")
        if max((*pieces.whole, *pieces.control), default=-1) >= len(pieces.texts):
            raise ArtifactError("it names a token that has no text")
        return pieces
