"""The scripts of examples/, with small models in local folders, and with the real ones under `-m models`."""

import re
import wave

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer

import chat
import classify
import search
import speak
import transcribe
from language import tiny


@pytest.mark.models
def test_chat_answers_as_transformers_does_with_the_same_4_bits(tmp_path, driver, capsys):
    model = tiny.network(num_hidden_layers=1, max_position_embeddings=128)
    tokenizer = AutoTokenizer.from_pretrained(tiny.save_folder(model, tmp_path / "model"))
    flags = {
        "--model": tmp_path / "model",
        "--artifact": tmp_path / "tiny.vkm",
        "--context": 96,
        "--tokens": 4,
    }
    chat.main(["the cat", "sat", *(f"{flag}={value}" for flag, value in flags.items())])

    history = []
    for message in ("the cat", "sat"):
        history.append({"role": "user", "content": message})
        prompt = tokenizer.apply_chat_template(history, add_generation_prompt=True, return_dict=False)
        answer = tiny.greedy(tiny.round_weights(model, "Q4_0"), prompt, 4)
        history.append({"role": "assistant", "content": tokenizer.decode(answer, skip_special_tokens=True)})
    assert capsys.readouterr().out == "".join(message["content"] + "\n" for message in history[1::2])
    assert (tmp_path / "tiny.vkm").exists()


@pytest.mark.models
def test_search_finds_the_line_by_its_meaning(tmp_path, driver, capsys):
    # More than a batch of lines, one of which is longer than the model takes.
    lines = ["Cats sleep a lot. " * 200, *(f"The parcel arrives in {n} days." for n in range(search.BATCH))]
    lines.append("We return your money within a week.")
    (tmp_path / "notes.txt").write_text("\n".join(lines))
    search.main([str(tmp_path / "notes.txt"), "can I get a refund?", "--top=1"])
    assert capsys.readouterr().out.splitlines()[1].endswith(lines[-1])


@pytest.mark.models
@pytest.mark.parametrize("name", [None, "microsoft/resnet-18"])
def test_classification_names_pytorchs_class(name, tmp_path, driver, capsys):
    import transformers
    from PIL import Image

    if name is None:
        torch.manual_seed(0)
        name = str(tmp_path)
        config = transformers.ResNetConfig(
            embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic", num_labels=5
        )
        transformers.ResNetForImageClassification(config).save_pretrained(name)
        transformers.ConvNextImageProcessorPil(size={"shortest_edge": 32}).save_pretrained(name)
    path = tmp_path / "stripes.png"
    Image.fromarray(np.uint8(np.indices((90, 120)).sum(0) % 16 * 16)).save(path)
    classify.main([str(path), "--model", name, "--top=1"])

    network = transformers.AutoModelForImageClassification.from_pretrained(name).eval()
    pixels = classify.read_image(path, transformers.AutoImageProcessor.from_pretrained(name))
    expected = network(torch.from_numpy(pixels)).logits[0].detach().softmax(0)
    share, label = capsys.readouterr().out.splitlines()[1].split(maxsplit=1)
    assert label == network.config.id2label[int(expected.argmax())]
    assert float(share.rstrip("%")) / 100 == pytest.approx(float(expected.max()), abs=0.03)


@pytest.mark.parametrize(("width", "channels", "rate"), [(1, 1, 8000), (2, 2, 22050), (3, 1, 48000)])
def test_a_wav_file_is_read_at_the_rate_that_whisper_takes(width, channels, rate, tmp_path):
    def tone(rate):
        return np.sin(np.arange(rate // 2) / rate * 2 * np.pi * 440) / 2

    codes = np.round(tone(rate) * 2 ** (8 * width - 1)).astype("<i8").repeat(channels) + 128 * (width == 1)
    with wave.open(str(path := tmp_path / "tone.wav"), "wb") as file:
        file.setparams((channels, width, rate, 0, "NONE", ""))
        file.writeframes(codes.view(np.uint8).reshape(-1, 8)[:, :width].tobytes())
    np.testing.assert_allclose(transcribe.read_wav(path, 16000), tone(16000), atol=1e-2)


@pytest.mark.models
def test_whisper_writes_down_what_piper_says(tmp_path, driver, capsys):
    texts = ["The quick brown fox jumps over the lazy dog.", "Please close the window before you leave."]
    paths = [str(tmp_path / f"{number}.wav") for number in range(len(texts))]
    for text, path in zip(texts, paths, strict=True):
        speak.main([text, "-o", path, "--artifact", str(tmp_path / "voice.vkm")])
    capsys.readouterr()
    transcribe.main(paths)
    heard = capsys.readouterr().out.splitlines()
    assert [re.findall(r"\w+", line.lower()) for line in heard] == [
        re.findall(r"\w+", x.lower()) for x in texts
    ]
