"""Vulkan's optional features: which a device has, and the structures that turn them on."""

from dataclasses import dataclass

from pipeline._runtime.vulkan import Handle, call, chain, vk

Version = tuple[int, int]

# A device that offers this extension, as MoltenVK does, may be opened only with it.
PORTABILITY_SUBSET = "VK_KHR_portability_subset"
# This extension has no features to turn on, and is part of Vulkan 1.2.
FLOAT_CONTROLS = "VK_KHR_shader_float_controls"
SIZE_CONTROL = "VK_EXT_subgroup_size_control"
MATRICES = "VK_KHR_cooperative_matrix"
DOT_PRODUCT = "VK_KHR_shader_integer_dot_product"
# These only describe the device.
DRIVER_PROPERTIES = "VK_KHR_driver_properties"
AMD_CORES = "VK_AMD_shader_core_properties"
NVIDIA_CORES = "VK_NV_shader_sm_builtins"

# The features that an artifact may need. Those that no group below has follow from a device's properties.
SHADER_FEATURES = (
    "int8", "int16", "int64", "float16", "float64", "storage8", "storage16", "int8_dot",
    "vulkan_memory_model", "cooperative_matrix", "subgroup_shuffle", "subgroup_arithmetic",
    "preserve_infinity", "round_float16", "exact_float16", "exact_division", "long_loops",
    "matrix_attention",
)  # fmt: skip
# A feature is turned off along with its prerequisite, which has an earlier row if it has one.
PREREQUISITES = {
    "round_float16": "float16",
    "exact_float16": "round_float16",
    "int8_dot_accelerated": "int8_dot",
    "cooperative_matrix": "vulkan_memory_model",
    "matrix_attention": "cooperative_matrix",
}


@dataclass(frozen=True)
class FeatureGroup:
    """A structure of features. A device has it from version `core`, or through the extension."""

    structure: str
    extension: str
    core: Version | None
    # Our name for each member that we use.
    members: dict[str, str]


# Our name for each member of `VkPhysicalDeviceFeatures` that we use.
CORE_MEMBERS = {"int16": "shaderInt16", "int64": "shaderInt64", "float64": "shaderFloat64"}
GROUPS = (
    FeatureGroup(
        "16BitStorageFeatures", "VK_KHR_16bit_storage", (1, 1), {"storage16": "storageBuffer16BitAccess"}
    ),
    FeatureGroup(
        "8BitStorageFeatures", "VK_KHR_8bit_storage", (1, 2), {"storage8": "storageBuffer8BitAccess"}
    ),
    FeatureGroup(
        "ShaderFloat16Int8Features",
        "VK_KHR_shader_float16_int8",
        (1, 2),
        {"float16": "shaderFloat16", "int8": "shaderInt8"},
    ),
    FeatureGroup(
        "VulkanMemoryModelFeatures",
        "VK_KHR_vulkan_memory_model",
        (1, 2),
        {"vulkan_memory_model": "vulkanMemoryModel", "device_scope": "vulkanMemoryModelDeviceScope"},
    ),
    FeatureGroup(
        "ShaderIntegerDotProductFeatures",
        DOT_PRODUCT,
        (1, 3),
        {"int8_dot": "shaderIntegerDotProduct"},
    ),
    FeatureGroup(
        "SubgroupSizeControlFeatures",
        SIZE_CONTROL,
        (1, 3),
        {"subgroup_size_control": "subgroupSizeControl", "full_subgroups": "computeFullSubgroups"},
    ),
    FeatureGroup(
        "CooperativeMatrixFeaturesKHR",
        MATRICES,
        None,
        {"cooperative_matrix": "cooperativeMatrix"},
    ),
)
# For `inspect`, so the C runtime does not turn it on.
_STATISTICS = FeatureGroup(
    "PipelineExecutablePropertiesFeaturesKHR",
    "VK_KHR_pipeline_executable_properties",
    None,
    {"statistics": "pipelineExecutableInfo"},
)


class Features:
    """Those of the features that we can use which one device has."""

    def __init__(self, physical_device: Handle, version: Version, offered_extensions: list[str]) -> None:
        def is_core(group: FeatureGroup) -> bool:
            return group.core is not None and version >= group.core

        groups = [
            group
            for group in (*GROUPS, _STATISTICS)
            if is_core(group) or group.extension in offered_extensions
        ]
        core = vk.VkPhysicalDeviceFeatures2()
        structures = [_structure(group) for group in groups]
        call("vkGetPhysicalDeviceFeatures2", physical_device, chain(core, *structures))
        self.names = [name for name, member in CORE_MEMBERS.items() if getattr(core.features, member)]
        plain = [PORTABILITY_SUBSET] if version >= (1, 2) else [PORTABILITY_SUBSET, FLOAT_CONTROLS]
        self.extensions = [name for name in plain if name in offered_extensions]
        self._members: list[tuple[FeatureGroup, list[str]]] = []
        for group, structure in zip(groups, structures, strict=True):
            present = {name: member for name, member in group.members.items() if getattr(structure, member)}
            if present:
                self.names += present
                self.extensions += [] if is_core(group) else [group.extension]
                self._members.append((group, list(present.values())))

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def enabling_structures(self) -> list[Handle]:
        """Only what we use is enabled: robust buffer access, for one, would slow every load."""
        core = vk.VkPhysicalDeviceFeatures2()
        for name, member in CORE_MEMBERS.items():
            setattr(core.features, member, name in self)
        return [core, *(_structure(group, **dict.fromkeys(members, 1)) for group, members in self._members)]


def _structure(group: FeatureGroup, **members: int) -> Handle:
    return getattr(vk, f"VkPhysicalDevice{group.structure}")(**members)
