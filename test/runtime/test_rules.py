"""The rules for drivers that report what is not so, and turning features off."""

import json
from dataclasses import asdict

import pytest

import pipeline
from backend.harness import compiled
from backend.linears import Linear
from pipeline._artifact.manifest import KernelInfo
from pipeline._driver.options import Options
from pipeline._driver.targets import kernel_options
from pipeline._runtime.features import AMD_CORES, SHADER_FEATURES
from pipeline._runtime.rules import RULES
from pipeline.runtime import Device, devices
from pipeline_errors import DeviceError, UsageError
from pipeline_kernels import resolve_target
from support.command import command
from support.disguise import Disguise
from support.drivers import LAVAPIPE_26
from support.handmade import needing
from support.tools import ROOT

DEMO, VARIABLE = ROOT / "examples/demo.mlir", "PIPELINE_DISABLE_FEATURES"
MATRICES = ("cooperative_matrix", "matrix_attention")
NEWER_FIELDS = "max_workgroup_subgroups cores subgroups_per_core has_mixed_dot rules disabled avoided"


def gpu(vendor, driver=b"any", least=32, mixed_dot=True, **others):
    properties = {
        "DriverProperties": {"driverName": driver + b"\0"},
        "SubgroupSizeControlProperties": {"minSubgroupSize": least, "requiredSubgroupSizeStages": 0x20},
        "ShaderIntegerDotProductProperties": {
            "integerDotProduct4x8BitPackedMixedSignednessAccelerated": mixed_dot
        },
    }
    extension = {0x10DE: Disguise.counts_cores_by, 0x1002: AMD_CORES}.get(vendor, "")
    return Disguise(vendor=vendor, counts_cores_by=extension, properties=properties | others)


RDNA2 = gpu(0x1002, b"AMD proprietary driver", mixed_dot=False)
ARC_A = gpu(0x8086, least=8)
TURING = gpu(0x10DE, ShaderSMBuiltinsPropertiesNV={"shaderWarpsPerSM": 32})
MOLTEN_VK = gpu(0x106B, SubgroupSizeControlProperties={"minSubgroupSize": 4})


@pytest.fixture
def open_as(use_driver, monkeypatch):
    """Opens a lavapipe that has matrices, in a disguise."""
    use_driver(LAVAPIPE_26, validate=False)
    return lambda disguise: disguise.wear(monkeypatch) or Device()


def target_for(described):
    return kernel_options(Options(target=described, tuning=False)).target


@pytest.mark.parametrize(
    ("disguise", "rules", "loads", "compiles_for"),
    [
        (RDNA2, ["amd-matrices"], (), ()),
        (gpu(0x1002, b"AMD open-source driver", mixed_dot=False), ["amd-matrices"], (), ()),
        (gpu(0x1002, b"AMD proprietary driver"), [], MATRICES, MATRICES),
        (gpu(0x1002, b"radv", mixed_dot=False), [], MATRICES, MATRICES),
        (ARC_A, ["intel-matrices"], MATRICES, ()),
        (gpu(0x8086, least=16), [], MATRICES, MATRICES),
        (TURING, ["turing-attention"], MATRICES[:1], MATRICES[:1]),
        (gpu(0x10DE), [], MATRICES, MATRICES),
    ],
)
def test_a_rule_keeps_matrices_from_its_devices_alone(runtime, open_as, disguise, rules, loads, compiles_for):
    device = open_as(disguise)
    assert list(device.info.rules) == rules
    target = target_for("auto")
    assert target.features.intersection(MATRICES) == set(compiles_for)
    assert bool(target.matrices) == bool(compiles_for)
    runtime.load(needing(*loads), device)
    for feature in set(MATRICES).difference(loads):
        with pytest.raises(DeviceError, match=rf"the feature {feature} \(it is turned off\)"):
            runtime.load(needing(feature), device)


def test_apples_subgroups_are_32_wide_and_intels_on_a_mac_are_not(runtime, open_as):
    artifact = needing(min_subgroup=32)
    runtime.load(artifact, open_as(MOLTEN_VK))
    assert target_for("auto").subgroup == 32
    with pytest.raises(DeviceError, match=r"32 invocations in a subgroup \(it has 4\)"):
        runtime.load(artifact, open_as(gpu(0x8086, least=4)))


def test_a_kernel_that_asks_for_a_subgroup_size_may_have_only_so_many(runtime, open_as):
    control = {"maxComputeWorkgroupSubgroups": 2, "requiredSubgroupSizeStages": 0x20}
    device = open_as(gpu(0x8086, SubgroupSizeControlProperties=control))
    runtime.load(needing(kernels=(KernelInfo("add", 32),)), device)
    with pytest.raises(DeviceError, match=r"4 subgroups in a workgroup \(it has 2\)"):
        runtime.load(needing(kernels=(KernelInfo("add", 32, subgroup=8),)), device)


