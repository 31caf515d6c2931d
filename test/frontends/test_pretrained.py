"""Hugging Face folders and names that are no language models, against transformers."""

import json
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import pipeline
from language.tiny import edit_json
from pipeline._frontends.pytorch.pretrained import load_pretrained
from pipeline._hub import Repository
from support.cases import relative_error
from support.command import command, process
from support.marks import repeated_rows

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "the", "cat", "sat", "on", "mat", "dog", "ran"]
TEXTS = ["the cat sat on a mat", "a dog", "the dog ran"]
LAYERS = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
TEXT = LAYERS | {"vocab_size": len(WORDS), "max_position_embeddings": 20, "initializer_range": 0.3}
SEQ2SEQ = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "init_std": 0.2} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("attention_heads", 2), ("ffn_dim", 64))
}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1], "layer_type": "basic"}


def saved(folder, architecture="BertModel", preprocessor=None, **settings):
    torch.manual_seed(0)
    kind = getattr(transformers, architecture)
    model = kind(kind.config_class(**(settings or TEXT))).eval()
    model.save_pretrained(folder)
    if preprocessor is not None:
        preprocessor.save_pretrained(folder)
    return model


def tokenizer(**options):
    return transformers.BertTokenizer({word: number for number, word in enumerate(WORDS)}, **options)


def add_sentence_modules(folder, pooling, *others):
    kinds = ["Transformer", "Pooling", *others]
    places = ["", *(f"{number}_{kind}" for number, kind in enumerate(kinds) if number)]
    modules = [
        {"path": place, "type": f"sentence_transformers.models.{kind}"}
        for place, kind in zip(places, kinds, strict=True)
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))


def drop_tensors(folder, part):
    tensors = load_file(folder / "model.safetensors")
    save_file(
        {name: x.clone() for name, x in tensors.items() if part not in name}, folder / "model.safetensors"
    )


def loaded(source, shapes=()):
    """What would be traced, which takes far longer."""
    return load_pretrained(Repository(source), None, shapes, with_decoder=False)


def outputs_of(model, inputs):
    results = model(**inputs)
    names = [tensor.name for tensor in model["main"].outputs]
    return dict(zip(names, results if isinstance(results, tuple) else [results], strict=True))


def check(compiled, network, inputs, bound=1e-4):
    with torch.no_grad():
        expected = network(**{name: torch.as_tensor(x) for name, x in inputs.items()})
    results = outputs_of(compiled, inputs)
    assert list(results) == [name for name, x in expected.items() if torch.is_tensor(x)]
    for name, result in results.items():
        assert result.shape == expected[name].shape
        assert relative_error(result, expected[name]) <= bound, name


@pytest.mark.parametrize(
    ("flags", "batch", "length"),
    repeated_rows([(["--shape", "input_ids=3x8"], 3, 8), ([], "1..8", "1..20")], quick=[0]),
)
def test_a_sentence_encoder_by_name_takes_padded_batches(flags, batch, length, hub, driver, monkeypatch):
    network = saved(hub.folder, preprocessor=tokenizer())
    add_sentence_modules(hub.folder, {"pooling_mode_mean_tokens": True}, "Normalize")
    needed = {x.relative_to(hub.folder).as_posix() for x in hub.folder.rglob("*") if x.is_file()}
    for name in ("pytorch_model.bin", "model.fp16.safetensors", "modeling.py", "vocab.txt"):
        (hub.folder / name).write_text("unused")

    outcome = command("compile", "maker/model", "--quantize", "int8", *flags)
    assert outcome.succeeded().splitlines()[-7:-1] == [
        "main:",
        f"  input  input_ids: int64[{batch}x{length}]",
        f"  input  attention_mask: int64[{batch}x{length}]",
        f"  input  token_type_ids: int64[{batch}x{length}]",
        f"  output last_hidden_state: float32[{batch}x{length}x32]",
        f"  output sentence_embedding: float32[{batch}x32]",
    ]
    assert not outcome.stderr and set(hub.fetched) == needed
    with pipeline.load("model.vkm") as model, torch.no_grad():
        _, embeddings = model(**tokenizer()(TEXTS, padding=True, return_tensors="np"))
        alone = torch.cat([network(**tokenizer()(text, return_tensors="pt"))[0].mean(1) for text in TEXTS])
    assert relative_error(embeddings, torch.nn.functional.normalize(alone)) < 2e-2

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    hub.requests.clear()
    assert loaded("maker/model").module.sentence_head and not hub.requests


