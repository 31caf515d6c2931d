"""Programs that the tests need but the product does not."""

import importlib.util
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def missing(what):
    """CI installs everything, so there a missing tool is a failure. Elsewhere the test skips."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"{what} is not installed", pytrace=False)
    pytest.skip(f"{what} is not installed")


def require_program(name):
    return shutil.which(name) or missing(name)


def run(*arguments, **options):
    result = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def require_module(name):
    if importlib.util.find_spec(name) is None:
        missing(name)


def validate_shaders(shaders, with_matrices=False):
    """Fails unless `spirv-val` accepts each binary. Cooperative matrices need a newer one than Debian's."""
    command = [require_program("spirv-val"), "--target-env", "vulkan1.1", "-"]
    if with_matrices:
        command = [
            require_program(ROOT / ".tools/lavapipe26/bin/spirv-val"),
            "--target-env",
            "vulkan1.2",
            "-",
        ]
    for shader in shaders:
        result = subprocess.run(command, input=bytes(shader), capture_output=True)
        assert result.returncode == 0, result.stderr.decode()