@pytest.mark.parametrize("disguise", [RDNA2, ARC_A, MOLTEN_VK, gpu(0x10DE)])
def test_a_record_that_was_saved_before_the_rules_gets_them(open_as, disguise, monkeypatch, tmp_path):
    expected = target_for(open_as(disguise).info)
    with monkeypatch.context() as patch:
        patch.setattr("pipeline._runtime.rules.RULES", ())
        record = asdict(devices()[0])
    record = {name: value for name, value in record.items() if name not in NEWER_FIELDS.split()}
    record["features"] = [name for name in record["features"] if name != "matrix_attention"]
    (tmp_path / "old.json").write_text(json.dumps([record]))
    found = target_for(tmp_path / "old.json")
    for field in ("features", "matrices", "subgroup"):
        assert getattr(found, field) == getattr(expected, field)


def test_a_saved_record_keeps_its_rules_and_may_take_back_a_slow_feature(open_as, tmp_path):
    file = tmp_path / "device.json"
    for disguise in (TURING, ARC_A):
        open_as(disguise)
        file.write_text(command("devices", "--json").succeeded())
        assert target_for(file) == target_for("auto")
    file.write_text(json.dumps(json.loads(file.read_text())[0] | {"avoided": []}))
    assert target_for(file).matrices


def test_the_list_of_devices_gives_the_reasons(open_as):
    open_as(ARC_A)
    lines = command("devices", "--disable-feature", "int64").succeeded().splitlines()
    assert lines[-4:] == [
        "Device 0:",
        "  Rule intel-matrices: Before Xe2, Intel's cooperative matrices are slower than plain arithmetic",
        "  Turned off: int64",
        "  Not compiled for: cooperative_matrix",
    ]


def test_the_manual_lists_each_rule():
    text = (ROOT / "docs/support.md").read_text()
    assert all(f"| `{rule.name}` |" in text for rule in RULES)


def test_the_compiler_and_the_runtime_lose_the_same_features(use_driver, monkeypatch):
    use_driver(LAVAPIPE_26, validate=False)
    whole = Device().info
    for name in SHADER_FEATURES:
        expected = resolve_target(asdict(Device(disable_features=[name]).info))
        assert name not in expected.features
        with monkeypatch.context() as patch:
            patch.setenv(VARIABLE, name)
            assert target_for(whole) == target_for("auto") == expected


def test_the_c_runtime_loses_the_same_features(c_runtime, open_as, monkeypatch):
    device, open_device = open_as(Disguise(keeps_small_halves=True)), c_runtime.open_device

    def open_without(*arguments):
        opened = open_device(*arguments)
        c_runtime.check(c_runtime.lib.vkm_device_disable_features(opened, name.encode()))
        return opened

    monkeypatch.setattr(c_runtime, "open_device", open_without)
    artifact = needing(*sorted(set(device.info.features).intersection(SHADER_FEATURES)))
    for name in ("float16", "vulkan_memory_model", "int64"):
        with pytest.raises(DeviceError) as in_c:
            c_runtime.load(artifact, device)
        with pytest.raises(DeviceError) as in_python:
            pipeline.load(artifact, Device(disable_features=[name]))
        assert str(in_c.value).rpartition("--target")[2] == str(in_python.value).rpartition("--target")[2]


def test_commands_compile_and_load_without_a_feature(driver, tmp_path):
    file, off = tmp_path / "demo.vkm", ("--disable-feature", "preserve_infinity")
    command("compile", DEMO, "-o", file).succeeded()
    command("run", file, *off).refused("the feature preserve_infinity (it is turned off)")
    command("run", file).succeeded()
    command("run", DEMO, *off).succeeded()
    command("compile", DEMO, "-o", file, "--target", "amd", *off).succeeded()
    assert "preserve_infinity" not in pipeline.Artifact.read(file).manifest.features


def test_a_winner_on_matrices_gives_way_to_the_default_without_them():
    winner = {"variant": "matrix", "rows": 1, "columns": 1}
    tuned, default = (
        compiled(Linear("w8a8", 40, 64, 32).module(), "navi31,no-cooperative_matrix", config)
        for config in (winner, None)
    )
    assert tuned.shaders == default.shaders


def test_ir_that_was_begun_with_a_feature_cannot_go_on_without(monkeypatch):
    module = pipeline.lower(DEMO, "dispatches", target="amd")
    monkeypatch.setenv(VARIABLE, "int8_dot")
    with pytest.raises(UsageError, match="compiled in part with int8_dot, which is turned off"):
        pipeline.compile(module)


def test_a_misspelt_feature_is_an_error_wherever_it_is(driver, monkeypatch):
    message = "there is no feature named 'coopmat'. Choose from int8, "
    command("devices", "--disable-feature", "int8,coopmat").refused(message)
    with pytest.raises(UsageError, match=message):
        Device(disable_features=["coopmat"])
    monkeypatch.setenv(VARIABLE, "coopmat")
    for use in (devices, lambda: pipeline.compile(DEMO, target="portable")):
        with pytest.raises(UsageError, match=f"{VARIABLE}: {message}"):
            use()