@pytest.mark.parametrize("side", ["right", "left"])
def test_each_pooling_and_a_dense_layer_give_the_embedding_of_each_text_alone(side, tmp_path):
    network, dense = saved(tmp_path, "BertForMaskedLM").bert, torch.nn.Linear(6 * 32, 5)
    modes = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
    add_sentence_modules(tmp_path, {"pooling_mode": modes}, "Dense")
    (tmp_path / "2_Dense").mkdir()
    (tmp_path / "2_Dense/config.json").write_text(json.dumps({"in_features": 6 * 32, "out_features": 5}))
    save_file(
        {f"linear.{x}": y for x, y in dense.state_dict().items()}, tmp_path / "2_Dense/model.safetensors"
    )
    inputs = tokenizer(padding_side=side)(TEXTS, padding=True, return_tensors="pt")
    results = loaded(tmp_path).module(**inputs)["sentence_embedding"]
    for states, mask, result in zip(network(**inputs)[0], inputs["attention_mask"], results, strict=True):
        rows, places = states[mask == 1], torch.arange(1.0, mask.sum() + 1)
        sums = [rows.mean(0), rows.sum(0) / len(rows) ** 0.5, places @ rows / places.sum()]
        torch.testing.assert_close(result, dense(torch.cat([rows[0], rows.amax(0), *sums, rows[-1]])).tanh())


@pytest.mark.parametrize(
    ("pooling", "others", "reason"), [({"include_prompt": False}, [], "include_prompt"), ({}, ["CNN"], "CNN")]
)
def test_a_sentence_embedding_that_cannot_be_made_is_explained(pooling, others, reason, tmp_path):
    saved(tmp_path)
    add_sentence_modules(tmp_path, pooling, *others)
    with pytest.warns(UserWarning, match=f"no sentence_embedding.*{reason}"):
        pretrained = loaded(tmp_path)
    assert "sentence_embedding" not in pretrained.module(**pretrained.example_inputs)


def test_weights_that_are_missing_are_never_made_up(tmp_path):
    for architecture, folder in {"BertModel": "base", "BertForSequenceClassification": "head"}.items():
        saved(tmp_path / folder, architecture)
        drop_tensors(tmp_path / folder, "pooler")
    pretrained = loaded(tmp_path / "base")
    assert list(pretrained.module(**pretrained.example_inputs)) == ["last_hidden_state"]
    command("compile", tmp_path / "head").refused("logits", "bert.pooler.dense.weight")
    edit_json(tmp_path / "base/config.json", architectures=["BertForTokenClassification"])
    command("compile", tmp_path / "base").refused("BertForTokenClassification", "classifier.weight")
    edit_json(tmp_path / "base/config.json", intermediate_size=48)
    command("compile", tmp_path / "base").refused("intermediate.dense.bias has the shape [64]")


def test_a_checkpoint_in_bf16_shards_computes_in_f32_under_its_own_names(tmp_path):
    network = saved(tmp_path / "whole", "BertForQuestionAnswering").to(torch.bfloat16)
    network.save_pretrained(tmp_path / "shards", max_shard_size=8000)
    module, inputs = loaded(tmp_path / "shards").module, tokenizer()(TEXTS[0], return_tensors="pt")
    assert module.state_dict().keys() == load_file(tmp_path / "whole/model.safetensors").keys()
    torch.testing.assert_close(module(**inputs), dict(network.float()(**inputs)))


def test_the_model_type_decides_where_the_architecture_is_of_another(tmp_path):
    network = saved(tmp_path, "RobertaForMaskedLM")
    edit_json(tmp_path / "config.json", architectures=["BertForMaskedLM"])
    inputs = tokenizer()(TEXTS, padding=True, return_tensors="pt")
    expected = {"logits": network(**inputs).logits, "last_hidden_state": network.roberta(**inputs)[0]}
    torch.testing.assert_close(loaded(tmp_path).module(**inputs), expected)


