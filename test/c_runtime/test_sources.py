"""The C sources agree with the Python runtime's tables, and depend on each other one way."""

import re
from graphlib import TopologicalSorter

import pytest

from pipeline._c_runtime import SOURCES
from pipeline._c_runtime.generate import generated_files


@pytest.mark.parametrize("name", generated_files())
def test_a_generated_file_is_current(name):
    assert (SOURCES / name).read_text() == generated_files()[name], (
        "run python -m pipeline._c_runtime.generate"
    )


def test_no_files_call_or_include_each_other_in_a_circle():
    texts = {path.name: path.read_text() for path in SOURCES.glob("src/*.[ch]")}
    texts = {name: re.sub(r'/\*.*?\*/|"vkm_\w+"', "", text, flags=re.DOTALL) for name, text in texts.items()}
    homes = {
        function: name
        for name, text in texts.items()
        for function in re.findall(r"^\w[^(;\n]*\b(vkm_\w+)\([^;{]*\{", text, re.MULTILINE)
    }
    # A macro counts as the functions that it calls.
    for macro, function in [("FAIL", "vkm_fail"), ("CALL", "vkm_succeeded"), ("CREATE", "vkm_succeeded")]:
        homes[macro] = homes[function]
    needs = {name: set(re.findall(r'#include "(.*)"', text)) for name, text in texts.items()}
    for name in (name for name in texts if name.endswith(".c")):
        needs[name] |= {homes[word] for word in re.findall(r"\w+", texts[name]) if word in homes} - {name}
    assert {"choice.c", "features.c", "device.h"} <= needs["device.c"]
    TopologicalSorter(needs).prepare()
