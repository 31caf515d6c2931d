"""Which settings and tensors count is a matter of the family, as it is in transformers and llama.cpp."""

import json

import numpy as np
import pytest
import transformers
from huggingface_hub.errors import StrictDataclassError
from safetensors.numpy import load_file, save_file

import pipeline
import pipeline_kernels
from backend.targets import as_gpu
from language import conversion, llama_cpp, tiny
from language.test_families import FAMILIES, TOKENS
from pipeline._driver.compilation import Compilation
from pipeline._driver.options import Options
from pipeline._frontends.llm import families
from pipeline._frontends.llm.gguf_checkpoint import GgufCheckpoint
from pipeline._frontends.llm.hub_config import HubConfig
from support.cases import relative_error
from support.command import command
from support.marks import repeats

_FACTORS = {"long_factor": [2.0] * 8, "short_factor": [3.0] * 8}
_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
_WINDOW = {"sliding_window": 5}
# The second part of each would change the logits of some family, beside the first.
CHANGES = [
    ({}, {"partial_rotary_factor": 0.5}),
    ({"rope_parameters": {}}, {"rope_parameters": {"partial_rotary_factor": 0.5}}),
    ({"rope_scaling": {"rope_type": "linear", "factor": 2.0}}, {"partial_rotary_factor": 0.5}),
    ({}, {"rope_theta": 50.0}),
    ({}, {"rope_local_base_freq": 50.0}),
    ({}, {"rope_parameters": {"rope_type": "default", "rope_theta": 50.0}}),
    ({"rope_parameters": {"rope_type": "linear", "factor": 2.0}}, {"rope_scaling": {}}),
    ({"rope_scaling": _YARN}, {"rope_scaling": _YARN | _FACTORS}),
    ({"rope_scaling": _YARN}, {"original_max_position_embeddings": 60}),
    ({}, _WINDOW),
    (_WINDOW, {"use_sliding_window": True}),
    (_WINDOW | {"use_sliding_window": True}, {"max_window_layers": 1}),
    (_WINDOW | {"use_sliding_window": True}, {"layer_types": ["full_attention", "sliding_attention"]}),
    (_WINDOW, {"sliding_window_pattern": 1}),
    ({}, {"query_pre_attn_scalar": 3}),
    ({}, {"attn_logit_softcapping": 0.5}),
    ({}, {"final_logit_softcapping": 0.5}),
    ({}, {"norm_topk_prob": True}),
    ({}, {"norm_topk_prob": False}),
    ({}, {"num_experts_per_tok": 1}),
    ({}, {"rms_norm_eps": 0.5}),
    ({}, {"hidden_act": "relu"}),
    ({}, {"hidden_activation": "relu"}),
    ({}, {"is_causal": False}),
    ({}, {"use_bidirectional_attention": True}),
    ({}, {"logits_scaling": 2.0, "residual_multiplier": 0.5, "clip_qkv": 0.1}),
]
_SMALL_EXPERTS = {"num_experts": 10, "moe_intermediate_size": 8}
_SIZES = {"mixtral": {"num_local_experts": 3}, "qwen3_moe": _SMALL_EXPERTS}


@pytest.mark.parametrize(
    "model_type", repeats([family.model_type for family in families.FAMILIES], quick=["llama"])
)
def test_a_setting_counts_only_where_transformers_obeys_it(model_type, tmp_path):
    sizes = {"head_dim": 16} | _SIZES.get(model_type, {})
    weights = tiny.network(model_type, **sizes).state_dict()

    def both(settings):
        """Our design or a refusal, and their logits if they can run it."""
        config = {"model_type": model_type} | tiny.SIZES | sizes | settings
        (tmp_path / "config.json").write_text(json.dumps(config))
        try:
            design = HubConfig(tmp_path).hyperparameters(40)
        except pipeline.PipelineError:
            return None, None
        try:
            config = transformers.AutoConfig.from_pretrained(tmp_path)
            model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
        except (StrictDataclassError, KeyError):
            return None, None
        model.load_state_dict(weights)
        return design, tiny.logits_of(model, TOKENS)

    compared = 0
    for base, change in CHANGES:
        (design, logits), (changed_design, changed_logits) = both(base), both(base | change)
        if design and changed_design:
            assert (design == changed_design) == np.array_equal(logits, changed_logits), (base, change)
            compared += 1
    assert compared >= 18


