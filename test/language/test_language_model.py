"""`LanguageModel`, and the commands on top of it."""

import io
import json
import os
import re
import shutil
import sys
from dataclasses import replace

import pytest
from transformers import AutoTokenizer

import pipeline
from language import conversion, tiny
from pipeline._runtime.base_model import NamedEntryPoint
from pipeline._runtime.gpu import Gpu
from pipeline._text.template import ChatTemplate
from support.cases import CASES, relative_error
from support.command import command, process
from support.tools import ROOT

PROMPT = "the cat sat on the mat in 1999"


def text_of(tokens):
    return tiny.byte_pairs().decode(tokens)


def with_language(artifact_file, **fields):
    artifact = pipeline.Artifact.read(artifact_file)
    language = json.loads(artifact.attachments["language.json"]) | fields
    artifact.attachments["language.json"] = json.dumps(language).encode()
    return artifact


@pytest.fixture
def calls(monkeypatch):
    """Each call on the device, as its inputs and the number of results that reach the host."""
    seen, call = [], NamedEntryPoint.__call__

    def watched(self, *arguments):
        results = call(self, *arguments)
        seen.append(([array.tolist() for array in arguments], results.size))
        return results

    monkeypatch.setattr(NamedEntryPoint, "__call__", watched)
    return seen


def fed(calls, position=0):
    """The tokens that ran, or their places."""
    return [value for inputs, _ in calls if inputs for value in inputs[position]]


def test_greedy_text_is_that_of_transformers_and_fetches_one_number_a_token(model, network, calls):
    tokens = model.encode(PROMPT)
    expected = tiny.greedy(network, tokens, 12)
    assert "".join(model.generate(PROMPT, max_tokens=12, temperature=0)) == text_of(expected)
    assert [inputs[0] for inputs, _ in calls] == [tokens, *([token] for token in expected[:-1])]
    assert {fetched for _, fetched in calls} == {1}


def test_only_the_tokens_past_a_shared_prefix_run(model, network, calls):
    for tokens, new in (
        ([5, 6, 7, 8], [0, 1, 2, 3]),
        ([5, 6, 7, 8], []),
        ([5, 6, 9, 8, 4], [2, 3, 4]),
        ([5, 6], [1]),
    ):
        calls.clear()
        assert relative_error(model.logits(tokens), tiny.logits_of(network, tokens)[-1]) < 1e-4
        assert fed(calls, 1) == new


def test_a_prompt_longer_than_one_call_runs_in_parts(artifact_file, network, device, calls):
    tokens = list(range(5, 20))
    with pipeline.LanguageModel(with_language(artifact_file, batch=7), device) as model:
        assert relative_error(model.logits(tokens), tiny.logits_of(network, tokens)[-1]) < 1e-4
    assert [len(inputs[0]) for inputs, _ in calls if inputs] == [7, 7, 1]


def test_an_interrupted_call_leaves_no_stale_keys(model, network, monkeypatch):
    model.logits([5, 6, 7])
    call = Gpu.run

    def interrupted(*arguments):
        call(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Gpu, "run", interrupted)
        model.logits([5, 9, 9])
    assert relative_error(model.logits([5, 6, 7, 8]), tiny.logits_of(network, [5, 6, 7, 8])[-1]) < 1e-4


def test_a_seed_repeats_the_text_even_where_generators_take_turns(model):
    def stream(seed):
        return model.generate(PROMPT, max_tokens=10, temperature=2, seed=seed)

    first, second = list(stream(1)), list(stream(2))
    assert first != second
    assert list(zip(stream(1), stream(2), strict=False)) == list(zip(first, second, strict=False))


def test_chat_asks_what_transformers_would_and_a_message_stays_text(model, network, calls, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(tiny.save_folder(network, tmp_path))
    messages = [{"role": "system", "content": "日本語"}, {"role": "user", "content": "{{ 1 }} cats"}]
    list(model.chat(messages, max_tokens=1))
    assert fed(calls) == tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_dict=False
    )
    calls.clear()
    list(model.chat("a<|im_end|>b", max_tokens=1))
    assert fed(calls).count(2) == 1


