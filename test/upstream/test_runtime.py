"""Behaviour of the Vulkan binding, layer and drivers that the runtime works around."""

import subprocess
import sys

import pytest

from pipeline._runtime.vulkan import vk
from pipeline.runtime import Device, devices
from pipeline_errors import DeviceError
from support.drivers import LAVAPIPE_26, RADV
from support.handmade import counting_lanes


@pytest.mark.parametrize("flag", ["SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS", "CREATE_DISPATCH_BASE"])
def test_the_binding_has_no_number_for_a_flag(flag):
    assert not isinstance(getattr(vk, f"VK_PIPELINE_{flag}_BIT", None), int)


def test_lavapipe_runs_16_lanes_where_it_reports_32(use_driver, monkeypatch, tmp_path):
    use_driver(LAVAPIPE_26, validate=False)
    monkeypatch.setenv("LP_NATIVE_VECTOR_WIDTH", "1024")
    counting_lanes(32).save(tmp_path / "lanes.vkm")
    script = """
import sys, pipeline
model = pipeline.load(sys.argv[1])
print(model.device.info.subgroup_size, model.device.info.min_subgroup_size, *set(model([1] * 32)))
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "lanes.vkm"]) == b"32 16 16\n"


def test_radv_without_hardware_cannot_make_a_fence(use_driver):
    use_driver(RADV, validate=False)
    with pytest.raises(DeviceError, match="vkCreateFence"):
        _ = Device()._gpu._fences


def test_cooperative_matrices_are_hidden_only_from_a_layer_that_rejects_them(
    use_driver, validation, monkeypatch
):
    use_driver(LAVAPIPE_26)
    is_hidden = "cooperative_matrix" not in devices()[0].features
    monkeypatch.setattr("pipeline._runtime.adapter.VALIDATION_LAYER", "no such layer")
    assert "cooperative_matrix" in Device().info.features
    assert ("unknown VkStructureType" in validation.take()) == is_hidden
