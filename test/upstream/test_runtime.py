"""Behaviour of the Vulkan binding, layer and drivers that the runtime works around."""

import pytest

from pipeline._runtime.vulkan import vk
from pipeline.runtime import Device, devices
from pipeline_errors import DeviceError
from support.drivers import LAVAPIPE_26, RADV


def test_the_binding_has_no_number_for_full_subgroups():
    assert not isinstance(
        getattr(vk, "VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT", None), int
    )


def test_radv_without_hardware_cannot_make_a_fence(use_driver):
    use_driver(RADV, validate=False)
    with pytest.raises(DeviceError, match="vkCreateFence"):
        _ = Device()._gpu._fences


def test_cooperative_matrices_are_hidden_only_from_a_layer_that_rejects_them(
    use_driver, validation, monkeypatch
):
    use_driver(LAVAPIPE_26)
    is_hidden = "cooperative_matrix" not in devices()[0].features
    monkeypatch.setattr("pipeline._runtime.adapter._VALIDATION", "no such layer")
    assert "cooperative_matrix" in Device().info.features
    assert ("unknown VkStructureType" in validation.take()) == is_hidden
