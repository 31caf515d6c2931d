"""One linear under two configurations: flat against 2-D dispatch, and 16 against 32-bit indices."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import pipeline
from benchmarks.engines.ours import linear_source
from benchmarks.linear import OUR_TOLERANCE
from benchmarks.problem import Linear
from benchmarks.table import Row, Table
from benchmarks.trial import TrialSettings, relative_error, take_turns
from pipeline._driver.compilation import Compilation
from pipeline._driver.options import AnyTarget, Options

Shape = tuple[int, int, int]

RAGGED_SHAPES = ((1, 1000, 333), (3, 1024, 4100), (37, 1000, 333), (130, 512, 1030), (1025, 256, 36))
# Every index of the first three fits 16 bits.
SMALL_SHAPES = ((1, 256, 248), (32, 192, 256), (128, 128, 384), (128, 384, 1536))

# A GPU's usual shape of work, so that the two grids differ in nothing else.
_SIDE = 4
_TILES = {
    "variant": "registers",
    "rows": _SIDE,
    "columns": _SIDE,
    "lanes": 1,
    "workgroup": 64,
    "uniform_rows": False,
}


def grids(shapes: Sequence[Shape], settings: TrialSettings) -> Table:
    table = Table("Linear against 2-D dispatch, with 4×4 tiles and workgroups of 64")
    for linear in (Linear("w8", *shape) for shape in shapes):
        flat, square = (_build(linear, _TILES | {"square_grid": is_square}) for is_square in (False, True))
        flat_time, square_time = _race(linear, (flat, square), settings, table)
        row: Row = {
            "linear": str(linear),
            "idle, linear": _idle(linear, flat),
            "idle, 2-D": _idle(linear, square),
        }
        table.rows.append(
            row | {"ms, linear": flat_time, "ms, 2-D": square_time, "speed-up": square_time / flat_time}
        )
    table.notes.append("An invocation is idle if its whole tile lies outside the result.")
    return table


def indices(shapes: Sequence[Shape], settings: TrialSettings) -> Table:
    table = Table("16 against 32-bit indices, with the default tiles")
    for linear in (Linear("w8", *shape) for shape in shapes):
        narrow, wide = (_build(linear, {"narrow_indices": is_narrow}) for is_narrow in (True, False))
        narrow_time, wide_time = _race(linear, (narrow, wide), settings, table)
        row: Row = {"linear": str(linear), "ms, 16-bit": narrow_time, "ms, 32-bit": wide_time}
        table.rows.append(row | {"speed-up": wide_time / narrow_time})
        if narrow.shaders == wide.shaders:
            table.notes.append(
                f"No index of {linear} can be narrowed on this device, so both ran the same code."
            )
    return table


def compile_with(linear: Linear, changes: dict[str, object], target: AnyTarget = "auto") -> Compilation:
    """A compilation that makes these changes to the kernel's configuration, as far as they are legal."""
    compilation = Compilation(linear_source(linear), Options(target=target, tuning=False))
    compilation.kernel_options = replace(compilation.kernel_options, tuning={"*": changes})
    return compilation


def _build(linear: Linear, changes: dict[str, object]) -> pipeline.Artifact:
    return compile_with(linear, changes).artifact()


def _idle(linear: Linear, artifact: pipeline.Artifact) -> str:
    manifest = artifact.manifest
    (dispatch,) = (tunable for tunable in manifest.entry_points[0].dispatches if tunable.problem)
    launched = math.prod(dispatch.grid) * manifest.kernels[dispatch.kernel].workgroup
    needed = math.ceil(linear.m / _SIDE) * math.ceil(linear.n / _SIDE)
    return f"{launched - needed:,} of {launched:,}"


def _race(
    linear: Linear, builds: Sequence[pipeline.Artifact], settings: TrialSettings, table: Table
) -> list[float]:
    """The milliseconds of each, host to host."""
    models = [pipeline.load(built) for built in builds]
    for model in models:
        if not (error := relative_error(model(linear.x), linear.expected())) <= OUR_TOLERANCE:
            table.failed = True
            table.notes.append(f"Wrong result on {linear}: relative error {error:.2g}")
    return take_turns([partial(model, linear.x) for model in models], settings)
