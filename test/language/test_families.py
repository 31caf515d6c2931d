"""Each family's logits against transformers', from a folder and from GGUF, past the sliding window."""

import json

import numpy as np
import pytest
import torch
import transformers

import pipeline
import pipeline_kernels
from backend.stored import rounded
from backend.targets import as_gpu
from language import conversion, llama_cpp, tiny
from pipeline._driver.compilation import Compilation
from pipeline._driver.options import Options
from pipeline_ir.traversal import functions_by_name, top_level_ops
from support.cases import relative_error
from support.marks import repeats

_LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_TRAINED = {"original_max_position_embeddings": 16}
_FACTORS = {"long_factor": [1, 2.0, 3.0, 4.5, 6.0, 8.0], "short_factor": [1, 1.1, 1.2, 1.3, 1.4, 1.5]}
_GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 7}
_EXPERTS = {"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 32, "head_dim": 16}


def rope(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 100.0, **settings}}


def phi3(trained):
    stretched = rope("longrope", partial_rotary_factor=0.75, **_FACTORS)
    return {"model_type": "phi3", "original_max_position_embeddings": trained, **stretched}


FAMILIES = {
    "llama": {"tie_word_embeddings": True},
    "llama with biases": {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 4},
    "llama 3": rope("llama3", **_LLAMA3, **_TRAINED),
    "mistral": {"model_type": "mistral", "sliding_window": 7, "head_dim": 24},
    "mixtral": {"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2},
    "qwen2": {"model_type": "qwen2"},
    "qwen2 with yarn": {"model_type": "qwen2", **rope("yarn", factor=4.0, **_TRAINED)},
    "qwen3": {"model_type": "qwen3", "head_dim": 32},
    "qwen3 moe": {"model_type": "qwen3_moe", "norm_topk_prob": True, **_EXPERTS},
    "gemma2": {
        "model_type": "gemma2",
        "attn_logit_softcapping": 2.0,
        "final_logit_softcapping": 3.0,
        **_GEMMA,
    },
    "gemma3": {
        "model_type": "gemma3_text",
        "num_hidden_layers": 6,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        **_GEMMA,
    },
    "phi3": {"model_type": "phi3", "sliding_window": 7},
    "phi3 short": phi3(trained=48),
    "phi3 long": phi3(trained=8),
}
# GGUF has no way to say these.
FOLDERS_ONLY = {
    "qwen2 with a window": {
        "model_type": "qwen2",
        "use_sliding_window": True,
        "sliding_window": 7,
        "max_window_layers": 1,
    },
    "qwen3 moe with a dense layer": {"model_type": "qwen3_moe", "mlp_only_layers": [0], **_EXPERTS},
    "gemma3 with its own scale": {
        "model_type": "gemma3_text",
        "sliding_window_pattern": 2,
        **_GEMMA,
        "query_pre_attn_scalar": 9,
    },
}
# With the cache in f16, and on a GPU a prompt's activations too.
F16_BOUND = 1e-2
# Rounding a block to int8 moves it by about 0.6%, and a layer does so four times.
INT8_BOUND = 3e-2
TOKENS = np.random.default_rng(0).integers(tiny.VOCABULARY, size=30).tolist()


def check_logits(source, model, bound=1e-4, context=40, **options):
    """A prompt, two more parts of it, and then token by token."""
    expected = tiny.logits_of(model, TOKENS)
    with pipeline.LanguageModel(source, context=context, cache=False, **options) as loaded:
        for count in (9, 11, 28, 29, 30):
            assert relative_error(loaded.logits(TOKENS[:count]), expected[count - 1]) < bound, count


@pytest.mark.models
@pytest.mark.parametrize("name", repeats([*FAMILIES, *FOLDERS_ONLY], quick=["gemma3 with its own scale"]))
def test_a_folder_gives_the_logits_of_transformers(name, driver, tmp_path):
    model = tiny.network(**(FAMILIES | FOLDERS_ONLY)[name])
    check_logits(tiny.save_folder(model, tmp_path), model, precision="f32")


@pytest.mark.parametrize("name", repeats(FAMILIES, quick=["mixtral"]))
def test_a_gguf_file_gives_them(name, driver, tmp_path):
    model = tiny.network(**FAMILIES[name])
    check_logits(conversion.save_gguf(model, tmp_path / "model.gguf"), model, precision="f32")


@pytest.mark.models
@pytest.mark.parametrize("name", FAMILIES)
def test_a_gguf_file_gives_them_with_an_f16_cache(name, driver, tmp_path):
    model = tiny.network(**FAMILIES[name])
    check_logits(conversion.save_gguf(model, tmp_path / "model.gguf"), model, F16_BOUND)


@pytest.mark.models
@pytest.mark.parametrize("name", [name for name in FAMILIES if name not in ("mistral", "phi3", "phi3 short")])
def test_llama_cpp_reads_the_same_model_from_the_gguf_file(name, driver, tmp_path):
    """It has no window for Mistral and Phi-3, and its least context is past that of the short factors."""
    path = conversion.save_gguf(tiny.network(**FAMILIES[name]), tmp_path / "model.gguf")
    tokens, expected = llama_cpp.logits(
        path, "the cat and 12 other cats sat on the mat in 1999, or was it 2000?"
    )
    # ggml looks GELU up in a table of f16, which moves its own logits up to 4e-4 from transformers'.
    bound = 1e-3 if name.startswith("gemma") else 1e-4
    with pipeline.LanguageModel(path, precision="f32", cache=False) as loaded:
        assert relative_error(loaded.logits(tokens), expected) < bound


@pytest.mark.models
@pytest.mark.parametrize("name", ["llama 3", "gemma3", "phi3 long"])
def test_a_config_of_transformers_4_means_the_same(name, driver, tmp_path):
    model = tiny.network(**FAMILIES[name])
    config = json.loads((tiny.save_folder(model, tmp_path) / "config.json").read_text())
    rope = config.pop("rope_parameters")
    if config.pop("layer_types", None):
        config["rope_local_base_freq"], rope = rope["sliding_attention"]["rope_theta"], rope["full_attention"]
    config |= {key: rope.pop(key) for key in ("rope_theta", "partial_rotary_factor") if key in rope}
    config["rope_scaling"] = {"type": rope.pop("rope_type"), **rope}
    (tmp_path / "config.json").write_text(json.dumps(config))
    check_logits(tmp_path, model, precision="f32")


@pytest.mark.models
def test_gemma_3_with_images_serves_for_text(driver, tmp_path):
    text = tiny.network(**FAMILIES["gemma3"]).config
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.Gemma3Config(text_config=text.to_dict(), vision_config=vision)
    model = transformers.Gemma3ForConditionalGeneration(config).eval()
    check_logits(tiny.save_folder(model, tmp_path), model, precision="f32")


@pytest.mark.models
@pytest.mark.parametrize("profile", ["nvidia", "mali"])
@pytest.mark.parametrize("name", ["llama", "gemma2", "qwen3 moe"])
def test_kernels_for_a_gpu_give_them_too(name, profile, device, tmp_path):
    model = tiny.network(**FAMILIES[name])
    compilation = Compilation(conversion.save_gguf(model, tmp_path / "model.gguf"), Options(context=40))
    compilation.kernel_options = pipeline_kernels.KernelOptions(as_gpu(device, profile), "f16")
    check_logits(compilation.artifact(), model, F16_BOUND, context=None, device=device)


@pytest.mark.parametrize("profile", ["adreno", "amd", "mali"])
@pytest.mark.parametrize("name", ["llama", "gemma2"])
@pytest.mark.models
def test_a_quantized_prompt_runs_in_int8_on_a_gpu(name, profile, device, tmp_path):
    model = tiny.round_weights(tiny.network(**FAMILIES[name], num_hidden_layers=1), "Q8_0")
    path, target = tiny.save_folder(model, tmp_path), as_gpu(device, profile)
    compilation = Compilation(path, Options(context=40, quantize="int8"))
    compilation.kernel_options = pipeline_kernels.KernelOptions(target, "f16")
    artifact = compilation.artifact()
    assert {"linear_w8", "linear_w8a8"} <= {kernel.kind for kernel in artifact.manifest.kernels}
    check_logits(artifact, model, INT8_BOUND, context=None, device=device)


class RoundingInputs(torch.overrides.TorchFunctionMode):
    """Rounds the input of every linear but a router, whose weights are never quantized."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function is torch.nn.functional.linear and len(arguments[1]) != _EXPERTS["num_experts"]:
            arguments = torch.tensor(rounded(arguments[0].numpy())).float(), *arguments[1:]
        return function(*arguments, **options or {})


@pytest.mark.models
@pytest.mark.parametrize("profile", ["adreno", "mali"])
def test_experts_in_int8_give_what_transformers_does_with_the_same_rounding(profile, device, tmp_path):
    model = tiny.round_weights(tiny.network(**FAMILIES["qwen3 moe"], num_hidden_layers=1), "Q8_0")
    options = Options(context=40, quantize="int8", precision="f32")
    compilation = Compilation(tiny.save_folder(model, tmp_path), options)
    compilation.kernel_options = pipeline_kernels.KernelOptions(as_gpu(device, profile), "int8")
    artifact = compilation.artifact()
    model.set_experts_implementation("eager")
    with RoundingInputs():
        check_logits(artifact, model, context=None, device=device)


@pytest.mark.models
@pytest.mark.parametrize("precision", ["f16", "f32"])
def test_a_named_precision_keeps_a_prompt_out_of_int8(precision, tmp_path):
    path = tiny.save_folder(tiny.network(num_hidden_layers=1), tmp_path)
    artifact = pipeline.compile(path, target="adreno", quantize="int4", precision=precision)
    assert not any(kernel.kind.endswith("a8") for kernel in artifact.manifest.kernels)


@pytest.mark.models
def test_large_matrices_are_cut_up_and_large_experts_take_fewer_tokens_a_call(driver, tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline._frontends.llm.weights.layers._PIECE_BYTES", 40_000)
    monkeypatch.setattr("pipeline._frontends.llm.module._LARGEST_ROUTED", 5 * 2 * 96)
    model = tiny.network(**FAMILIES["mixtral"], tie_word_embeddings=True)
    artifact = pipeline.compile(
        conversion.save_gguf(model, tmp_path / "model.gguf"), context=40, precision="f32"
    )
    assert json.loads(artifact.attachments["language.json"])["batch"] == 5
    check_logits(artifact, model, context=None)


@pytest.mark.models
@pytest.mark.parametrize("target", ["nvidia", "amd", "mali"])
def test_a_llama_layer_is_six_dispatches_for_one_token_on_a_gpu(target, tmp_path):
    def dispatches(layers):
        sizes = {"hidden_size": 256, "intermediate_size": 512, "max_position_embeddings": 4096}
        path = conversion.save_gguf(tiny.network(num_hidden_layers=layers, **sizes), tmp_path / "model.gguf")
        module = pipeline.lower(path, "dispatches", target=target, quantize="int4")
        return sum(op.name == "func.call" for op in top_level_ops(functions_by_name(module)["main_of_one"]))

    assert dispatches(2) - dispatches(1) <= 6
