"""Text generation with the chat example's model: python -m benchmarks.generate [--driver ICD.json]"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

import chat
import pipeline
from benchmarks import machine
from benchmarks.engines import ggml
from benchmarks.linear import PEER_TOLERANCE
from benchmarks.problem import Linear
from benchmarks.table import Row, Table, ratio
from benchmarks.trial import Engine, Outcome, Settings, fastest, take_turns
from pipeline._runtime.measure import device_runner, profile
from pipeline.runtime import Device, Model

_PROMPT_LENGTH, _CHECKED_TOKENS = 64, 8


def run(settings: Settings, name: str = "HuggingFaceTB/SmolLM2-135M-Instruct", context: int = 1024) -> Table:
    import torch

    from cached_decoder import compile_decoder, load_quantized

    network = load_quantized(name)
    artifact = compile_decoder(network, context, chat.CHUNK)
    prompt = np.random.default_rng(0).integers(network.config.vocab_size, size=_PROMPT_LENGTH).tolist()
    table = Table(f"{name} in int4, after {_PROMPT_LENGTH} tokens in a cache of {context}")
    linears = [each for each in network.modules() if isinstance(each, torch.nn.Linear)]
    with pipeline.load(artifact) as model, torch.no_grad():
        tokens = list(islice(chat.Generator(model, context).continuation(prompt), _CHECKED_TOKENS))
        logits = network(torch.tensor([prompt + tokens[:-1]])).logits[0, -len(tokens) :]
        if tokens != logits.argmax(1).tolist():
            table.failed = True
            table.notes.append("The generated tokens are not PyTorch's.")
        for entry, rows in (("prefill", chat.CHUNK), ("decode", 1)):
            # Only the last token's logits are computed, so the last linear has one row.
            problems = [
                Linear("w4", 1 if each is linears[-1] else rows, each.in_features, each.out_features)
                for each in linears
            ]
            peer = _time_ggml(entry, problems, settings)
            table.rows.append(_measure_step(model, artifact, entry, rows, peer, settings))
            table.notes += [f"ggml on {entry}: {peer.failure}"] if peer.failure else []
    table.notes.append(_describe_memory(artifact, network))
    first, second = _time_starts(artifact, context, prompt[: chat.CHUNK])
    table.notes.append(
        f"From loading the artifact to the first token after {chat.CHUNK}: "
        f"{second:.2f} s on a second start, {first:.2f} s on the first."
    )
    return table


def _measure_step(
    model: Model, artifact: pipeline.Artifact, entry: str, rows: int, peer: Outcome, settings: Settings
) -> Row:
    inputs = np.ones((1, rows), np.int64), np.arange(rows) + _PROMPT_LENGTH
    # In turns, so that a change in the machine's load cannot pass for the host's share.
    calls = [lambda: model[entry](*inputs).argmax(), device_runner(model, entry)]
    whole, device = take_turns(calls, replace(settings, seconds=8 * settings.seconds))
    times = profile(model, entry, settings.seconds)
    kernels = artifact.manifest.kernels
    in_linears = sum(
        each.seconds for each in times if kernels[each.dispatch.kernel].kind.startswith("linear_w")
    )
    # Timestamps slow a run down, so they only divide up the time of a run without them.
    linears = device * in_linears / sum(each.seconds for each in times)
    return {
        "step": entry,
        "tokens": rows,
        "dispatches": len(times),
        "ms": whole,
        "tokens/s": 1e3 * rows / whole,
        "host %": 100 * max(1 - device / whole, 0.0),
        "linears %": 100 * linears / whole,
        "linears ms": linears,
        "ggml's linears ms": peer.milliseconds,
        "speed-up": ratio(peer.milliseconds, linears),
    }


def _time_ggml(job: str, problems: list[Linear], settings: Settings) -> Outcome:
    engines = [
        Engine("ggml", partial(ggml.linears, problems, each), PEER_TOLERANCE) for each in (False, True)
    ]
    last = problems[-1]
    return fastest(job, engines, Linear(last.scheme, last.m, last.k, last.n).expected(), settings)["ggml"]


def _describe_memory(artifact: pipeline.Artifact, network: Any) -> str:
    megabytes = {
        kind: sum(buffer.size for buffer in artifact.manifest.buffers if buffer.kind == kind) / 1e6
        for kind in ("weights", "state", "arena")
    }
    # A tied embedding counts once.
    distinct = {each.qdata.numpy().tobytes(): each for each in network.parameters() if hasattr(each, "qdata")}
    packed = sum(each.numel() / 2 + each.scale.nbytes for each in distinct.values())
    return (
        f"Device memory: weights {megabytes['weights']:.1f} MB, cache {megabytes['state']:.1f} MB, arena "
        f"{megabytes['arena']:.1f} MB. The weights take {megabytes['weights'] * 1e6 / packed:.2f}× "
        "their packed codes and scales."
    )


def _time_starts(artifact: pipeline.Artifact, context: int, prompt: list[int]) -> list[float]:
    """Two new processes, one after the other, with caches that start empty."""
    with tempfile.TemporaryDirectory() as folder:
        artifact.save(path := Path(folder) / "model.vkm")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            return [pool.submit(_time_first_token, path, context, prompt).result() for _ in range(2)]


def _time_first_token(path: Path, context: int, prompt: list[int]) -> float:
    os.environ["XDG_CACHE_HOME"] = str(path.parent)
    start = time.perf_counter()
    with pipeline.load(path) as model:
        next(chat.Generator(model, context).continuation(prompt))
        return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder")
    parser.add_argument("--context", type=int, default=1024, help="the tokens that the cache holds")
    parser.add_argument(
        "--driver", type=Path, metavar="ICD.json", help="the one driver that every engine sees"
    )
    parser.add_argument("--seconds", type=float, default=3.0, help="how long to time each step")
    arguments = parser.parse_args()
    if arguments.driver:
        os.environ["VK_ICD_FILENAMES"] = os.environ["VK_DRIVER_FILES"] = str(arguments.driver.resolve())
    device = Device().info
    table = run(Settings(device.kind == "software", arguments.seconds), arguments.model, arguments.context)
    print(f"{machine.describe(device)}\n\n{table.markdown()}")
    return int(table.failed)


if __name__ == "__main__":
    sys.exit(main())
