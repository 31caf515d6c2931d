"""Chat with a language model whose weights are 4-bit integers.

    python examples/chat.py                       # type messages; an empty line ends
    python examples/chat.py "Why is the sky blue?"

The first start compiles the model and saves the artifact. Later starts only load it.
"""

import argparse
import re
import sys
from itertools import islice
from pathlib import Path

import numpy as np

import pipeline

CHUNK = 16


class Generator:
    """Feeds tokens to the compiled model, and remembers which of them its cache holds."""

    def __init__(self, model, context):
        self.model, self.context, self.cached = model, context, []

    def logits_after(self, tokens):
        """Runs the tokens that the cache lacks: a chunk at a time, or a last one alone."""
        if len(tokens) > self.context:
            raise pipeline.InputError(f"{len(tokens)} tokens do not fit a cache of {self.context}")
        start = 0
        while start < min(len(self.cached), len(tokens) - 1) and self.cached[start] == tokens[start]:
            start += 1
        self.cached = self.cached[:start]
        for first in range(start, len(tokens), CHUNK):
            entry, size = ("decode", 1) if first == len(tokens) - 1 else ("prefill", CHUNK)
            # A short chunk repeats its last token, which only writes that token's slot again.
            positions = np.minimum(np.arange(first, first + size), len(tokens) - 1)
            logits = self.model[entry](np.array([[tokens[at] for at in positions]]), positions)
        self.cached = list(tokens)
        return logits

    def continuation(self, tokens):
        """Yields the likeliest next token, without end."""
        tokens = list(tokens)
        while True:
            tokens.append(int(self.logits_after(tokens).argmax()))
            yield tokens[-1]


def reply(generator, tokenizer, messages, limit):
    """Prints the answer as it comes, and returns it."""
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    tokens, shown = [], ""
    for token in islice(generator.continuation(prompt), limit):
        if token == tokenizer.eos_token_id:
            break
        tokens.append(token)
        # A character may take several tokens.
        text = tokenizer.decode(tokens).rstrip("\ufffd")
        print(text[len(shown) :], end="", flush=True)
        shown = text
    print()
    return shown


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("messages", nargs="*", help="what to say; by default, the lines of standard input")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder")
    parser.add_argument("--context", type=int, default=1024, help="the tokens that the cache holds")
    parser.add_argument("--tokens", type=int, default=256, help="the most tokens in one answer")
    parser.add_argument("--artifact", type=Path, help="where to keep the compiled model")
    options = parser.parse_args(arguments)

    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    if not tokenizer.chat_template:
        parser.error(f"{options.model} has no chat template")
    path = options.artifact or Path(
        re.sub(r"\W+", "-", f"{options.model} {options.context}").strip("-") + ".vkm"
    )
    if not path.exists():
        from cached_decoder import compile_decoder, load_quantized

        print(f"Compiling {options.model} to {path}", file=sys.stderr)
        compile_decoder(load_quantized(options.model), options.context, CHUNK).save(path)
    with pipeline.load(path) as model:
        generator, history = Generator(model, options.context), []
        for message in options.messages or iter(lambda: sys.stdin.readline().strip(), ""):
            history.append({"role": "user", "content": message})
            history.append(
                {"role": "assistant", "content": reply(generator, tokenizer, history, options.tokens)}
            )


if __name__ == "__main__":
    try:
        main()
    except (pipeline.PipelineError, OSError) as error:
        sys.exit(f"error: {error}")
