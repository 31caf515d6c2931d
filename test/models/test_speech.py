"""Piper and Kokoro as they are published, against ONNX Runtime."""

import json
import wave

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download

import pipeline
import speak
from benchmarks.speech import PHONEMES, VOICE
from benchmarks.trial import relative_error
from onnx_import.graphs import run_onnx_runtime
from pipeline._tools.verify.onnx_session import declared
from support.tools import require_program

pytestmark = [pytest.mark.models, pytest.mark.usefixtures("driver")]

KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
PITCH = "/decoder/decoder/Unsqueeze_output_0"
# Of the harmonics that Kokoro makes from the pitch: 11 magnitudes, and then 11 phases.
SPECTRUM = "/decoder/decoder/generator/Concat_3_output_0"
FEEDS = {
    "input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 4, 0]]),
    "style": np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32),
    "speed": np.float32([1]),
}


@pytest.fixture(scope="module")
def config():
    return json.loads(speak.download(VOICE, ".onnx.json").read_bytes())


def test_piper(config, tmp_path):
    path = speak.download(VOICE, ".onnx")
    speak.compile_voice(path).save(artifact := tmp_path / "piper.vkm")
    with pipeline.load(artifact) as model:
        for phonemes in ("", PHONEMES[:9], PHONEMES):
            feeds = speak.inputs_for(phonemes, config) | {"scales": np.float32([0, 1, 0])}
            samples, (expected,) = model(**feeds), run_onnx_runtime(onnx.load(path), feeds)
            assert samples.shape == expected.shape and relative_error(samples, expected) < 1e-3
        with pytest.raises(pipeline.InputError, match="Range is past its bound of 2048"):
            model(**feeds | {"scales": np.float32([0, 20, 0])})
        np.testing.assert_array_equal(model(**feeds), samples)

    require_program("espeak-ng")
    readings = []
    for seed in (1, 2, 1):
        speak.main(["Hello there. Hi!", f"-o{tmp_path}/out.wav", f"--artifact={artifact}", f"--seed={seed}"])
        with wave.open(f"{tmp_path}/out.wav") as file:
            assert 1 < file.getnframes() / file.getframerate() < 3
            readings.append(file.readframes(-1))
    assert readings[0] == readings[2] != readings[1]
    assert np.frombuffer(readings[0], np.int16).std() > 1000


def test_phonemes_keep_the_punctuation(config):
    require_program("espeak-ng")
    assert speak.phonemes_of("The quick brown fox jumps over the lazy dog.", "en") == PHONEMES
    assert [mark for mark in speak.phonemes_of("-x, 3.5!\nSo", "en") if mark in ",.!"] == [",", "!"]


def on_our_operands(model, ours):
    """What ONNX Runtime computes for each of these values, where each goes on as ours."""
    edited = onnx.ModelProto.FromString(model.SerializeToString())
    for node in edited.graph.node:
        node.output[:] = [f"own {name}" if name in ours else name for name in node.output]
    for output in edited.graph.output:
        output.name = f"own {output.name}"
    edited.graph.input.extend(declared(ours))
    return dict(zip(ours, run_onnx_runtime(edited, FEEDS | ours), strict=True))


@pytest.mark.parametrize("file", ["model", "model_quantized"])
def test_kokoro_agrees_between_the_places_where_it_is_chaotic(file):
    """It takes the phases of bins that hold only rounding errors. A quantize rounds near-ties either way."""
    model = onnx.load(hf_hub_download(KOKORO, f"onnx/{file}.onnx"))
    nodes = model.graph.node
    quantized = {node.input[0] for node in nodes if node.op_type == "DynamicQuantizeLinear"}
    recurrent = {node.output[0] for node in nodes if node.op_type == "DynamicQuantizeLSTM"}
    places = {PITCH, SPECTRUM, *quantized, *recurrent}
    model.graph.output.extend(
        onnx.ValueInfoProto(name=x) for node in nodes for x in node.output if x in places
    )
    with pipeline.load(pipeline.compile(model, dims={"sequence_length": (3, 32)}, bounds=80)) as loaded:
        ours = dict(zip((output.name for output in model.graph.output), loaded(**FEEDS), strict=True))

    theirs = on_our_operands(model, ours)
    # The harmonics are sines of angles of up to 10,000, which an f32 holds only to 1e-3.
    assert relative_error(ours[SPECTRUM][:, :11], theirs.pop(SPECTRUM)[:, :11]) < 5e-3
    errors = {name: relative_error(ours[name], theirs[name]) for name in theirs}
    # Such an LSTM quantizes again at each step.
    assert not [name for name in errors if not errors[name] < (2e-2 if name in recurrent else 1e-4)]


def test_onnx_runtime_does_not_agree_with_itself_on_kokoros_samples():
    model = onnx.load(hf_hub_download(KOKORO, "onnx/model.onnx"))
    styles = (FEEDS["style"], np.nextafter(FEEDS["style"], np.float32(1)))
    assert relative_error(*(run_onnx_runtime(model, FEEDS | {"style": x})[0] for x in styles)) > 1e-2
