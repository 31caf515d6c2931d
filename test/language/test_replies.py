"""How a reply starts and ends."""

import contextlib
import io

import numpy as np
import pytest
import torch

import pipeline
import pipeline_kernels
from backend.targets import as_gpu
from language import conversion, scripts, tiny
from language.test_language_model import PROMPT, text_of, with_language
from pipeline._cli import main
from pipeline._driver.compilation import Compilation
from pipeline._driver.options import Options
from pipeline._text.reply import until
from support.cases import relative_error
from support.command import command
from support.marks import repeats


def finished(reply):
    assert reply.finish_reason is None
    return "".join(reply), reply.finish_reason


def test_a_reply_says_why_it_ended(model, network, artifact_file, device):
    tokens = tiny.greedy(network, model.encode(PROMPT), 8)
    whole, stop = text_of(tokens), text_of(tokens)[-2:]
    reply = model.generate(PROMPT, temperature=0, max_tokens=8)
    assert (finished(reply), reply.tokens) == ((whole, "max_tokens"), tokens)
    assert finished(model.generate(PROMPT, max_tokens=0)) == ("", "max_tokens")
    reply = model.generate(PROMPT, temperature=0, max_tokens=8, stop=stop)
    assert finished(reply) == (whole[: whole.index(stop)], "stop")
    with pipeline.LanguageModel(with_language(artifact_file, end_tokens=tokens[-1:]), device) as ending:
        before = text_of(tokens[: tokens.index(tokens[-1])])
        assert finished(ending.generate(PROMPT, temperature=0)) == (before, "end_token")


def test_a_models_own_stop_strings_and_suppressed_tokens_hold(network, artifact_file, device):
    prompt = tiny.byte_pairs().encode(PROMPT).ids
    suppressed = tiny.greedy(network, prompt, 2)
    generated = network.generate(torch.tensor([prompt]), max_new_tokens=6, suppress_tokens=suppressed)
    whole = text_of(generated[0, len(prompt) :].tolist())
    artifact = with_language(artifact_file, suppressed_tokens=[*suppressed, 10**6], stops=[whole[-1]])
    with pipeline.LanguageModel(artifact, device) as model:
        assert finished(model.generate(PROMPT, temperature=0)) == (whole[: whole.index(whole[-1])], "stop")
        assert finished(model.generate(PROMPT, temperature=0, max_tokens=6, stop=[])) == (whole, "max_tokens")


def test_a_reply_that_is_given_up_has_no_reason(model):
    reply = model.generate(PROMPT, temperature=0)
    next(reply)
    reply.close()
    assert finished(reply) == ("", None)


def test_a_reply_that_fills_the_context_keeps_its_text(artifact_file, device, network):
    expected = text_of(tiny.greedy(network, [5] * 94, 3))
    with pipeline.LanguageModel(artifact_file, device, progress=True) as model:
        for limit, reason in ((None, "context"), (10**30, "context"), (3, "max_tokens")):
            assert finished(model.generate([5] * 94, temperature=0, max_tokens=limit)) == (expected, reason)
        with pytest.raises(pipeline.InputError, match="97 tokens do not fit the context of 96"):
            model.generate([5] * 97)


@pytest.mark.parametrize("name", ["generate", "chat"])
def test_a_command_succeeds_at_a_limit_and_names_it_apart_from_the_text(
    name, artifact_file, driver, tmp_path
):
    with_language(artifact_file, context=40, end_tokens=[]).save(path := tmp_path / "endless.vkm")
    full, limited = (command(name, path, "a", "--temp", 0, *flags) for flags in ((), ("-n", 1)))
    assert len(full.succeeded()) > len(limited.succeeded())
    assert "context is full" in full.stderr and "--max-tokens" in limited.stderr
    assert not command(name, path, "a", "--temp", 0, "--stop", full.stdout[:-1][-1]).stderr


def test_a_file_gets_every_character_whatever_the_locale(model, artifact_file):
    expected, file = "".join(model.generate(PROMPT, temperature=0)), io.TextIOWrapper(io.BytesIO(), "ascii")
    with contextlib.redirect_stdout(file), contextlib.suppress(SystemExit):
        main(["generate", str(artifact_file), PROMPT, "--temp", "0"])
    assert not expected.isascii() and file.buffer.getvalue().decode() == expected + "\n"


@pytest.mark.parametrize(
    ("pieces", "stops", "expected"),
    [
        (["a#", "#b", "#", "##c"], ["###"], ["a", "##b"]),
        (["one", " two."], ["two.", " t"], ["one"]),
        (["ab", "c"], ["cd"], ["ab", "c"]),
        (["stop"], ["stop"], []),
    ],
)
def test_text_ends_before_a_stop_string_and_waits_only_while_one_might_start(pieces, stops, expected):
    assert list(until(pieces, stops)) == expected


@pytest.mark.models
def test_a_reply_in_bytes_follows_a_prompt_that_ends_in_bytes(driver, tmp_path):
    tokenizer = scripts.early_llama()
    prompt, whole = (tokenizer.encode(text).ids for text in ("鳳凰麟", "鳳凰麟龜 the"))
    assert len(prompt) == 11
    tiny.reciting([*whole[len(prompt) - 1 :], 2], tokenizer.get_vocab_size()).save_pretrained(tmp_path)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    with pipeline.LanguageModel(tmp_path, cache=False) as model:
        assert finished(model.generate("鳳凰麟", temperature=0)) == ("龜 the", "end_token")


@pytest.mark.parametrize("target", repeats(["own", "nvidia", "portable"], quick=["own"]))
def test_logits_that_are_not_finite_are_an_error_and_spoil_no_later_text(target, device, tmp_path):
    network = tiny.network(num_hidden_layers=1)
    expected = tiny.logits_of(network, [5, 6])[-1]
    network.model.embed_tokens.weight.data[7] = np.nan
    compilation = Compilation(
        conversion.save_gguf(network, tmp_path / "nan.gguf"), Options(target=device.info)
    )
    if target != "own":
        profile = as_gpu(device, target) if target == "nvidia" else pipeline_kernels.PROFILES[target]
        compilation.kernel_options = pipeline_kernels.KernelOptions(profile, "f16")
    with pipeline.LanguageModel(compilation.artifact(), device) as model:
        for prompt in ([7], [5, 6, 8, 7], [5, 6, 8, 7]):
            for settings in ({"temperature": 0}, {"top_k": 1}, {"temperature": 1}):
                with pytest.raises(pipeline.ModelError, match="not finite"):
                    list(model.generate(prompt, **settings))
            with pytest.raises(pipeline.ModelError, match="not finite"):
                model.logits(prompt)
            assert relative_error(model.logits([5, 6]), expected) < 1e-2


@pytest.mark.models
@pytest.mark.parametrize("weight", [np.nan, np.inf])
def test_one_such_logit_is_enough(weight, driver, tmp_path):
    network = tiny.reciting([5, 6], tiny.VOCABULARY)
    network.lm_head.weight.data[300, network.model.embed_tokens.weight[5].argmax()] = weight
    path = conversion.save_gguf(network, tmp_path / "model.gguf")
    with (
        pipeline.LanguageModel(path, cache=False) as model,
        pytest.raises(pipeline.ModelError, match="finite"),
    ):
        list(model.generate([5], temperature=0, max_tokens=1))
