"""The size of the C runtime, and what its call adds to Vulkan's own cost."""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import pipeline
from benchmarks.engines.ours import linear_source
from benchmarks.problem import Linear
from benchmarks.table import Table

SOURCES = Path(pipeline.__file__).with_name("_c_runtime")


def run() -> Table:
    table = Table("Calling a model of 1 dispatch from C")
    with TemporaryDirectory() as folder:

        def shell(*words: object) -> str:
            return subprocess.check_output(list(map(str, words)), cwd=folder, text=True)

        pipeline.compile(linear_source(Linear("w8", 1, 4, 4)), tuning=False).save(Path(folder, "model.vkm"))
        for shared, name in (("ON", "libvkm.so"), ("OFF", "libvkm.a")):
            shell("cmake", SOURCES, f"-DBUILD_SHARED_LIBS={shared}")
            shell("cmake", "--build", ".")
            table.notes.append(f"{name} takes {Path(folder, name).stat().st_size:,} bytes.")
        includes = [f"-I{SOURCES / part}" for part in ("include", "src")]
        shell("cc", "-O2", *includes, Path(__file__).with_name("c_call.c"), "libvkm.a", "-ldl", "-pthread")
        bare, call = map(float, shell("./a.out", "model.vkm").split())
    for name, microseconds in (("bare submit and wait", bare), ("vkm_model_run", call)):
        table.rows.append({"call": name, "µs": microseconds, "ratio": microseconds / bare})
    return table
