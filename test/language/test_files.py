"""The forms that a model's files take, and what is wrong with some."""

import json
import random

import gguf
import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

import pipeline
from backend import stored
from language import conversion, llama_cpp, tiny
from language.test_families import FAMILIES, check_logits
from support.cases import relative_error
from support.command import command
from support.marks import repeats
from zoo.text import SMOLLM


def imported(source, **options):
    return pipeline.lower(source, "imported", **options)


def bytecode(source):
    return imported(source).operation.get_asm(binary=True)


def test_split_files_and_a_file_without_an_extension_are_the_same_model(network, gguf_file, tmp_path):
    conversion.save_gguf(network, tmp_path / "split.gguf", split_max_tensors=4)
    parts = sorted(tmp_path.iterdir())
    (tmp_path / "sha256-0a1b").write_bytes(gguf_file.read_bytes())
    assert len(parts) == 3
    assert (
        bytecode(parts[0]) == bytecode(parts[2]) == bytecode(tmp_path / "sha256-0a1b") == bytecode(gguf_file)
    )
    parts[1].unlink()
    command("compile", parts[0]).refused(parts[1].name, "split into 3 parts")
    command("compile", parts[0].rename(tmp_path / "renamed.gguf")).refused("one of 3 parts")


@pytest.mark.models
@pytest.mark.parametrize(("scheme", "kind"), [("int4", "Q4_0"), ("int8", "Q8_0")])
def test_shards_in_bf16_are_quantized_as_llama_cpp_would(scheme, kind, driver, tmp_path):
    model = tiny.network(num_hidden_layers=1).bfloat16()
    tiny.save_folder(model, tmp_path, max_shard_size="60KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    expected = tiny.network(num_hidden_layers=1)
    expected.load_state_dict(model.state_dict())
    check_logits(tmp_path, tiny.round_weights(expected, kind), quantize=scheme, precision="f32")


@pytest.mark.models
@pytest.mark.parametrize("method", repeats(["gptq", "gptq_v2", "awq"], quick=["gptq"]))
def test_gptq_and_awq_folders(method, driver, tmp_path):
    model = tiny.network("qwen2", num_hidden_layers=1)
    tensors = load_file(tiny.save_folder(model, tmp_path) / "model.safetensors")
    for seed, name in enumerate(key for key in list(tensors) if key.endswith("proj.weight")):
        rows, columns = tensors.pop(name).shape
        groups = np.arange(columns, dtype=np.int32) // 32
        groups = groups if method == "awq" else np.random.default_rng(seed).permutation(groups)
        codes, zeros, scales, values = stored.grouped(rows, columns, 4, groups, seed)
        if method == "awq":
            order = np.arange(rows).reshape(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].ravel()
            parts = {
                "qweight": stored.in_words(codes[:, order], 4),
                "qzeros": stored.in_words(zeros[:, order], 4),
            }
        else:
            zeros = (zeros - (method == "gptq")) % 16
            parts = {
                "qweight": stored.in_words(codes.T, 4).T,
                "qzeros": stored.in_words(zeros, 4),
                "g_idx": groups,
            }
        parts["scales"] = scales / np.float16(4)
        tensors |= {name.replace("weight", part): np.ascontiguousarray(x) for part, x in parts.items()}
        model.get_parameter(name).data = torch.tensor(values / 4, dtype=torch.float32)
    save_file(tensors, tmp_path / "model.safetensors")
    own = {"version": "gemm"} if method == "awq" else {"checkpoint_format": method}
    packing = {"quant_method": method.removesuffix("_v2"), "bits": 4, "group_size": 32, **own}
    tiny.edit_json(tmp_path / "config.json", quantization_config=packing)
    check_logits(tmp_path, model, precision="f32")
    command("compile", tmp_path, "--quantize", "int8").refused("quantized already")


@pytest.mark.models
@pytest.mark.parametrize(
    "kind",
    [
        "F16",
        "BF16",
        "Q4_0",
        "Q4_1",
        "Q5_0",
        "Q5_1",
        "Q8_0",
        "Q2_K",
        "Q3_K_M",
        "Q4_K_M",
        "Q5_K_M",
        "Q6_K",
        "IQ4_NL",
        "IQ4_XS",
        "MXFP4_MOE",
    ],
)
def test_each_type_of_llama_quantize_gives_the_logits_of_its_weights_in_f32(kind, driver, tmp_path):
    family = FAMILIES["mixtral" if kind in ("MXFP4_MOE", "Q4_K_M") else "llama"]
    model = tiny.network(**family, hidden_size=256, intermediate_size=256)
    path = llama_cpp.quantize(conversion.save_gguf(model, tmp_path / "model.gguf"), kind)
    tokens, expected = llama_cpp.logits(llama_cpp.quantize(path, "F32"), "the cat sat on the mat in 1999")
    with pipeline.LanguageModel(path, precision="f32", cache=False) as loaded:
        assert relative_error(loaded.logits(tokens), expected) < 1e-4


@pytest.mark.models
def test_smollm_in_q4_k_m_has_llama_cpps_tokens_and_logits_in_a_file_of_its_size(driver, tmp_path):
    path, text = llama_cpp.smollm(tmp_path, "Q4_K_M"), "".join(tiny.TEXTS)
    pipeline.compile(path).save(tmp_path / "model.vkm")
    assert (tmp_path / "model.vkm").stat().st_size <= 1.1 * path.stat().st_size
    tokens, expected = llama_cpp.logits(llama_cpp.quantize(path, "F32"), text)
    with pipeline.LanguageModel(tmp_path / "model.vkm") as model:
        assert model.encode(text) == tokens
        assert relative_error(model.logits(tokens), expected) < 1e-2


@pytest.mark.models
def test_smollm_chats_by_its_name(driver):
    assert (
        "Paris"
        in command("chat", SMOLLM, "What is the capital of France?", "--temp", 0, "-n", 20).succeeded()
    )


@pytest.mark.models
def test_a_truncated_or_damaged_file_is_refused_and_never_a_crash(gguf_file, tmp_path):
    data, path, chance = gguf_file.read_bytes(), tmp_path / "bad.gguf", random.Random(0)
    for size in (10, 100, 5000, len(data) // 2, len(data) - 1):
        path.write_bytes(data[:size])
        command("compile", path).refused("truncated")
    for contents in (b"", b"version https://git-lfs.github.com/spec/v1\n"):
        path.write_bytes(contents)
        command("compile", path).refused("not a GGUF file")
    tensors, refused = data.index(b"token_embd.weight"), 0
    for at in [*chance.sample(range(4, 600), 25), *chance.sample(range(tensors, tensors + 550), 25)]:
        path.write_bytes(data[:at] + bytes([data[at] ^ 0xC1]) + data[at + 1 :])
        try:
            imported(path)
        except pipeline.PipelineError:
            refused += 1
    assert refused > 40


@pytest.mark.parametrize(
    ("settings", "tensors", "phrase"),
    [
        (
            {"llama.attention.max_alibi_bias": 8.0},
            {},
            "llama.attention.max_alibi_bias = 8.0 is not supported",
        ),
        ({"llama.rope.scaling.type": "spiral"}, {}, "rope.scaling.type = 'spiral'"),
        ({"llama.attention.head_count_kv": [2, 1]}, {}, "head_count_kv = [2, 1] is not a whole number"),
        ({"llama.attention.head_count_kv": 3}, {}, "4 heads cannot share 3"),
        ({"llama.block_count": 2}, {}, "lacks the tensor blk.1.attn_norm.weight"),
        ({"llama.embedding_length": 32}, {}, "token_embd.weight has the shape 416x64"),
        ({"tokenizer.ggml.pre": "viking"}, {}, "tokenizer.ggml.pre = 'viking'"),
        ({"tokenizer.ggml.model": "t5"}, {}, "tokenizer.ggml.model = 't5'"),
        ({}, {"blk.0.attn_sinks.weight": np.ones(4, np.float32)}, "no use for: blk.0.attn_sinks.weight"),
        (
            {},
            {"token_embd.weight": (np.zeros((4, 66), np.uint8), gguf.GGMLQuantizationType.IQ2_XXS)},
            "IQ2_XXS",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_gguf_has_and_we_lack_is_refused_by_name(settings, tensors, phrase, network, tmp_path):
    architecture, own, weights = conversion.as_gguf(network)
    path = conversion.write_gguf(tmp_path / "model.gguf", architecture, own | settings, weights | tensors)
    command("compile", path, "--emit", "imported").refused(phrase)


def test_an_unknown_architecture_is_refused_with_the_known_ones(tmp_path):
    command("compile", conversion.write_gguf(tmp_path / "m.gguf", "mamba", {}, {})).refused(
        "'mamba'", "qwen3moe"
    )


def test_what_is_wrong_with_a_folder_is_refused_by_name(network, tmp_path):
    def refused(*phrases):
        command("compile", tmp_path, "--emit", "imported").refused(*phrases)

    config = json.loads((tiny.save_folder(network, tmp_path) / "config.json").read_text())
    for change, phrase in [
        ({"model_type": "gpt2"}, "'gpt2' is not supported"),
        ({"hidden_act": "relu"}, "hidden_act = 'relu'"),
        ({"rope_parameters": {"rope_type": "proportional"}}, "rope_parameters.rope_type = 'proportional'"),
        ({"layer_types": ["chunked_attention"]}, "layer_types"),
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, "quant_method = 'bitsandbytes'"),
        ({"quantization_config": {"quant_method": "awq", "version": "gemv"}}, "version = 'gemv'"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ({"is_causal": False}, "is_causal = False"),
        ({"transformers_weights": "other.safetensors"}, "transformers_weights"),
        ({"num_hidden_layers": 10**12}, "num_hidden_layers"),
        ({"tie_word_embeddings": False}, "lacks the tensor lm_head.weight"),
        ({"num_key_value_heads": 4}, "layers.0.self_attn.k_proj.weight has the shape 32x64"),
        ({"hidden_size": None}, "lacks the setting hidden_size"),
    ]:
        (tmp_path / "config.json").write_text(json.dumps(config | change))
        refused(phrase)
    (tmp_path / "config.json").write_text(json.dumps(config))
    for name, phrase in (("tokenizer.json", "not a valid tokenizer"), ("model.safetensors", "truncated")):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-9])
        refused(name, phrase)
        (tmp_path / name).unlink()
        refused(f"has no {name}")
    (tmp_path / "config.json").write_text("{")
    refused("config.json is not valid JSON")


@pytest.mark.models
@pytest.mark.parametrize("form", ["folder", "gguf"])
def test_a_model_without_a_tokenizer_gives_logits_and_no_text(form, network, driver, tmp_path):
    network.save_pretrained(tmp_path)
    if form == "gguf":
        tmp_path = conversion.save_gguf(network, tmp_path / "model.gguf", {"tokenizer.ggml.model": "none"})
    artifact = pipeline.compile(tmp_path, precision="f32")
    check_logits(artifact, network, context=None)
    with pytest.raises(pipeline.ModelError, match="without a tokenizer"):
        pipeline.LanguageModel(artifact).generate("Hello")
