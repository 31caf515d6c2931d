"""Finding the machine's devices, describing them, and choosing one."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from pipeline._runtime.device_info import DeviceInfo, MatrixShape
from pipeline._runtime.disabling import unwanted_features, without_features
from pipeline._runtime.features import (
    AMD_CORES,
    DRIVER_PROPERTIES,
    FLOAT_CONTROLS,
    MATRICES,
    NVIDIA_CORES,
    SHADER_FEATURES,
    SIZE_CONTROL,
    Features,
    Version,
)
from pipeline._runtime.rules import with_rules
from pipeline._runtime.vulkan import (
    NO_DRIVER,
    Handle,
    HandleScope,
    call,
    chain,
    fetch,
    fetch_all,
    pointer,
    text,
    vk,
)
from pipeline_errors import DeviceError

_OLDEST_VERSION = (1, 1)
_NEWEST_VERSION = (1, 3)

# In the order of VkPhysicalDeviceType.
KINDS: tuple[Literal["other", "integrated", "discrete", "virtual", "software"], ...] = (
    "other", "integrated", "discrete", "virtual", "software",
)  # fmt: skip
BEST_FIRST = ("discrete", "integrated", "virtual", "other", "software")
# In the order of VkComponentTypeKHR.
_COMPONENT_TYPES = (
    "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
)  # fmt: skip
# Under LP_NATIVE_VECTOR_WIDTH=1024, lavapipe reports subgroups of 32, but its vectors end at 512 bits.
LAVAPIPE_LANES = 16
PORTABILITY_ENUMERATION = "VK_KHR_portability_enumeration"
VALIDATION_LAYER = "VK_LAYER_KHRONOS_validation"
# The first version of that layer that knows cooperative matrices.
FIRST_WITH_MATRICES = (1, 3, 255)


class Subgroups(NamedTuple):
    """The sizes that a driver may choose among, from the least, and whether a pipeline can ask for one."""

    sizes: tuple[int, ...]
    can_require: bool
    # The most in a workgroup of a pipeline that asks, or 0 for no known limit.
    in_workgroup: int = 0

    @property
    def dependable(self) -> tuple[int, ...]:
        """The sizes that a kernel can be sure to get."""
        return self.sizes if self.can_require or len(self.sizes) == 1 else ()


class Instance:
    """A connection to the Vulkan loader, which lasts as long as anything refers to it."""

    def __init__(self) -> None:
        offered = _extension_names(vk.lib.vkEnumerateInstanceExtensionProperties)
        application = vk.VkApplicationInfo(
            pEngineName="pipeline", apiVersion=vk.VK_MAKE_VERSION(*_NEWEST_VERSION, 0)
        )
        is_portable = PORTABILITY_ENUMERATION in offered
        info = vk.VkInstanceCreateInfo(
            flags=vk.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR if is_portable else 0,
            pApplicationInfo=application,
            ppEnabledExtensionNames=[PORTABILITY_ENUMERATION] if is_portable else [],
        )
        self.handle = fetch("VkInstance", "vkCreateInstance", pointer(info), vk.ffi.NULL)
        self._scope = HandleScope()
        self._scope.defer(call, "vkDestroyInstance", self.handle, vk.ffi.NULL)

    def extension_function(self, name: str) -> Handle:
        return vk.ffi.cast(f"PFN_{name}", vk.lib.vkGetInstanceProcAddr(self.handle, name.encode()))


class Adapter:
    """A physical device that can run compute shaders."""

    def __init__(self, instance: Instance, handle: Handle, index: int, unwanted: Iterable[str]) -> None:
        self.instance = instance
        self.handle = handle
        self.properties = _basic_properties(handle)
        self._is_lavapipe = text(self.properties.deviceName).startswith("llvmpipe")
        self.version = min(_version(self.properties.apiVersion), _NEWEST_VERSION)
        self._extensions = _usable_extensions(handle)
        self.features = Features(handle, self.version, self._extensions)
        self.memory = fetch("VkPhysicalDeviceMemoryProperties", "vkGetPhysicalDeviceMemoryProperties", handle)
        self.queue_family, self.timestamp_bits = _compute_queues(handle)[0]
        self.subgroups = self._subgroups()
        self.info = without_features(with_rules(self._describe(index)), unwanted)
        # A rule may have raised the least size.
        sizes = tuple(size for size in self.subgroups.sizes if size >= self.info.min_subgroup_size)
        self.subgroups = self.subgroups._replace(sizes=sizes)

    def _query(self, name: str) -> Handle:
        properties, extension = vk.VkPhysicalDeviceProperties2(), getattr(vk, f"VkPhysicalDevice{name}")()
        call("vkGetPhysicalDeviceProperties2", self.handle, chain(properties, extension))
        return extension

    def _describe(self, index: int) -> DeviceInfo:
        limits = self.properties.limits
        subgroup = self._query("SubgroupProperties")
        api_version = self.properties.apiVersion
        cores, subgroups_per_core = self._cores()
        return DeviceInfo(
            index=index,
            name=text(self.properties.deviceName),
            kind=KINDS[self.properties.deviceType],
            vendor_id=self.properties.vendorID,
            driver=self._driver(),
            api_version="{}.{}.{}".format(*_version(api_version), api_version & 0xFFF),
            features=self._shader_features(subgroup),
            subgroup_size=subgroup.subgroupSize,
            min_subgroup_size=self.subgroups.sizes[0],
            max_workgroup_size=min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]),
            max_workgroup_count=tuple(limits.maxComputeWorkGroupCount),
            max_shared_memory=limits.maxComputeSharedMemorySize,
            max_bindings=min(
                limits.maxPerStageDescriptorStorageBuffers, limits.maxDescriptorSetStorageBuffers
            ),
            max_binding_range=limits.maxStorageBufferRange,
            binding_alignment=limits.minStorageBufferOffsetAlignment,
            max_allocation=self._query("Maintenance3Properties").maxMemoryAllocationSize,
            memory=self._capacity(),
            matrix_shapes=self._matrix_shapes(),
            max_workgroup_subgroups=self.subgroups.in_workgroup,
            cores=cores,
            subgroups_per_core=subgroups_per_core,
            has_mixed_dot=self._accelerates_dot("MixedSignedness"),
        )

    def _cores(self) -> tuple[int, int]:
        """Their number, and how many subgroups each holds."""
        if AMD_CORES in self._extensions:
            amd = self._query("ShaderCorePropertiesAMD")
            cores = amd.shaderEngineCount * amd.shaderArraysPerEngineCount * amd.computeUnitsPerShaderArray
            return cores, amd.simdPerComputeUnit * amd.wavefrontsPerSimd
        if NVIDIA_CORES in self._extensions:
            nvidia = self._query("ShaderSMBuiltinsPropertiesNV")
            return nvidia.shaderSMCount, nvidia.shaderWarpsPerSM
        return 0, 0

    def _accelerates_dot(self, signs: str) -> bool:
        member = f"integerDotProduct4x8BitPacked{signs}Accelerated"
        return "int8_dot" in self.features and bool(
            getattr(self._query("ShaderIntegerDotProductProperties"), member)
        )

    def _capacity(self) -> int:
        heaps = self.memory.memoryHeaps[0 : self.memory.memoryHeapCount]
        if KINDS[self.properties.deviceType] == "integrated":
            return sum(heap.size for heap in heaps)
        return max(
            (heap.size for heap in heaps if heap.flags & vk.VK_MEMORY_HEAP_DEVICE_LOCAL_BIT), default=0
        )

    def _driver(self) -> str:
        if self.version < (1, 2) and DRIVER_PROPERTIES not in self._extensions:
            return f"{self.properties.driverVersion:#x}"
        driver = self._query("DriverProperties")
        return f"{text(driver.driverName)} {text(driver.driverInfo) or hex(self.properties.driverVersion)}"

    def _shader_features(self, subgroup: Handle) -> tuple[str, ...]:
        names = list(self.features.names)
        if subgroup.supportedStages & vk.VK_SHADER_STAGE_COMPUTE_BIT:
            if subgroup.supportedOperations & vk.VK_SUBGROUP_FEATURE_SHUFFLE_BIT:
                names.append("subgroup_shuffle")
            if subgroup.supportedOperations & vk.VK_SUBGROUP_FEATURE_ARITHMETIC_BIT:
                names.append("subgroup_arithmetic")
        if self.version >= (1, 2) or FLOAT_CONTROLS in self._extensions:
            names += self._float_controls()
        if not self._is_lavapipe:
            names.append("long_loops")
        # No property says so, but these divide with the CPU's own instruction.
        is_known = self._is_lavapipe or text(self.properties.deviceName).startswith("SwiftShader")
        if is_known and KINDS[self.properties.deviceType] == "software":
            names.append("exact_division")
        if "cooperative_matrix" in names:
            names.append("matrix_attention")
        names = [name for name in names if name in SHADER_FEATURES]
        if self._accelerates_dot("Signed"):
            names.append("int8_dot_accelerated")
        return tuple(sorted(names))

    def _float_controls(self) -> Iterator[str]:
        controls = self._query("FloatControlsProperties")
        if controls.shaderSignedZeroInfNanPreserveFloat32:
            yield "preserve_infinity"
        if (
            "float16" in self.features
            and controls.shaderRoundingModeRTEFloat16
            and controls.shaderRoundingModeRTEFloat32
            and controls.shaderSignedZeroInfNanPreserveFloat16
        ):
            yield "round_float16"
            is_apart = controls.denormBehaviorIndependence != vk.VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE
            if controls.shaderDenormPreserveFloat16 and is_apart:
                yield "exact_float16"

    def _subgroups(self) -> Subgroups:
        usual = self._query("SubgroupProperties").subgroupSize
        if self._is_lavapipe and usual > LAVAPIPE_LANES:
            return Subgroups((LAVAPIPE_LANES, usual), can_require=False)
        if self.version < (1, 3) and SIZE_CONTROL not in self._extensions:
            return Subgroups((usual,), can_require=False)
        control = self._query("SubgroupSizeControlProperties")
        powers = (1 << power for power in range(8))
        sizes = tuple(size for size in powers if control.minSubgroupSize <= size <= control.maxSubgroupSize)
        in_compute = bool(control.requiredSubgroupSizeStages & vk.VK_SHADER_STAGE_COMPUTE_BIT)
        can_require = in_compute and "subgroup_size_control" in self.features
        return Subgroups(sizes or (usual,), can_require, control.maxComputeWorkgroupSubgroups)

    def _matrix_shapes(self) -> tuple[MatrixShape, ...]:
        if "cooperative_matrix" not in self.features or not self.subgroups.dependable:
            return ()
        query = self.instance.extension_function("vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR")
        products = fetch_all("VkCooperativeMatrixPropertiesKHR", query, self.handle)
        shapes = (
            MatrixShape(p.MSize, p.NSize, p.KSize, _COMPONENT_TYPES[p.AType], _COMPONENT_TYPES[p.CType])
            for p in products
            if p.scope == vk.VK_SCOPE_SUBGROUP_KHR
            and not p.saturatingAccumulation
            and (p.AType, p.CType) == (p.BType, p.ResultType)
            and max(p.AType, p.CType) < len(_COMPONENT_TYPES)
        )
        return tuple(dict.fromkeys(shapes))


def find_adapters(disable_features: Iterable[str] = ()) -> list[Adapter]:
    """Every usable device, the best first, so that index 0 is the default."""
    unwanted = unwanted_features(disable_features)
    instance = Instance()
    try:
        handles = fetch_all("VkPhysicalDevice", vk.lib.vkEnumeratePhysicalDevices, instance.handle)
    except DeviceError:
        # The loader fails here when drivers are installed but none finds its hardware.
        raise DeviceError(NO_DRIVER) from None
    usable = [
        handle
        for handle in handles
        if _version(_basic_properties(handle).apiVersion) >= _OLDEST_VERSION and _compute_queues(handle)
    ]
    if not usable:
        raise DeviceError("no device offers Vulkan 1.1 and compute shaders" if len(handles) else NO_DRIVER)
    usable.sort(key=lambda handle: BEST_FIRST.index(KINDS[_basic_properties(handle).deviceType]))
    return [Adapter(instance, handle, index, unwanted) for index, handle in enumerate(usable)]


def choose_adapter(choice: int | str | None, disable_features: Iterable[str] = ()) -> Adapter:
    """The device with this index, or the best whose name or driver holds this text, or else the best."""
    adapters = find_adapters(disable_features)
    wanted = "" if choice is None else str(choice).casefold()
    for adapter in adapters:
        info = adapter.info
        if (
            wanted == str(info.index)
            if _is_index(wanted)
            else wanted in f"{info.name} {info.driver}".casefold()
        ):
            return adapter
    listing = "; ".join(f"{adapter.info.index}: {adapter.info.name}" for adapter in adapters)
    raise DeviceError(f"no Vulkan device matches {choice!r}. The devices are {listing}")


def _is_index(choice: str) -> bool:
    """A longer number, such as 4090, is part of a name."""
    return choice.isdecimal() and len(choice) <= 2


def _basic_properties(handle: Handle) -> Handle:
    return fetch("VkPhysicalDeviceProperties", "vkGetPhysicalDeviceProperties", handle)


def _version(packed: int) -> Version:
    return packed >> 22 & 0x7F, packed >> 12 & 0x3FF


def _extension_names(function: Handle, *arguments: object) -> list[str]:
    extensions = fetch_all("VkExtensionProperties", function, *arguments, vk.ffi.NULL)
    return [text(extension.extensionName) for extension in extensions]


def _usable_extensions(handle: Handle) -> list[str]:
    """A validation layer from before cooperative matrices takes enabling them for an error."""
    names = _extension_names(vk.lib.vkEnumerateDeviceExtensionProperties, handle)
    layers = fetch_all("VkLayerProperties", vk.lib.vkEnumerateDeviceLayerProperties, handle)
    first_to_know = vk.VK_MAKE_VERSION(*FIRST_WITH_MATRICES)
    if any(
        text(layer.layerName) == VALIDATION_LAYER and layer.specVersion < first_to_know for layer in layers
    ):
        return [name for name in names if name != MATRICES]
    return names


def _compute_queues(handle: Handle) -> list[tuple[int, int]]:
    """The index of each queue family that computes, and the valid bits of its timestamps, the best first.

    The best can be timed and does not draw, so that long work leaves the desktop running.
    """
    families = fetch_all("VkQueueFamilyProperties", vk.lib.vkGetPhysicalDeviceQueueFamilyProperties, handle)
    found = [
        (index, family.timestampValidBits)
        for index, family in enumerate(families)
        if family.queueFlags & vk.VK_QUEUE_COMPUTE_BIT
    ]
    draws = [bool(family.queueFlags & vk.VK_QUEUE_GRAPHICS_BIT) for family in families]
    return sorted(found, key=lambda queue: draws[queue[0]] or not queue[1])
