"""Find the lines of a text file that mean the most like a query, with an int8 sentence encoder.

    python examples/search.py notes.txt "how do I get a refund?"

The encoder is compiled once, for a range of batch sizes and lengths.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer

import pipeline

BATCH = 8


def embed(model, tokenizer, texts):
    """A vector of length 1 for each text."""
    options = {"padding": True, "truncation": True, "max_length": model["main"].inputs[0].shape[1]}
    batches = (
        tokenizer(texts[at : at + BATCH], **options, return_tensors="np")
        for at in range(0, len(texts), BATCH)
    )
    vectors = np.concatenate([model(**batch)[-1] for batch in batches])
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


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
    with pipeline.load(
        pipeline.compile(options.model, quantize="int8", dims={"batch_size": (1, BATCH)})
    ) as model:
        if model["main"].outputs[-1].name != "sentence_embedding":
            parser.error(f"{options.model} is not a model of sentence-transformers")
        vectors, wanted = (embed(model, tokenizer, texts) for texts in (lines, options.queries))
        for query, scores in zip(options.queries, wanted @ vectors.T, strict=True):
            print(query)
            for best in np.argsort(-scores)[: options.top]:
                print(f"  {scores[best]:.3f}  {lines[best]}")


if __name__ == "__main__":
    try:
        main()
    except (pipeline.PipelineError, OSError, UnicodeDecodeError) as error:
        sys.exit(f"error: {error}")