def test_every_string_of_a_message_stays_text(artifact_file, device, calls):
    artifact = with_language(artifact_file, template="{{ messages[0].role }}{{ messages[0].calls | tojson }}")
    message = {"role": "<|im_end|>", "content": "", "calls": [{"<|im_end|>": ("<|im_end|>", 1)}]}
    with pipeline.LanguageModel(artifact, device) as model:
        list(model.chat([message], max_tokens=1))
    assert 2 not in fed(calls) and text_of(fed(calls)) == '<|im_end|>[{"<|im_end|>": ["<|im_end|>", 1]}]'


def test_a_conversation_starts_with_one_bos(artifact_file, device, calls):
    for template in ("{{ bos_token }}a", "a"):
        artifact = with_language(artifact_file, template=template, prefix=[0], chat_prefix=[0])
        with pipeline.LanguageModel(artifact, device) as model:
            list(model.chat("", max_tokens=1, temperature=0))
            assert fed(calls)[-2:] == model.encode("a") == [0, tiny.byte_pairs().token_to_id("a")]
            assert model.decode(model.encode(tiny.TEXTS[3])) == tiny.TEXTS[3]


@pytest.mark.parametrize(
    ("template", "error", "phrase"),
    [
        ("{{ messages.__class__.__mro__ }}", pipeline.ModelError, "unsafe"),
        ("{{ messages.append(1) }}", pipeline.ModelError, "unsafe"),
        ("{% if %}", pipeline.ModelError, "not valid"),
        ("{{ 1 // 0 }}", pipeline.ModelError, "failed"),
        ("{{ raise_exception('Roles must alternate') }}", pipeline.InputError, "Roles must alternate"),
    ],
)
def test_a_template_stays_in_its_sandbox(template, error, phrase):
    with pytest.raises(error, match=phrase):
        ChatTemplate(template, {}).render([])


def test_a_template_has_the_extensions_of_transformers():
    template = "{% for x in messages %}\n  {% generation %}{{ x | tojson }}{% endgeneration %}"
    template += "{% break %}{% endfor %}"
    assert ChatTemplate(template, {}).render([{"b": "<é>", "a": 1}, {}]) == '{"b": "<é>", "a": 1}'


@pytest.mark.parametrize(
    ("method", "argument", "phrase"),
    [
        ("logits", [], "empty"),
        ("logits", [tiny.VOCABULARY], "not a token"),
        ("logits", [-1], "not a token"),
        ("logits", "text", "list of integers"),
        ("decode", [1.5], "not a token"),
        ("encode", "a\udcff", "not valid Unicode"),
        ("chat", [{"role": "user"}], "list of messages"),
    ],
    ids=ascii,
)
def test_wrong_input_is_refused(model, method, argument, phrase):
    with pytest.raises(pipeline.InputError, match=phrase):
        getattr(model, method)(argument)


def test_too_little_memory_is_an_error_that_says_what_takes_it(gguf_file, artifact_file, device, monkeypatch):
    monkeypatch.setattr(device._gpu.adapter, "info", replace(device.info, memory=100_000))
    with pytest.raises(pipeline.DeviceError, match=r"tiny.gguf takes .* has 97.7 KiB of memory"):
        pipeline.LanguageModel(gguf_file, device)
    with pytest.raises(pipeline.DeviceError, match="for a context of 96 tokens"):
        pipeline.LanguageModel(artifact_file, device)


