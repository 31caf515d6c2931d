"""Find the lines of a text file that mean the most like a query, with an int8 sentence encoder.

    python examples/search.py notes.txt "how do I get a refund?"

The encoder is compiled once, for a range of batch sizes and lengths.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch
from torchao.quantization import IntxWeightOnlyConfig, PerAxis, quantize_
from transformers import AutoModel, AutoTokenizer

import pipeline

BATCH, LONGEST = 8, 256


class SentenceEncoder(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        self.model = AutoModel.from_pretrained(name, dtype=torch.float32).eval()
        quantize_(self.model, IntxWeightOnlyConfig(torch.int8, PerAxis(0)))

    def forward(self, tokens, mask):
        states = self.model(input_ids=tokens, attention_mask=mask).last_hidden_state
        return torch.nn.functional.normalize((states * mask[..., None]).sum(1))


def compile_encoder(encoder, longest):
    example, shape = torch.ones(1, 1, dtype=torch.int64), [(1, BATCH), (1, longest)]
    return pipeline.compile(encoder, (example, example), shapes={"tokens": shape, "mask": shape})


def embed(model, tokenizer, texts, longest):
    batches = (
        tokenizer(
            texts[at : at + BATCH], padding=True, truncation=True, max_length=longest, return_tensors="np"
        )
        for at in range(0, len(texts), BATCH)
    )
    return np.concatenate([model(batch["input_ids"], batch["attention_mask"]) for batch in batches])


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
    longest = min(LONGEST, tokenizer.model_max_length)
    with pipeline.load(compile_encoder(SentenceEncoder(options.model), longest)) as model:
        vectors, wanted = (embed(model, tokenizer, texts, longest) for texts in (lines, options.queries))
        for query, scores in zip(options.queries, wanted @ vectors.T, strict=True):
            print(query)
            for best in np.argsort(-scores)[: options.top]:
                print(f"  {scores[best]:.3f}  {lines[best]}")


if __name__ == "__main__":
    try:
        main()
    except (pipeline.PipelineError, OSError, UnicodeDecodeError) as error:
        sys.exit(f"error: {error}")
