"""The tokens of a GGUF vocabulary that have a role. As in llama.cpp, most are known by their text."""

from typing import NamedTuple, Self

from gguf import TokenType

from pipeline._frontends.common.settings import Settings

_END_OF_TURN = """
    <|im_end|> <|ifm|im_end|> <|eot_id|> <|eom_id|> <|eot|> <|end|> <|return|> <|call|> <|calls|> <|flush|>
    <end_of_turn> <end_of_utterance> <turn|> <|tool_response> <|endoftext|> <|end_of_text|> <eos> [EOS]
    <EOT> _<EOT> [EOT] [e~[ <\uff5cend\u2581of\u2581sentence\uff5c>
"""
# A code model that starts another file or repository, or pads, has finished this one.
_END_OF_FILE = """
    <|file_sep|> <|repo_name|> <|fim_repo|> <fim-repo> <reponame> <REPO>
    <|fim_pad|> <fim-pad> <fim_pad> <PAD> [PAD]
"""
_INFILL = """
    <|fim_prefix|> <fim-prefix> <fim_prefix> <PRE> \u2581<PRE> <|code_prefix|> <|prefix|>
    <|fim_suffix|> <fim-suffix> <fim_suffix> <SUF> \u2581<SUF> <|code_suffix|> <|suffix|>
    <|fim_middle|> <fim-middle> <fim_middle> <MID> \u2581<MID> <|code_middle|> <|middle|>
    <\uff5cfim\u2581begin\uff5c> <\uff5cfim\u2581hole\uff5c> <\uff5cfim\u2581end\uff5c>
"""
# These divide a reply into messages, and nobody could tell its parts apart without them.
_MESSAGE_MARKS = "<|start|> <|channel|> <|constrain|> <|message|>"
# By the settings `tokenizer.ggml.NAME_token_id`.
_NAMED_ENDS = ("eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep")


class Roles(NamedTuple):
    named: dict[str, int]
    ends: tuple[int, ...]
    # Control tokens, and those of them that a reply shows.
    control: tuple[int, ...]
    shown: tuple[int, ...]
    # All that are found in the text whole: control tokens, and the words that were added to the vocabulary.
    whole: tuple[int, ...]

    @classmethod
    def of(cls, settings: Settings, texts: list[str], types: list[int]) -> Self:
        ids, named = {text: token for token, text in enumerate(texts)}, _named(settings, len(texts))

        def spelled(words: str) -> set[int]:
            return {ids[word] for word in words.split() if word in ids}

        def typed(*kinds: TokenType) -> set[int]:
            return {token for token, kind in enumerate(types) if kind in kinds}

        ends, shown = spelled(_END_OF_TURN + _END_OF_FILE), spelled(_MESSAGE_MARKS)
        control = typed(TokenType.CONTROL, TokenType.UNKNOWN) | ends | shown | spelled(_INFILL)
        # Qwen and Gemma have this as HTML's tag.
        ends |= spelled("</s>") & control
        ends |= {named[name] for name in _NAMED_ENDS if name in named}
        # Where other tokens end the reply, this ends only one of its messages.
        if spelled("<|call|> <|calls|>") and spelled("<|return|> <|flush|>"):
            ends, shown = ends - spelled("<|end|>"), shown | spelled("<|end|>")
        whole = control | typed(TokenType.USER_DEFINED)
        return cls(named, *(tuple(sorted(tokens)) for tokens in (ends, control, shown, whole)))


def _named(settings: Settings, count: int) -> dict[str, int]:
    """As in llama.cpp, one that is out of range is passed over."""
    defaults = {"unknown": 0, "bos": 1, "eos": 2} if settings.text("model") == "llama" else {}
    given = {
        name: settings.count(f"{name}_token_id", count, least=-1) for name in ("unknown", "bos", *_NAMED_ENDS)
    }
    return {name: token for name, token in (*defaults.items(), *given.items()) if 0 <= token < count}