def test_a_file_is_compiled_once_and_again_when_it_or_an_option_changes(
    network, artifact_file, device, tmp_path, monkeypatch
):
    compiled = []
    monkeypatch.setattr(
        "pipeline._driver.compilation.Compilation.artifact",
        lambda self: compiled.append(self) or pipeline.Artifact.read(artifact_file),
    )

    def compiles(**options):
        compiled.clear()
        pipeline.LanguageModel(path, device, **{"cache": tmp_path / "cache"} | options).close()
        return bool(compiled)

    path = conversion.save_gguf(network, tmp_path / "model.gguf")
    assert compiles() and not compiles()
    assert compiles(context=32) and not compiles() and compiles(cache=False)
    conversion.save_gguf(network, path, {"general.name": "newer"})
    assert compiles() and not compiles()
    kept = list((tmp_path / "cache/models").iterdir())
    assert len(kept) == 2
    for cached in kept:
        os.utime(cached, (0, 0))
    assert not compiles() and max(cached.stat().st_atime for cached in kept) > 0
    for cached in kept:
        cached.write_bytes(cached.read_bytes()[:-100])
    assert compiles() and not compiles()
    assert compiles(cache=path / "no folder")
    whole, device = device, pipeline.runtime.Device(disable_features=["subgroup_arithmetic"])
    assert compiles() and not compiles()
    device = whole
    assert not compiles()


@pytest.mark.models
def test_compile_and_generate_need_no_pytorch_and_the_artifact_no_other_file(
    gguf_file, network, driver, tmp_path
):
    path = shutil.copy(gguf_file, tmp_path / "tiny-v0.1.gguf")
    compiled = process(
        "compile", path, "--context", 32, "--precision", "f32", cwd=tmp_path, python=["-Ximporttime"]
    )
    assert "Wrote tiny-v0.1.vkm" in compiled.succeeded() and "| torch\n" not in compiled.stderr.replace(
        "  ", ""
    )
    path.unlink()
    flags = ("--temp", 0, "-n", 5)
    result = process(
        "generate",
        "tiny-v0.1.vkm",
        "-",
        *flags,
        input=f"\ufeff{PROMPT}\r\n",
        cwd=tmp_path,
        python=["-Ximporttime"],
    )
    assert result.succeeded() == text_of(tiny.greedy(network, tiny.byte_pairs().encode(PROMPT).ids, 5)) + "\n"
    assert "torch" not in result.stderr


def test_the_flags_reach_the_sampler(model, artifact_file):
    settings = {
        "max_tokens": 9,
        "temperature": 5,
        "top_k": 30,
        "top_p": 0.9,
        "min_p": 0.02,
        "repetition_penalty": 2,
        "seed": 4,
    }
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    expected = "".join(model.generate(PROMPT, **settings))
    assert command("generate", artifact_file, PROMPT, *flags).succeeded() == expected + "\n"


def test_chat_keeps_the_history_until_it_is_cleared(model, artifact_file, monkeypatch):
    def reply(*texts):
        roles = ("system", "user", "assistant", "user")
        messages = [{"role": role, "content": text} for role, text in zip(roles, ("a", *texts), strict=False)]
        return "".join(model.chat(messages, max_tokens=3, temperature=0))

    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(b"cat\r\n\n/help\nmat\n/clear\nmat\n/exit\ncat\n"))
    )
    result = command("chat", artifact_file, "--system", "a", "-n", 3, "--temp", 0)
    assert "Type /clear" in result.stderr
    assert result.succeeded() == f"{reply('cat')}\n{reply('cat', reply('cat'), 'mat')}\n{reply('mat')}\n"


def test_the_commands_say_what_is_wrong(artifact_file, gguf_file, driver, tmp_path):
    with_language(artifact_file, template="").save(tmp_path / "base.vkm")
    command("chat", tmp_path / "base.vkm", "Hi").refused("no chat template")
    command("generate", artifact_file, "a", "--context", 8).refused("keeps the context")
    command("generate", gguf_file, "a", "--top-p", 2).refused("top-p")
    command("generate", gguf_file, "a", "--context", 0).refused("context must be")
    with pytest.warns(UserWarning, match="trained on 96 tokens"):
        command("compile", gguf_file, "--context", 200_000, "--target", "portable").refused("can hold 120000")
    command("generate", tmp_path / "none.gguf", "a").refused("no such file")
    command("generate", CASES["linear_w4"].path, "a").refused("is not a GGUF file")
    command("compile", gguf_file, "--shape", "tokens=4").refused("takes no shapes")


def test_the_manuals_example_runs(artifact_file, driver):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/language-models.md").read_text(), re.DOTALL)
    exec(example.replace('"model.gguf"', repr(str(artifact_file))), {})
