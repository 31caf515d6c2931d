"""`pipeline generate` and `pipeline chat`."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from io import TextIOWrapper
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Option

from pipeline._cli import flags
from pipeline._cli.output import complain, say
from pipeline_errors import InputError, UsageError

if TYPE_CHECKING:
    from pipeline._text.language_model import LanguageModel
    from pipeline._text.reply import Reply
    from pipeline._text.request import RequestKeywords

_Model = Annotated[
    Path,
    Argument(
        metavar="MODEL|ARTIFACT",
        parser=flags.model_path,
        help="A .gguf file, a Hugging Face folder or name, or what `pipeline compile` made of one.",
    ),
]
_Prompt = Annotated[str, Argument(metavar="PROMPT", help="The text to go on from, or - for standard input.")]
_Messages = Annotated[
    list[str] | None, Argument(metavar="[MESSAGE]...", help="What to say. [default: each line that you type]")
]
_System = Annotated[str | None, Option("--system", metavar="TEXT", help="Instructions that open the chat.")]
_MaxTokens = Annotated[
    int | None,
    Option("--max-tokens", "-n", metavar="N", help="The most tokens to add. [default: until the model ends]"),
]
_Temperature = Annotated[
    float | None,
    Option(
        "--temperature",
        "--temp",
        metavar="T",
        help="0 takes the likeliest token. [default: the model's, or 0.8]",
    ),
]
_TopK = Annotated[
    int | None,
    Option(
        "--top-k", metavar="K", help="Keep the K likeliest tokens; 0 is all. [default: the model's, or 40]"
    ),
]
_TopP = Annotated[
    float | None,
    Option(
        "--top-p", metavar="P", help="Keep the likeliest up to a sum of P. [default: the model's, or 0.95]"
    ),
]
_MinP = Annotated[
    float | None,
    Option(
        "--min-p",
        metavar="P",
        help="Keep those P times as likely as the best. [default: the model's, or 0.05]",
    ),
]
_Penalty = Annotated[
    float | None,
    Option(
        "--repetition-penalty",
        "--repeat-penalty",
        metavar="R",
        help="Above 1, avoid the last 64 tokens. [default: the model's, or 1]",
    ),
]
_Seed = Annotated[int | None, Option("--seed", metavar="S", help="Make the choices repeatable.")]
_Stop = Annotated[
    list[str] | None, Option("--stop", metavar="TEXT", help="End before this text. May repeat.")
]
_NoCache = Annotated[bool, Option("--no-cache", help="Compile the model afresh, and keep nothing on disk.")]

_CHAT_HELP = "Type /clear to start again, and /exit or Ctrl-D to leave. Ctrl-C cuts a reply short."
# By finish reason.
_CUT_SHORT = {
    "max_tokens": "The text ends at the limit of --max-tokens.",
    "context": "The text ends because the context is full. A larger --context holds more.",
}
# A terminal would act on these.
_ESCAPES = {code: repr(chr(code))[1:-1] for code in (*range(32), *range(127, 160)) if chr(code) not in "\t\n"}


def generate(
    model: _Model,
    prompt: _Prompt,
    max_tokens: _MaxTokens = None,
    temperature: _Temperature = None,
    top_k: _TopK = None,
    top_p: _TopP = None,
    min_p: _MinP = None,
    repetition_penalty: _Penalty = None,
    seed: _Seed = None,
    stop: _Stop = None,
    context: flags.ContextFlag = None,
    quantize: flags.LanguageQuantizeFlag = None,
    precision: flags.PrecisionFlag = None,
    device: flags.DeviceFlag = None,
    no_cache: _NoCache = False,
) -> None:
    """Continue a text with a language model. A model is compiled on its first use.

    \b
    Examples:
      pipeline generate model.gguf "Once upon a time" --max-tokens 64
      pipeline generate model.vkm - --temperature 0 --stop "###" < prompt.txt
    """
    settings = _settings(max_tokens, temperature, top_k, top_p, min_p, repetition_penalty, seed, stop)
    text = "".join(_input_lines()).removesuffix("\n") if prompt == "-" else prompt
    with _open(model, device, no_cache, context=context, quantize=quantize, precision=precision) as opened:
        _print(opened.generate(text, **settings), [])


def chat(
    model: _Model,
    messages: _Messages = None,
    system: _System = None,
    max_tokens: _MaxTokens = None,
    temperature: _Temperature = None,
    top_k: _TopK = None,
    top_p: _TopP = None,
    min_p: _MinP = None,
    repetition_penalty: _Penalty = None,
    seed: _Seed = None,
    stop: _Stop = None,
    context: flags.ContextFlag = None,
    quantize: flags.LanguageQuantizeFlag = None,
    precision: flags.PrecisionFlag = None,
    device: flags.DeviceFlag = None,
    no_cache: _NoCache = False,
) -> None:
    """Chat with a language model. A model is compiled on its first use.

    Type /clear to start again, and /exit or Ctrl-D to leave. Ctrl-C cuts a reply short. /help says so again.

    \b
    Examples:
      pipeline chat HuggingFaceTB/SmolLM2-135M-Instruct
      pipeline chat model.gguf "Why is the sky blue?" --system "Answer in one sentence."
    """
    settings = _settings(max_tokens, temperature, top_k, top_p, min_p, repetition_penalty, seed, stop)
    opening = [] if system is None else [{"role": "system", "content": system}]
    history, is_typed = opening, not messages and sys.stdin.isatty()
    with _open(model, device, no_cache, context=context, quantize=quantize, precision=precision) as opened:
        # This runs nothing yet, but a model that cannot chat says so before anything is typed.
        opened.chat([*opening, {"role": "user", "content": ""}])
        for message in messages or (
            _typed_lines() if is_typed else filter(None, map(str.strip, _input_lines()))
        ):
            if message in ("/exit", "/quit", "/bye"):
                break
            if message in ("/help", "/?"):
                say(_CHAT_HELP, sys.stderr)
                continue
            if message == "/clear":
                history = opening
                continue
            asked, reply = [*history, {"role": "user", "content": message}], list[str]()
            try:
                _print(opened.chat(asked, **settings), reply)
            except (InputError, KeyboardInterrupt) as error:
                if not is_typed:
                    raise
                if isinstance(error, InputError):
                    complain(f"{error}. /clear starts a new chat")
            if reply:
                history = [*asked, {"role": "assistant", "content": "".join(reply)}]


def _settings(*values: Any) -> "RequestKeywords":
    """From the flags, in the order of `RequestKeywords`. They are checked before a long compilation."""
    from pipeline._text.request import Request, RequestKeywords

    settings: Any = dict(zip(RequestKeywords.__annotations__, values, strict=True))
    # In llama.cpp, -1 is no limit and a random seed.
    settings |= {name: None for name in ("max_tokens", "seed") if settings[name] == -1}
    Request.of(settings, {})
    return settings


def _open(model: Path, device: str | None, no_cache: bool, **options: Any) -> "LanguageModel":
    from pipeline._text.language_model import LanguageModel

    return LanguageModel(model, device, cache=not no_cache, progress=True, **options)


def _print(reply: "Reply", printed: list[str]) -> None:
    """Ends its line even after an error. `printed` collects the pieces."""
    escapes = _ESCAPES if sys.stdout.isatty() else {}
    try:
        for piece in reply:
            printed.append(piece)
            _write(piece.translate(escapes))
    finally:
        _write("\n")
    if reply.finish_reason in _CUT_SHORT:
        say(_CUT_SHORT[reply.finish_reason], sys.stderr)


def _write(text: str) -> None:
    """A file or a pipe gets UTF-8, which loses no character."""
    encoding = sys.stdout.encoding if sys.stdout.isatty() else "utf-8"
    sys.stdout.buffer.write(text.encode(encoding, errors="replace"))
    sys.stdout.buffer.flush()


def _input_lines() -> Iterator[str]:
    cast(TextIOWrapper, sys.stdin).reconfigure(encoding="utf-8-sig", newline=None)
    try:
        yield from iter(sys.stdin.readline, "")
    except UnicodeDecodeError as error:
        raise UsageError(f"standard input is not UTF-8: {error.reason}") from None


def _typed_lines() -> Iterator[str]:
    with suppress(ImportError):
        import readline  # noqa: F401 (importing it gives `input` its editing and history)
    say(_CHAT_HELP, sys.stderr)
    while True:
        try:
            line = input("\n> ").strip()
        except EOFError:
            say()
            return
        if line:
            yield line
