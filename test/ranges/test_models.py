"""Real models, each from one artifact at 20 drawn sizes."""

import numpy as np
import onnx
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download

import pipeline
import zoo
from onnx_import.graphs import run_onnx_runtime
from support.cases import relative_error
from support.ranges import drawn_sizes, poison

pytestmark = pytest.mark.models

TEXTS = [(1, 8), (1, 512)]
DIMS = {"batch_size": TEXTS[0], "sequence_length": TEXTS[1]}
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = (
    "The parcel arrives on Monday, unless the roads are closed by snow.",
    "We return your money within a week of getting the goods back.",
    "Cats sleep for most of the day, and hunt at dusk.",
    "A compiler turns a program in one language into a program in another.",
)


def batches(name):
    """The ends of the ranges are drawn one at a time: both at once take minutes on a software driver."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    sizes = [shape for shape in drawn_sizes(TEXTS, 40) if shape[0] * shape[1] <= 512][:18]
    for batch, length in [*sizes, (8, 24), (1, 512)]:
        texts = [" ".join(np.roll(SENTENCES, row).tolist() * 12) for row in range(batch)]
        tokens = tokenizer(texts, return_tensors="np", return_token_type_ids=True, padding=True)
        inputs = {key: ids[:, :length] for key, ids in tokens.items()}
        inputs["attention_mask"][1:, length // 2 + 1 :] = 0
        yield inputs


def minilm(file):
    return onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx"))


def test_minilm_from_onnx(driver):
    model = minilm("model")
    with pipeline.load(pipeline.compile(model, dims=DIMS)) as loaded:
        for inputs in batches(MINILM):
            result, (expected,) = poison(loaded)(**inputs), run_onnx_runtime(model, inputs)
            assert (
                result.shape == expected.shape and relative_error(result, expected) <= zoo.FLOAT_ACTIVATIONS
            )


def test_quantized_minilm_from_onnx(driver):
    """One code that rounds the other way spreads through every later layer.

    So the first layer is held to the usual bound, and the last must be nearer to ONNX Runtime's than that is
    to the float model's.
    """
    model, original = minilm("model_quantized"), minilm("model")
    model.graph.output.add(name="/encoder/layer.0/output/LayerNorm/Add_1_output_0")
    with pipeline.load(pipeline.compile(model, dims=DIMS)) as loaded:
        for inputs in batches(MINILM):
            results, expected = poison(loaded)(**inputs), run_onnx_runtime(model, inputs)
            assert [result.shape for result in results] == [result.shape for result in expected]
            last, first = map(relative_error, results, expected)
            assert first <= zoo.STATIC_INT8
            assert last <= relative_error(expected[0], *run_onnx_runtime(original, inputs))


@torch.no_grad()
def test_a_reranker_from_pytorch(driver):
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name).eval()
    calls = [{key: torch.tensor(array) for key, array in inputs.items()} for inputs in batches(name)]
    with pipeline.load(pipeline.compile(model, calls[0], shapes=dict.fromkeys(calls[0], TEXTS))) as loaded:
        for inputs in calls:
            torch.testing.assert_close(poison(loaded)(**inputs), model(**inputs).logits, rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_resnet_18_with_a_range_of_batch_height_and_width(driver):
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-18").eval()
    batch, *sides = ranges = [(1, 4), (32, 256), (32, 256)]
    artifact = pipeline.compile(model, torch.randn(1, 3, 32, 32), shapes={"pixel_values": [batch, 3, *sides]})
    torch.manual_seed(0)
    with pipeline.load(artifact) as loaded:
        for count, height, width in drawn_sizes(ranges, 20):
            x = torch.randn(count, 3, height, width)
            result, expected = poison(loaded)(x), model(x).logits
            assert (
                result.shape == expected.shape and relative_error(result, expected) <= zoo.FLOAT_ACTIVATIONS
            )
