"""What a language model's artifact holds beside its program, and how that program is called."""

from dataclasses import dataclass, field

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
    # Tokens that are found in the text whole, and those of them that mark structure and are never shown.
    whole: tuple[int, ...]
    control: tuple[int, ...]
    unknown: int
    # Whether a space goes before the text, and after each whole token.
    adds_space: bool
    # Whole tokens that take in the white space after them.
    stripping: tuple[int, ...] = ()
    # Whether that space goes only before the text, and only if it starts with none.
    adds_only_first: bool = False
    # Whether the text is normalized to NFC.
    composes: bool = False
