"""llama.cpp's programs, from `make .tools/llama.cpp`."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import gguf
import numpy as np
import transformers

from language import conversion
from support.tools import ROOT, require_program
from zoo.text import SMOLLM

# With these flags and weights in f32, nothing is rounded.
EXACT = ("-dev", "none", "-fa", "off", "-ctk", "f32", "-ctv", "f32")


class Failure(Exception):
    pass


def run(program, *arguments, environment=(), **options):
    command = [require_program(ROOT / ".tools/llama.cpp/bin" / f"llama-{program}"), *map(str, arguments)]
    # The tests' validation layer is not for llama.cpp's use of Vulkan.
    variables = os.environ | {"VK_INSTANCE_LAYERS": ""} | dict(environment)
    try:
        result = subprocess.run(command, capture_output=True, env=variables, **options)
    except subprocess.TimeoutExpired as error:
        raise Failure(f"no result in {error.timeout:g} s") from None
    if result.returncode:
        raise Failure(f"status {result.returncode}\n{result.stderr.decode(errors='replace')[-2000:]}")
    return result.stdout


def read_vocabulary(path, texts=()):
    """The `tokens` of each text, the `ends` of a reply, and the `pieces` that it prints for each token."""
    tools = require_program(ROOT / ".tools/llama.cpp/bin/llama-tokenize")
    library, script = (
        Path(tools).parents[1] / "lib/libllama.so",
        Path(__file__).with_name("llama_cpp_library.py"),
    )
    command = [sys.executable, "-I", script, library, path]
    result = subprocess.run(
        command, input=json.dumps(texts), capture_output=True, text=True, errors="replace"
    )
    if result.returncode:
        raise Failure(result.stderr[-2000:])
    answer = json.loads(result.stdout)
    return SimpleNamespace(**answer | {"pieces": list(map(bytes.fromhex, answer["pieces"]))})


def quantize(path, kind, *flags, into=None):
    result = (into or path.parent) / f"{path.stem}-{kind}.gguf"
    run("quantize", "--allow-requantize", *flags, path, result, kind)
    return result


def logits(path, text):
    """The text's tokens, and the logits after them. Only for weights in f32 does the CPU round nothing."""
    with tempfile.TemporaryDirectory() as folder:
        saving = ("--save-logits", "--logits-output-dir", folder)
        run("debug", "-m", path, "-p", text, "--no-escape", *EXACT, *saving)
        (tokens,) = Path(folder).glob("*-tokens.bin")
        scores = tokens.with_name(tokens.name.replace("-tokens", ""))
        return np.fromfile(tokens, np.int32).tolist(), np.fromfile(scores, np.float32)


def logits_at_each(path, text, *flags):
    """The text's tokens, and the logits after each."""
    with tempfile.TemporaryDirectory() as folder:
        run("results", "-m", path, "-p", text, "--no-escape", "-o", saved := Path(folder, "r.gguf"), *flags)
        tokens, scores = (np.array(tensor.data) for tensor in gguf.GGUFReader(saved).tensors)
        return tokens, scores.reshape(len(tokens), -1)


def smollm(folder, kind):
    """SmolLM2-135M as a GGUF file of this type."""
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM)
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM)
    settings = conversion.byte_pair_settings(tokenizer.backend_tokenizer, "smollm")
    settings |= {"tokenizer.ggml.bos_token_id": 1, "tokenizer.chat_template": tokenizer.chat_template}
    return quantize(conversion.save_gguf(model, folder / "SmolLM2-135M.gguf", settings), kind)
