"""IREE's CPU back end. It carries an LLVM of its own, so it runs in other processes."""

import subprocess
import sys
from pathlib import Path

import numpy as np

from support.tools import require_module

_CPU = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=generic",
)


def _iree(tool, *arguments):
    require_module("iree")
    subprocess.run([Path(sys.executable).with_name(f"iree-{tool}"), *arguments], check=True)


def compile_for_iree(module, folder):
    (folder / "plain.mlir").write_text(str(module))
    _iree("compile", folder / "plain.mlir", *_CPU, "-o", folder / "plain.vmfb")
    return folder / "plain.vmfb"


def run_on_iree(compiled, name, inputs, count):
    outputs = [compiled.with_name(f"out{position}.npy") for position in range(count)]
    flags = [f"--output=@{path}" for path in outputs]
    for position, array in enumerate(inputs):
        np.save(path := compiled.with_name(f"in{position}.npy"), np.asarray(array, order="C"))
        flags.append(f"--input=@{path}")
    _iree("run-module", f"--module={compiled}", f"--function={name}", "--device=local-sync", *flags)
    return [np.load(path) for path in outputs]
