"""What docs/artifact-format.md says of a call, in both runtimes. Other tests take `runtime` too."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pipeline._artifact.dtypes import ITEM_SIZES, numpy_dtype
from pipeline._artifact.manifest import Formula
from pipeline.runtime import Device
from pipeline_errors import ArtifactError, InputError
from support.broken import edited
from support.disguise import recorded
from support.handmade import BIAS, FIRST_TOTAL, accumulator, add, biased, passing, program, ranged, slot
from support.tools import run

X = np.arange(4, dtype=np.int32)


def counting(*shape):
    return np.arange(np.prod(shape), dtype=np.int32).reshape(shape)


def check_ranged(model, *shape):
    a = counting(*shape)
    y, count = model(a, 2 * a)
    assert_array_equal(y, 3 * a + BIAS[: a.size].reshape(shape), strict=True)
    assert count == a.size


def with_size_word(*formulas):
    """The second result is the last of these, which follow the twelve formulas of `ranged`."""
    entry = replace(ranged(), formulas=ranged().formulas + formulas)
    return program(edited(entry, "sizes.0.formula", len(entry.formulas) - 1))


def test_any_size_in_range_runs_in_any_order(runtime, device):
    model = runtime.load(program(ranged()), device)
    for shape in [(4, 16), (1, 2), (1, 2), (2, 7), (4, 2), (1, 16), (4, 16)]:
        check_ranged(model, *shape)


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ((5, 4), (5, 4), r"rows.*1\.\.4"),
        ((2, 1), (2, 1), r"columns.*2\.\.16"),
        ((2, 4), (2, 5), r"columns.*2\.\.16"),
        ((3, 3), (3, 3), "three rows of three are refused"),
        ((8,), (2, 4), "'a' has the wrong shape"),
    ],
)
def test_sizes_that_do_not_fit_are_named_and_harm_no_later_call(runtime, driver, a, b, message):
    model = runtime.load(program(ranged()))
    check_ranged(model, 2, 4)
    for _ in range(2):
        with pytest.raises(InputError, match=message):
            model(counting(*a), counting(*b))
    check_ranged(model, 2, 4)


def test_entry_points_that_share_the_arena_keep_their_own_sizes(runtime, device):
    other = edited(replace(ranged(), name="other"), "sizes.0.formula", 0)
    model = runtime.load(program(ranged(), other), device)
    for _ in range(2):
        check_ranged(model["main"], 2, 5)
        assert model["other"](counting(2, 5), counting(2, 5))[1] == 2


def test_the_barrier_of_a_skipped_variant_still_holds(runtime, driver, validation):
    entry = ranged()
    # It reads what the variants write.
    earlier = add(slot(3, 64), slot(3, 64), slot(6, 64))
    check_ranged(runtime.load(program(replace(entry, dispatches=(earlier, *entry.dispatches)))), 2, 4)
    assert not validation.take()


def test_work_and_copies_follow_the_calls_size(runtime, driver, monkeypatch):
    copied = recorded(monkeypatch, "vkCmdCopyBuffer", keep=lambda arguments: arguments[4].size)
    launched = recorded(monkeypatch, "vkCmdDispatch", keep=lambda arguments: arguments[1:])
    model = runtime.load(program(ranged()), Device(_staged=True))
    for shape, first_grid in [((1, 3), (3, 1, 1)), ((2, 5), (10, 1, 1))]:
        del copied[:], launched[:]
        check_ranged(model, *shape)
        assert launched == [first_grid, first_grid, (1, 1, 1)]
        assert sorted(copied) == [4, 4, *[4 * first_grid[0]] * 3]
    del launched[:]
    check_ranged(model, 2, 5)
    assert not launched


def test_a_long_call_is_cut_by_its_own_size(runtime, disguised, monkeypatch):
    formulas = (*ranged().formulas, Formula("constant", 5 * 10**8), Formula("multiply", 2, 12))
    entry = edited(replace(ranged(), formulas=formulas), "dispatches.2.flops", 32 * 10**9)
    entry = edited(entry, "dispatches.2.live_work", (13, 2))
    model = runtime.load(program(entry), disguised(kind="INTEGRATED_GPU"))
    submitted = recorded(monkeypatch, "vkQueueSubmit")
    for shape, count in [((2, 4), 1), ((4, 16), 2)]:
        submitted.clear()
        check_ranged(model, *shape)
        assert len(submitted) == count


@pytest.mark.parametrize(
    ("op", "left", "right", "value"),
    [
        ("divide", -7, 2, -4),
        ("divide", 7, -2, -4),
        ("divide", -8, -2, 4),
        ("divide", 7, 0, 0),
        ("subtract", 2, 7, -5),
        ("multiply", -3, 5, -15),
        ("minimum", -3, 5, -3),
        ("maximum", -3, 5, 5),
        ("add", 2**62, 2**62, None),
        ("subtract", -(2**63), 1, None),
        ("multiply", -(2**32), 2**32, None),
        ("divide", -(2**63), -1, None),
        ("add", 2**31, 2**31, None),
    ],
)
def test_the_arithmetic_of_sizes(runtime, driver, op, left, right, value):
    model = runtime.load(
        with_size_word(Formula("constant", left), Formula("constant", right), Formula(op, 12, 13))
    )
    if value is None:
        with pytest.raises(ArtifactError, match="damaged"):
            model(counting(2, 2), counting(2, 2))
    else:
        assert model(counting(2, 2), counting(2, 2))[1] == value


@pytest.mark.parametrize("address", ["outputs.0.ranges.0.formula", "dispatches.2.live_grid.1"])
@pytest.mark.parametrize("formula", [2, 4], ids=["large", "negative"])
def test_a_size_past_its_limit_is_damage(runtime, driver, address, formula):
    with pytest.raises(ArtifactError, match="damaged"):
        runtime.load(program(edited(ranged(), address, formula)))(counting(2, 4), counting(2, 4))


def test_int32_stands_for_int64(runtime, device):
    x = np.array([-(2**31), -1, 0, 2**31 - 1])
    assert_array_equal(runtime.load(program(passing((4,), np.int64)), device)(x.astype("i4")), x, strict=True)
    with pytest.raises(InputError, match=r"wrong type: expected int32\[4\], got int64\[4\]"):
        runtime.load(program(biased()), device)(x)


def test_every_type_and_the_smallest_shapes_keep_their_bytes(runtime, device):
    arrays = [np.array([[1, 0, 1]] * 3).astype(numpy_dtype(name)) for name in ITEM_SIZES]
    arrays += [np.full(shape, 5, np.float32) for shape in [(), (0,), (2, 0, 3)]]
    entries = (replace(passing(x.shape, x.dtype), name=str(n)) for n, x in enumerate(arrays))
    model = runtime.load(program(*entries), device)
    for x in arrays:
        y = model(x)
        assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, x.shape, x.tobytes())
    with pytest.raises(InputError, match=r"takes \(int32\[5\]\).*\n  0\(x: bool\[3x3\]\)"):
        model(np.ones(5, np.int32))


def test_each_model_keeps_and_resets_its_own_state(runtime, device):
    model, other = runtime.load(accumulator(), device), runtime.load(accumulator(), device)
    model["step"](X)
    assert_array_equal(model["step"](X), FIRST_TOTAL + 2 * X)
    assert_array_equal(other["peek"](), FIRST_TOTAL)
    model.reset()
    assert_array_equal(model["peek"](), FIRST_TOTAL)


def test_the_vulkan_library_is_found_by_androids_name(driver, c_runtime, tmp_path, monkeypatch):
    """A file that is no library hides the usual name."""
    (tmp_path / "libvulkan.so.1").write_text("not a library" * 10)
    shutil.copy(next(Path("/usr/lib").glob("*/libvulkan.so.1")), tmp_path / "libvulkan.so")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    accumulator().save("model.vkm")
    script = "import pipeline.runtime as runtime; print(runtime.load('model.vkm')['peek']())"
    assert run(sys.executable, "-c", script) == f"{FIRST_TOTAL}\n"
    run(c_runtime.command, "model.vkm", "out")
    assert_array_equal(np.load("out/0.npy"), FIRST_TOTAL)
