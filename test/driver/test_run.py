from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import pipeline
from support.command import command
from support.drivers import CHOSEN
from support.programs import DEMO, GATHER, SUBTRACT, TOTAL, identity, saved


@pytest.fixture(params=["0", "reference"])
def device(request, driver):
    return request.param


def results(*arguments):
    command("run", *arguments, "--outputs", "out.npz").succeeded()
    with np.load("out.npz") as archive:
        return dict(archive)


@pytest.mark.parametrize("keys", [("a", "b"), ("arr_0", "arr_1"), ("a", "arr_1")])
def test_inputs_go_by_name_or_position_whatever_their_order(keys, device):
    np.savez_compressed("in.npz", **{keys[1]: np.float32([1, 2]), keys[0]: np.float32([10, 20])})
    outputs = results(saved(SUBTRACT), "--shape", "a=2", "--shape", "b=2", "-i", "in.npz", "--device", device)
    assert {name: array.tolist() for name, array in outputs.items()} == {"file": [9, 18]}


@pytest.mark.parametrize(
    ("element", "dtype"),
    [("bf16", ml_dtypes.bfloat16), ("f8E5M2", ml_dtypes.float8_e5m2), ("i4", ml_dtypes.int4)],
)
@pytest.mark.parametrize("wide", [False, True])
def test_narrow_types_cross_an_npz(element, dtype, wide):
    values = np.array([-3, 0, 7]).astype(dtype)
    np.savez("in.npz", values.astype(np.float32) if wide else values)
    outputs = results(saved(identity(f"tensor<3x{element}>")), "-i", "in.npz", "--device", "reference")
    assert outputs["arr_0"].view(dtype).astype(int).tolist() == [-3, 0, 7]


def test_a_wider_type_must_hold_exact_values():
    np.savez("in.npz", np.int8([9]))
    model = saved(identity("tensor<1xi4>"))
    command("run", model, "-i", "in.npz", "--device", "reference").refused("expected int4[1], got int8[1]")


def test_fortran_order_and_big_endian_inputs(device):
    values = np.arange(6).reshape(2, 3)
    np.savez("in.npz", np.asfortranarray(values.astype(">f4")))
    outputs = results(saved(identity("tensor<2x3xf32>")), "-i", "in.npz", "--device", device)
    np.testing.assert_array_equal(outputs["arr_0"], values.astype(np.float32), strict=True)


def test_made_up_inputs_follow_the_seed(driver):
    first, other = results(DEMO)["y"], results(DEMO, "--seed", 1)["y"]
    np.testing.assert_allclose(results(DEMO, "--device", "reference")["y"], first, rtol=1e-5)
    assert not np.allclose(first, other)


def test_made_up_indices_are_in_range(device):
    assert results(saved(GATHER), "--device", device)["arr_0"].shape == (5,)


def test_an_index_out_of_range_writes_nothing(device):
    np.savez("in.npz", np.ones(3, "f"), np.array([0, 1, 2, 3, 0]))
    command("run", saved(GATHER), "-i", "in.npz", "-o", "out.npz", "--device", device).refused("out of range")
    assert not Path("out.npz").exists()


def test_json_has_no_bare_infinity():
    np.savez("in.npz", np.float32([1.5, np.inf, np.nan]))
    model = saved(identity("tensor<3xf32>"))
    report = command("run", model, "-i", "in.npz", "--device", "reference", "--json").json()
    assert report["outputs"] == [
        {"name": "arr_0", "dtype": "float32", "shape": [3], "values": [1.5, "inf", "nan"]}
    ]


def test_an_entry_point_by_name(device):
    assert results(saved(TOTAL), "--entry", "read", "--device", device)["arr_0"].tolist() == [10, 20]
    command("run", "model.mlir", "--entry", "write", "--device", device).refused(
        "add(x: float32[2])", "read()"
    )


def test_the_reference_keeps_state_as_a_device_does(device):
    source = saved(TOTAL)
    with pipeline.load(source if device == "reference" else pipeline.compile(source), device) as model:
        assert model(x=np.float32([1, 2])).tolist() == [11, 22]
        model["add"]([1, 2])
        assert model["read"]().tolist() == model.state()["total"].tolist() == [12, 24]
        model.reset()
        assert model().tolist() == [10, 20]


def test_inspect(no_driver):
    command("compile", DEMO).succeeded()
    report, text = command("inspect", "demo.vkm", "--json").json(), command("inspect", "demo.vkm").succeeded()
    (entry,) = report["entry_points"]
    assert entry["inputs"] == [{"name": "x", "dtype": "float32", "shape": [2, 16]}]
    assert sum("linear" in dispatch["kind"] for dispatch in entry["dispatches"]) == 2
    assert report["weight_bytes"] >= 16 * 8 + 8 * 4 // 2 and report["arena_bytes"] >= 2 * 20 * 4
    assert "x: float32[2x16]" in text and all(dispatch["name"] in text for dispatch in entry["dispatches"])


def test_bench(driver):
    report = command("bench", DEMO, "--seconds", 0, "--profile", "--json").json()
    (entry,) = report["entry_points"]
    assert 0 < entry["host_to_host"]["minimum"] <= entry["host_to_host"]["median"]
    dispatches = pipeline.compile(DEMO).manifest.entry_points[0].dispatches
    for timed, dispatch in zip(entry["dispatches"], dispatches, strict=True):
        assert timed["gflops"] * timed["seconds"] * 1e9 == pytest.approx(dispatch.flops)
        assert timed["share_of_ceiling"] >= timed["gflops"] / report["ceilings"]["gflops"]


def test_bench_times_every_entry_point(driver):
    text = command("bench", saved(TOTAL), "--seconds", 0, "--profile").succeeded()
    assert text.count("host to host") == 2 and "GFLOP/s" in text


def test_devices(driver):
    best = command("devices", "--json").json()[0]
    maker = best["name"].split()[0]
    assert CHOSEN or (maker, best["kind"]) == ("llvmpipe", "software")
    assert maker in command("devices").succeeded()
    command("run", DEMO, "--device", maker.swapcase()).succeeded()


def test_an_artifact_keeps_its_precision(driver):
    command("compile", DEMO, "--precision", "f16").succeeded()
    command("run", "demo.vkm", "--precision", "f32").refused("was compiled with --precision f16")


def test_saved_results_of_made_up_inputs_are_called_so():
    outcome = command("run", DEMO, "--device", "reference", "--outputs", "out.npz")
    assert "inputs made up from seed 0" in outcome.stderr
