"""A GGUF file beside llama-bench: python -m benchmarks.generate [--driver ICD.json] [--model FILE.gguf]"""

import argparse
import itertools
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import pipeline
from benchmarks import machine
from benchmarks.table import Table, ratio
from benchmarks.trial import TrialSettings, relative_error
from pipeline._runtime.measure import repeats
from pipeline.runtime import Device

_TEXT = "The river rose all night, and by morning the lower town was rowing to work."
# llama.cpp's CPU kernels round the activations to 8 bits.
_TOLERANCE = 0.1
_WITHOUT_MATRICES = {"GGML_VK_DISABLE_COOPMAT": "1", "GGML_VK_DISABLE_COOPMAT2": "1"}


def run(settings: TrialSettings, path: Path | None = None, prompt: int = 64, steps: int = 16) -> Table:
    from language import llama_cpp

    with tempfile.TemporaryDirectory() as folder:
        path = path or llama_cpp.smollm(Path(folder), "Q4_K_M")
        table = Table(f"{path.name} beside llama-bench, in tokens a second")
        start = time.perf_counter()
        pipeline.compile(path, tuning=False).save(artifact := Path(folder) / "model.vkm")
        seconds, share = time.perf_counter() - start, artifact.stat().st_size / path.stat().st_size
        table.notes.append(f"It compiles in {seconds:.1f} s, to an artifact of {share:.2f}× the file.")
        tokens, expected = llama_cpp.logits(path, _TEXT)
        with pipeline.LanguageModel(artifact) as model:
            if not (error := relative_error(model.logits(tokens), expected)) < _TOLERANCE:
                table.failed = True
                table.notes.append(f"The logits are {error:.2g} from llama.cpp's.")
            ours = _time_ours(model, len(expected), prompt, steps, settings.seconds)
        theirs = _time_llama_bench(path, prompt, steps, settings.timeout, table.notes)
    for step, count in (("prefill", prompt), ("decode", steps)):
        rate, mode = max(theirs[step], default=(None, None))
        row = {"step": step, "tokens": count, "ours": ours[step], "llama-bench": rate, "its best mode": mode}
        table.rows.append(row | {"speed-up": ratio(ours[step], rate)})
    return table


def _time_ours(
    model: pipeline.LanguageModel, size: int, prompt: int, steps: int, seconds: float
) -> dict[str, float]:
    """As llama-bench does: random tokens from an empty cache, with the logits fetched after each call."""
    random, first_tokens = np.random.default_rng(0), itertools.cycle(range(size))

    def fresh(count: int) -> list[int]:
        return [next(first_tokens), *random.integers(size, size=count - 1).tolist()]

    def decode(tokens: list[int]) -> None:
        for count in range(len(tokens)):
            model.logits(tokens[: count + 1])

    def rate(work: Callable[[list[int]], object], count: int) -> float:
        times = []
        work(fresh(count))
        for _ in repeats(seconds, 3):
            tokens, start = fresh(count), time.perf_counter()
            work(tokens)
            times.append(time.perf_counter() - start)
        return count / statistics.median(times)

    return {"prefill": rate(model.logits, prompt), "decode": rate(decode, steps)}


def _time_llama_bench(
    path: Path, prompt: int, steps: int, timeout: float | None, notes: list[str]
) -> dict[str, list[tuple[float, str]]]:
    """By step, the rate in each of its modes."""
    from language import llama_cpp

    rates: dict[str, list[tuple[float, str]]] = {"prefill": [], "decode": []}
    for has_matrices, has_flash in itertools.product((False, True), repeat=2):
        mode = f"{'' if has_matrices else 'no '}matrices, {'' if has_flash else 'no '}flash attention"
        # Unless it is named, a software device is skipped.
        environment = {
            "GGML_VK_VISIBLE_DEVICES": "0",
            **os.environ,
            **({} if has_matrices else _WITHOUT_MATRICES),
        }
        flags = ("-p", prompt, "-n", steps, "-fa", int(has_flash), "-dev", "Vulkan0", "-r", 2, "-o", "json")
        try:
            results = json.loads(
                llama_cpp.run("bench", "-m", path, *flags, environment=environment, timeout=timeout)
            )
        except llama_cpp.Failure as failure:
            notes.append(f"llama-bench failed with {mode}: {str(failure).strip().splitlines()[-1]}")
            continue
        for result in results:
            step, rate = (
                "prefill" if result["n_prompt"] else "decode",
                statistics.median(result["samples_ts"]),
            )
            print(f"llama-bench, {mode}, {step}: {rate:.3g} tokens/s", file=sys.stderr)
            rates[step].append((rate, mode))
    return rates


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, metavar="FILE.gguf", help="by default SmolLM2-135M in Q4_K_M")
    parser.add_argument("--prompt", type=int, default=64, help="the tokens of the prefill")
    parser.add_argument("--steps", type=int, default=16, help="the tokens to decode")
    parser.add_argument(
        "--driver", type=Path, metavar="ICD.json", help="the one driver that every engine sees"
    )
    parser.add_argument("--seconds", type=float, default=3.0, help="how long to time each step of ours")
    arguments = parser.parse_args()
    if arguments.driver:
        os.environ["VK_ICD_FILENAMES"] = os.environ["VK_DRIVER_FILES"] = str(arguments.driver.resolve())
    device = Device().info
    settings = TrialSettings(device.kind == "software", arguments.seconds)
    table = run(settings, arguments.model, arguments.prompt, arguments.steps)
    print(f"{machine.describe(device)}\n\n{table.markdown()}")
    return int(table.failed)


if __name__ == "__main__":
    sys.exit(main())