def refused(folder, *phrases):
    command("compile", folder, "--emit", "imported").refused(*phrases)


def bytecode(source):
    return pipeline.lower(source, "imported").operation.get_asm(binary=True)


def test_an_adapter_is_refused_beside_a_model_and_alone(network, tmp_path):
    (tiny.save_folder(network, tmp_path) / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    refused(tmp_path, "adapter", "merge_and_unload")
    (tmp_path / "config.json").unlink()
    refused(tmp_path, "adapter", "merge_and_unload")


def test_a_tied_table_may_have_either_name(network, tmp_path):
    path = tiny.save_folder(network, tmp_path) / "model.safetensors"
    expected, tensors = bytecode(tmp_path), {name: x.copy() for name, x in load_file(path).items()}
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"]
    save_file(tensors, path)
    assert bytecode(tmp_path) == expected
    del tensors["model.embed_tokens.weight"]
    save_file(tensors, path)
    assert bytecode(tmp_path) == expected
    tiny.edit_json(tmp_path / "config.json", tie_word_embeddings=False)
    refused(tmp_path, "lacks the tensor embed_tokens.weight")


def test_a_bias_that_the_settings_rule_out_must_be_zero(network, tmp_path):
    path = tiny.save_folder(network, tmp_path) / "model.safetensors"
    expected, tensors = bytecode(tmp_path), {name: x.copy() for name, x in load_file(path).items()}
    save_file(tensors | {"model.layers.0.self_attn.o_proj.bias": np.zeros(64, np.float32)}, path)
    assert bytecode(tmp_path) == expected
    save_file(tensors | {"model.layers.0.self_attn.o_proj.bias": np.ones(64, np.float32)}, path)
    refused(tmp_path, "no use for: layers.0.self_attn.o_proj.bias")


@pytest.mark.models
@pytest.mark.parametrize("profile", repeats([None, "nvidia"], quick=[None]))
def test_longrope_switches_when_the_text_gets_there_and_back(profile, device, tmp_path):
    model = tiny.network(**FAMILIES["phi3 long"], num_hidden_layers=1)
    options = Options(target=device.info, context=40, precision="f32")
    compilation = Compilation(tiny.save_folder(model, tmp_path), options)
    if profile:
        compilation.kernel_options = pipeline_kernels.KernelOptions(as_gpu(device, profile), "f32")
    with pipeline.LanguageModel(compilation.artifact(), device) as ours:
        for count in (5, 7, 8, 9, 10, 12, 7, 30):
            expected = tiny.logits_of(model, TOKENS[:count])[-1]
            assert relative_error(ours.logits(TOKENS[:count]), expected) < 1e-4, count


YARN_FACTORS = {"qwen2.rope.scaling.yarn_attn_factor": 0.8, "qwen2.rope.scaling.yarn_ext_factor": 1.0}


def test_gguf_settings_that_llama_cpp_ignores_change_nothing_or_are_refused(tmp_path):
    model = tiny.network(**FAMILIES["qwen2 with yarn"])

    def design(settings):
        return GgufCheckpoint(
            conversion.save_gguf(model, tmp_path / "model.gguf", settings), None
        ).hyperparameters(40)

    assert design(YARN_FACTORS) == design({"qwen2.attention.sliding_window": 5}) == design({})
    with pytest.raises(pipeline.CompileError, match="attn_logit_softcapping"):
        design({"qwen2.attn_logit_softcapping": 0.5})


@pytest.mark.models
def test_llama_cpp_does_ignore_them(driver, tmp_path):
    settings = YARN_FACTORS | {"qwen2.attention.sliding_window": 5}
    path = conversion.save_gguf(
        tiny.network(**FAMILIES["qwen2 with yarn"]), tmp_path / "model.gguf", settings
    )
    tokens, expected = llama_cpp.logits(path, "the cat and 12 other cats sat on the mat in 1999")
    with pipeline.LanguageModel(path, precision="f32", cache=False) as loaded:
        assert relative_error(loaded.logits(tokens), expected) < 1e-4
