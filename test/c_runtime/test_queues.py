"""Both runtimes take the same queue."""

from itertools import chain
from pathlib import Path

import pytest

from pipeline._c_runtime import SOURCES
from pipeline._runtime.adapter import choose_adapter
from pipeline._runtime.vulkan import vk
from support.disguise import Intercepted
from support.tools import require_program, run

# A family's flags, and the valid bits of its timestamps.
GENERAL, COMPUTE, UNTIMED, TRANSFER = (7, 64), (6, 64), (6, 0), (4, 64)


@pytest.fixture(scope="module")
def chosen_queue(tmp_path_factory):
    program = tmp_path_factory.mktemp("queues") / "chosen_queue"
    units = [
        Path(__file__).with_name("chosen_queue.c"),
        *(SOURCES / f"src/{x}.c" for x in ("choice", "base", "driver")),
    ]
    run(require_program("gcc"), "-I", SOURCES / "include", "-I", SOURCES / "src", *units, "-o", program)
    return program


@pytest.mark.parametrize(
    ("families", "expected"),
    [
        ([GENERAL, TRANSFER, COMPUTE, COMPUTE], 2),
        ([TRANSFER, GENERAL, GENERAL], 1),
        ([GENERAL, UNTIMED], 0),
        ([TRANSFER, UNTIMED], 1),
    ],
)
def test_a_queue_that_only_computes_is_preferred(families, expected, chosen_queue, driver, monkeypatch):
    def list_families(device, count, found):
        count[0] = len(families)
        if found:
            found[0 : len(families)] = [(flags, 1, bits) for flags, bits in families]

    monkeypatch.setattr(vk, "lib", Intercepted(vkGetPhysicalDeviceQueueFamilyProperties=list_families))
    assert choose_adapter(None).queue_family == expected
    assert run(chosen_queue, *map(str, chain(*families))) == str(expected)
