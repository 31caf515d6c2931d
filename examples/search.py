"""Find the lines of a text file that mean the most like a query, with an int8 sentence encoder.

    python examples/search.py notes.txt "how do I get a refund?"

The encoder is compiled at several lengths, which share one copy of the weights.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch
from torchao.quantization import IntxWeightOnlyConfig, PerAxis, quantize_
from transformers import AutoModel, AutoTokenizer

import pipeline

LENGTHS = (16, 64, 256)


class SentenceEncoder(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        self.model = AutoModel.from_pretrained(name, dtype=torch.float32).eval()
        quantize_(self.model, IntxWeightOnlyConfig(torch.int8, PerAxis(0)))

    def forward(self, tokens, mask):
        states = self.model(input_ids=tokens, attention_mask=mask).last_hidden_state
        return torch.nn.functional.normalize((states * mask[..., None]).sum(1))[0]


def compile_encoder(encoder, lengths):
    example = torch.ones(1, 1, dtype=torch.int64)
    shapes = [{"tokens": (1, length), "mask": (1, length)} for length in lengths]
    return pipeline.compile(encoder, (example, example), shapes=shapes)


def embed(model, tokenizer, text, lengths):
    """Pads to the shortest length that fits. The call picks its entry point by that shape."""
    tokens = tokenizer(text, truncation=True, max_length=lengths[-1])["input_ids"]
    padding = next(length for length in lengths if length >= len(tokens)) - len(tokens)
    mask = [1] * len(tokens) + [0] * padding
    return model(np.array([tokens + [tokenizer.pad_token_id] * padding]), np.array([mask]))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path, help="UTF-8 text with one passage on each line")
    parser.add_argument("queries", nargs="+")
    parser.add_argument(
        "--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a name or a folder"
    )
    parser.add_argument("--top", type=int, default=3, help="how many lines to show")
    options = parser.parse_args(arguments)

    lines = [line for line in options.file.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    if not lines:
        parser.error(f"{options.file} has no text")
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    lengths = sorted({min(length, tokenizer.model_max_length) for length in LENGTHS})
    with pipeline.load(compile_encoder(SentenceEncoder(options.model), lengths)) as model:
        vectors = np.stack([embed(model, tokenizer, line, lengths) for line in lines])
        for query in options.queries:
            print(query)
            scores = vectors @ embed(model, tokenizer, query, lengths)
            for best in np.argsort(-scores)[: options.top]:
                print(f"  {scores[best]:.3f}  {lines[best]}")


if __name__ == "__main__":
    try:
        main()
    except (pipeline.PipelineError, OSError, UnicodeDecodeError) as error:
        sys.exit(f"error: {error}")
