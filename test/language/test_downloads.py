"""Models by name, from a Hub on this machine that notes what is fetched."""

import json

import gguf
import huggingface_hub
import numpy as np
import pytest

import pipeline
from language import conversion, tiny
from pipeline._frontends.llm.downloads import locate
from support.command import command


def check_starts_from_the_cache(name, hub, monkeypatch):
    hub.requests.clear()
    path = locate(name)
    assert len(hub.requests) == 1
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert locate(name) == path and len(hub.requests) == 1


def test_a_folder_is_fetched_without_its_other_files(hub, network, tmp_path, monkeypatch):
    (tiny.save_folder(network, hub.folder) / "special_tokens_map.json").write_text("{}")
    needed = {file.name for file in hub.folder.iterdir()}
    (hub.folder / "pytorch_model.bin").write_text("weights")
    # This must not hide the name.
    (tmp_path / "maker").mkdir()
    assert {file.name for file in locate("maker/model").iterdir()} == set(hub.fetched) == needed
    check_starts_from_the_cache("maker/model", hub, monkeypatch)


def test_a_local_folder_comes_first(hub, tmp_path):
    (tmp_path / "maker/model").mkdir(parents=True)
    assert locate("maker/model").samefile(tmp_path / "maker/model") and not hub.requests


@pytest.mark.parametrize("path", ["./maker/model", "maker/model/"])
def test_a_mistyped_path_is_not_looked_up(path, hub):
    for arguments in (["compile", path], ["generate", path, "hello"]):
        command(*arguments).refused("maker/model: no such file")
    for start in (pipeline.compile, pipeline.LanguageModel):
        with pytest.raises(pipeline.ModelError, match="maker/model: no such file"):
            start(path)
    assert not hub.requests


@pytest.mark.parametrize(
    ("file", "change", "phrase"),
    [
        ("config.json", {"model_type": "mamba"}, "'mamba' is not supported"),
        ("config.json", {"hidden_act": "relu"}, "hidden_act"),
        ("config.json", {"quantization_config": {"quant_method": "fp8"}}, "fp8"),
        ("adapter_config.json", {}, "adapter"),
    ],
)
def test_an_unsupported_folder_is_refused_before_its_weights_are_fetched(file, change, phrase, hub, network):
    config = json.loads((tiny.save_folder(network, hub.folder) / "config.json").read_text())
    (hub.folder / file).write_text(json.dumps(config | change))
    command("compile", "maker/model").refused(phrase)
    assert set(hub.fetched) == {"config.json", file}


@pytest.mark.parametrize(
    ("architecture", "settings", "kind", "phrase"),
    [
        ("mamba", {}, "Q2_K", "'mamba' is not supported"),
        ("llama", conversion.byte_pair_settings(pre="viking"), "Q2_K", "viking"),
        ("llama", {}, "IQ2_XXS", "IQ2_XXS"),
    ],
    ids=["family", "vocabulary", "weights"],
)
def test_an_unsupported_gguf_file_is_refused_by_its_header(architecture, settings, kind, phrase, hub):
    kind = gguf.GGMLQuantizationType[kind]
    tensors = {"token_embd.weight": (np.zeros((4, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8), kind)}
    conversion.write_gguf(hub.folder / "m-Q2.gguf", architecture, settings, tensors)
    command("compile", "maker/model:Q2").refused(phrase)
    assert not hub.fetched


def test_a_type_fetches_one_model_and_never_guesses_which(hub, gguf_file, monkeypatch):
    split = [f"m-Q8_0-0000{number}-of-00002" for number in (1, 2)]
    names = ["m-Q4_K_M", "m-UD-Q4_K_M", "m-q4_k", "mmproj-F16", "m.f16", "m-BF16", "big-Q5_0", "small-Q5_0"]
    for name in (*names, *split):
        (hub.folder / f"{name}.gguf").write_bytes(gguf_file.read_bytes())
    for tag, expected in {
        "Q4_K": ["m-q4_k"],
        "F16": ["m.f16"],
        "q4_k_m": ["m-Q4_K_M"],
        "UD-Q4_K_M": ["m-UD-Q4_K_M"],
        "small-Q5_0": ["small-Q5_0"],
        "Q8_0": split,
    }.items():
        hub.fetched.clear()
        assert locate(f"maker/model:{tag}").stem == expected[0]
        assert sorted(hub.fetched) == [f"{name}.gguf" for name in expected]
    command("compile", "maker/model:Q5_0").refused("several files", "big-Q5_0, small-Q5_0")
    command("compile", "maker/model:Q6_K").refused("no GGUF file of the type Q6_K")
    command("compile", "maker/model").refused("maker/model:Q4_K_M")
    command("compile", "maker/other").refused("no file here", "404")
    command("compile", "maker/model.gguf").refused("no such file")
    check_starts_from_the_cache("maker/model:Q8_0", hub, monkeypatch)
