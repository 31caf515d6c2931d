"""Chat with a language model whose weights are 4-bit integers. The first start compiles it.

python examples/chat.py                       # type messages; an empty line ends
python examples/chat.py "Why is the sky blue?"
"""

import argparse
import sys
from pathlib import Path

import pipeline


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("messages", nargs="*", help="what to say; by default, the lines of standard input")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name, folder or .gguf"
    )
    parser.add_argument("--context", type=int, default=1024, help="the tokens that the cache holds")
    parser.add_argument("--tokens", type=int, default=256, help="the most tokens in one answer")
    parser.add_argument("--artifact", type=Path, help="where to keep the compiled model")
    options = parser.parse_args(arguments)

    settings = {"context": options.context, "quantize": None if options.model.endswith(".gguf") else "int4"}
    if options.artifact and not options.artifact.exists():
        pipeline.compile(options.model, **settings).save(options.artifact)
    source, settings = (options.artifact, {}) if options.artifact else (options.model, settings)
    with pipeline.LanguageModel(source, **settings) as model:
        history = []
        for message in options.messages or iter(lambda: sys.stdin.readline().strip(), ""):
            history.append({"role": "user", "content": message})
            answer = ""
            for text in model.chat(history, max_tokens=options.tokens, temperature=0):
                print(text, end="", flush=True)
                answer += text
            print()
            history.append({"role": "assistant", "content": answer})


if __name__ == "__main__":
    try:
        main()
    except (pipeline.PipelineError, OSError) as error:
        sys.exit(f"error: {error}")