def test_the_ranges_follow_the_config_and_the_preprocessor(tmp_path):
    saved(tmp_path / "text", "RobertaModel", **TEXT, pad_token_id=1, type_vocab_size=1)
    text = loaded(tmp_path / "text").module
    assert list(text.declared) == ["input_ids", "attention_mask"]
    assert text.defaults == {"batch_size": (1, 8), "sequence_length": (1, 18)}
    command("compile", tmp_path / "text", "--shape", "input_ids=1x19").refused("18 tokens")
    command("compile", tmp_path / "text", "--dim", "length=4").refused("batch_size, sequence_length")
    command("compile", tmp_path / "text", "--context", "8").refused("RobertaModel", "--dim")

    processor = transformers.ConvNextImageProcessorPil(size={"shortest_edge": 40})
    saved(tmp_path / "images", "ResNetModel", processor, **RESNET)
    sizes = {"batch_size": (1, 8), "height": (40, 40), "width": (40, 40)}
    assert loaded(tmp_path / "images").module.defaults == sizes


MARKER = "import pathlib; pathlib.Path({!r}).touch()\n"


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"auto_map": {"AutoModel": "code.OwnModel"}}, "OwnModel in code.py, which is never run"),
        ({"model_type": "own", "auto_map": {"AutoConfig": "code.OwnConfig"}}, "OwnConfig in code.py"),
        ({"model_type": "own"}, "'own' is not supported"),
        ({"architectures": ["pipeline"]}, "architecture pipeline is not supported"),
        ({"architectures": ["BertLMHeadModel"]}, "'bert' is not supported"),
        ({"transformers_weights": "adapter_model.bin"}, "transformers_weights"),
        ({"quantization_config": {"quant_method": "mxfp4"}}, "quantized already"),
        ({"model_type": "timm_wrapper", "architecture": "hf-hub:maker/other"}, "hf-hub:maker/other"),
        ({"model_type": "timm_wrapper", "model_args": {"checkpoint_path": "x.pt"}}, "checkpoint_path"),
        ({"model_type": "timm_wrapper"}, "pip install timm"),
        ({"hidden_size": "wide"}, "hidden_size"),
    ],
)
def test_what_needs_other_code_is_refused_before_the_weights_are_fetched(change, phrase, hub, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    transformers.BertConfig(**TEXT, architectures=["BertModel"]).save_pretrained(hub.folder)
    edit_json(hub.folder / "config.json", **change)
    (hub.folder / "model.safetensors").write_text("weights")
    (hub.folder / "code.py").write_text(MARKER.format(str(marker := Path("marker").absolute())))
    for source in ("maker/model", hub.folder):
        command("compile", source).refused(phrase)
    assert hub.fetched == ["config.json"] and not marker.exists()


def test_code_and_kernels_that_a_model_can_do_without_are_left_alone(hub):
    network = saved(hub.folder, preprocessor=tokenizer())
    (hub.folder / "code.py").write_text(MARKER.format(str(marker := Path("marker").absolute())))
    code = {"AutoModel": "code.BertModel", "AutoConfig": "code.BertConfig"}
    edit_json(hub.folder / "config.json", auto_map=code, attn_implementation="maker/model", return_dict=False)
    edit_json(hub.folder / "tokenizer_config.json", auto_map={"AutoTokenizer": [None, "code.Own"]})
    inputs = tokenizer()(TEXTS, padding=True, return_tensors="pt")
    torch.testing.assert_close(loaded(hub.folder).module(**inputs), dict(network(**inputs)))
    assert not hub.requests and not marker.exists()


def test_pickled_weights_are_neither_fetched_nor_read(hub):
    torch.save(saved(hub.folder).state_dict(), hub.folder / "pytorch_model.bin")
    (hub.folder / "model.safetensors").unlink()
    command("compile", "maker/model").refused("pickled weights are never read")
    assert hub.fetched == ["config.json"]
    index = {"metadata": {}, "weight_map": {"pooler.dense.bias": "pytorch_model.bin"}}
    (hub.folder / "model.safetensors.index.json").write_text(json.dumps(index))
    command("compile", hub.folder).refused("pickled weights are never read")


def test_a_name_that_cannot_be_had_says_why(hub, monkeypatch):
    saved(hub.folder)
    for name in ("compile", "run", "verify", "bench", "inspect"):
        command(name, "maker/modle").refused("maker/modle", "no such model", "spelling")
    hub.is_gated = True
    command("compile", "maker/model").refused("gated", "hf auth login")
    monkeypatch.setitem(sys.modules, "transformers", None)
    command("compile", hub.folder).refused("pip install 'quant-pipeline[transformers]'")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    command("compile", "maker/model").refused("quant-pipeline[llm]", "quant-pipeline[transformers]")


TEXT_MODELS = {
    "BertForSequenceClassification": TEXT | {"num_labels": 1},
    "BertForTokenClassification": TEXT,
    "DistilBertForQuestionAnswering": TEXT | {"hidden_dim": 64},
    "XLMRobertaForSequenceClassification": TEXT | {"pad_token_id": 0},
    "MPNetModel": TEXT,
    "DebertaV2ForSequenceClassification": TEXT | {"relative_attention": True, "pooler_hidden_size": 32},
    "ModernBertModel": TEXT | {"num_hidden_layers": 2, "local_attention": 4, "pad_token_id": 0},
    "Qwen3ForSequenceClassification": TEXT | {"num_key_value_heads": 1, "head_dim": 16, "pad_token_id": 0},
    "BartForSequenceClassification": SEQ2SEQ
    | {"vocab_size": len(WORDS), "max_position_embeddings": 20, "pad_token_id": 0, "eos_token_id": 3},
}


@pytest.mark.models
@pytest.mark.parametrize("architecture", TEXT_MODELS)
def test_a_text_model_matches_transformers_on_padded_batches(architecture, tmp_path, driver):
    network = saved(tmp_path, architecture, tokenizer(), **TEXT_MODELS[architecture])
    with pipeline.load(pipeline.compile(tmp_path)) as model:
        for texts in ([TEXTS], [TEXTS[1:2]], [TEXTS[1:], TEXTS[:2]]):
            check(
                model,
                network,
                transformers.AutoTokenizer.from_pretrained(tmp_path)(
                    *texts, padding=True, return_tensors="np"
                ),
            )


def pictures(*sizes):
    generator = np.random.default_rng(0)
    return [generator.integers(0, 256, (*size, 3), np.uint8) for size in sizes]


def recordings(*lengths):
    generator = np.random.default_rng(0)
    return [generator.standard_normal(length, np.float32) for length in lengths]


@pytest.mark.models
@pytest.mark.parametrize(
    "architecture", ["ResNetForImageClassification", "ViTModel", "DetrForObjectDetection"]
)
def test_a_vision_model_takes_what_its_processor_returns(architecture, tmp_path, driver):
    processor, settings = {
        "ResNetForImageClassification": (
            transformers.ConvNextImageProcessorPil(size={"shortest_edge": 32}),
            RESNET,
        ),
        "ViTModel": (transformers.ViTImageProcessorPil(size=32), LAYERS | {"image_size": 32}),
        "DetrForObjectDetection": (
            transformers.DetrImageProcessorPil(size={"shortest_edge": 96, "longest_edge": 160}),
            SEQ2SEQ | {"num_queries": 3, "backbone_config": transformers.ResNetConfig(**RESNET)},
        ),
    }[architecture]
    network = saved(tmp_path, architecture, processor, **settings)
    with pipeline.load(pipeline.compile(tmp_path)) as model:
        for images in (pictures((50, 70)), pictures((90, 40), (48, 64))):
            check(model, network, processor(images, return_tensors="np"))


@pytest.mark.models
@pytest.mark.parametrize("has_mask", [False, True])
def test_wav2vec2_takes_recordings_of_any_length(has_mask, tmp_path, driver):
    extractor = transformers.Wav2Vec2FeatureExtractor(return_attention_mask=has_mask)
    settings = {"conv_dim": [8] * 7, "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
    norm = "layer" if has_mask else "group"
    network = saved(tmp_path, "Wav2Vec2ForCTC", extractor, **LAYERS, **settings, feat_extract_norm=norm)
    with pipeline.load(pipeline.compile(tmp_path, dims={"batch_size": (1, 2)})) as model:
        for sounds in (recordings(1600), recordings(5000, 9001)):
            check(model, network, extractor(sounds, sampling_rate=16000, padding=True, return_tensors="np"))


@pytest.mark.models
def test_whisper_is_its_encoder_unless_it_has_a_context(tmp_path, driver, monkeypatch):
    monkeypatch.chdir(tmp_path)
    extractor = transformers.WhisperFeatureExtractor(chunk_length=1)
    tokens = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"), 1)
    settings = SEQ2SEQ | tokens | {"vocab_size": 200, "max_source_positions": 50, "max_target_positions": 16}
    network = saved("whisper", "WhisperForConditionalGeneration", extractor, **settings)
    inputs = extractor(recordings(9000), sampling_rate=16000, return_tensors="pt")

    assert "this is its encoder" in command("compile", "whisper").succeeded()
    with pipeline.load("whisper.vkm") as model:
        check(model, network.get_encoder(), inputs)

    command("compile", "whisper", "--context", 8, "--quantize", "int8", "--save-recipe", "r.json").succeeded()
    assert "model.decoder.layers.0.fc1" in json.loads(Path("r.json").read_text())["layers"]
    with pipeline.load("whisper.vkm") as model, torch.no_grad():
        model["encode"](**inputs)
        logits = np.concatenate([model["decode"](piece) for piece in ([[1, 7]], [[9]])], 1)
        expected = network(**inputs, decoder_input_ids=torch.tensor([[1, 7, 9]])).logits
    assert 0 < relative_error(logits, expected) < 3e-2


@pytest.mark.models
def test_t5_is_its_encoder(tmp_path):
    settings = {
        "d_model": 32,
        "d_kv": 16,
        "d_ff": 64,
        "num_layers": 1,
        "num_heads": 2,
        "vocab_size": len(WORDS),
    }
    network = saved(tmp_path, "T5ForConditionalGeneration", **settings)
    edit_json(tmp_path / "config.json", architectures=["T5WithLMHeadModel"])
    inputs = tokenizer()(TEXTS, padding=True, return_token_type_ids=False, return_tensors="np")
    module = pipeline.lower(tmp_path, "imported", dims={"sequence_length": (1, 20)})
    check(pipeline.load(module, "reference"), network.encoder, inputs)


@pytest.mark.models
def test_clip_takes_any_number_of_texts_and_of_images(tmp_path):
    vision = LAYERS | {"image_size": 32, "patch_size": 16}
    network = saved(tmp_path, "CLIPModel", text_config=TEXT | {"eos_token_id": 3}, vision_config=vision)
    inputs = tokenizer()(TEXTS, padding=True, return_token_type_ids=False, return_tensors="np")
    images = transformers.ViTImageProcessorPil(size=32)(pictures((40, 40), (9, 50)), return_tensors="np")
    check(pipeline.load(tmp_path, "reference"), network, {**inputs, **images})


@pytest.mark.models
def test_every_command_takes_a_folder(tmp_path, driver, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network = saved("model", "BertForSequenceClassification", tokenizer())
    np.savez("in.npz", **(inputs := tokenizer()(TEXTS, padding=True, return_tensors="pt")))
    command("run", "model", "--inputs", "in.npz", "--outputs", "out.npz").succeeded()
    assert relative_error(np.load("out.npz")["logits"], network(**inputs).logits.detach()) < 1e-4
    shape = ("--shape", "input_ids=3x8")
    assert "attention_mask: int64[3x8]" in command("inspect", "model", *shape).succeeded()
    assert "PyTorch" in command("verify", "model", *shape, "--quantize", "int8").succeeded()
    command("bench", "model", *shape).succeeded()
    compared = command("compare", "model", *shape, "--quantize", "int8", "--inputs", "in.npz").succeeded()
    assert "bert.encoder.layer.0.intermediate.dense" in compared
    quiet = process("compile", "model", *shape)
    assert quiet.succeeded() and all(line.endswith(" s)") for line in quiet.stderr.splitlines())


def sentences(name):
    return transformers.AutoTokenizer.from_pretrained(name)(
        TEXTS, TEXTS[::-1], padding=True, return_tensors="np"
    )


def photos(name):
    return transformers.AutoImageProcessor.from_pretrained(name)(pictures((300, 400)), return_tensors="np")


def speech(name):
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    return extractor(recordings(20_000), sampling_rate=16000, return_tensors="np")


PUBLISHED = {
    "cross-encoder/ms-marco-MiniLM-L6-v2": ("BertForSequenceClassification", sentences),
    "microsoft/resnet-18": ("ResNetForImageClassification", photos),
    "facebook/dinov2-small": ("Dinov2Model", photos),
    "openai/whisper-tiny": ("WhisperModel", speech),
    "facebook/wav2vec2-base-960h": ("Wav2Vec2ForCTC", speech),
}


@pytest.mark.models
@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_model_matches_transformers(name, driver):
    architecture, inputs = PUBLISHED[name]
    network = getattr(transformers, architecture).from_pretrained(name)
    with pipeline.load(pipeline.compile(name)) as model:
        check(model, network.encoder if network.config.is_encoder_decoder else network, inputs(name))
