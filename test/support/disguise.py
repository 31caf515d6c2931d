"""Makes a software driver answer as a GPU does, and take the liberties that Vulkan gives one."""

from dataclasses import dataclass, field

import numpy as np

from pipeline._runtime.features import NVIDIA_CORES
from pipeline._runtime.vulkan import vk
from support.spirv import take_liberties

LOCAL, VISIBLE, CACHED = 1, 2 | 4, 8
_GIB = 1 << 30
_CORES = {
    "ShaderSMBuiltinsPropertiesNV": {"shaderSMCount": 128, "shaderWarpsPerSM": 48},
    "ShaderCorePropertiesAMD": {"shaderEngineCount": 4, "shaderArraysPerEngineCount": 2},
}


class Intercepted:
    """The Vulkan library, with some functions replaced."""

    def __init__(self, **replacements):
        self.__dict__.update(replacements, real=vk.lib)

    def __getattr__(self, name):
        return getattr(self.real, name)


def recorded(monkeypatch, function, keep=tuple):
    """The arguments of each call of a Vulkan function from now on, or what `keep` makes of them."""
    calls, real = [], getattr(vk.lib, function)

    def record(*arguments):
        calls.append(keep(arguments))
        return real(*arguments)

    monkeypatch.setattr(vk, "lib", Intercepted(**{function: record}))
    return calls


@dataclass(frozen=True, eq=False)
class Disguise:
    """By default, a discrete card of NVIDIA's, whose memory the host can write but is slow to read."""

    kind: str = "DISCRETE_GPU"
    vendor: int = 0x10DE
    version: tuple = (1, 3)
    # It reports subgroups of 32, cannot be asked for a size, and runs the least that it admits to.
    varies_subgroups: bool = True
    keeps_small_halves: bool = False
    # Other properties to report, as in {"SubgroupProperties": {"subgroupSize": 64}}.
    properties: dict = field(default_factory=dict)
    # The extension that counts its cores. With none, it does not say.
    counts_cores_by: str = NVIDIA_CORES
    heaps: tuple = (8 * _GIB, 16 * _GIB)
    # The flags and the heap of each.
    memory_types: tuple = ((LOCAL, 0), (VISIBLE, 1), (VISIBLE | CACHED, 1), (LOCAL | VISIBLE, 0))

    def wear(self, monkeypatch):
        """Then `vk.lib.allocations` has each live allocation's memory type and size."""
        monkeypatch.setattr(vk, "lib", _Library(self))


class _Library(Intercepted):
    def __init__(self, disguise):
        super().__init__(disguise=disguise, allocations={})

    def vkGetPhysicalDeviceProperties(self, device, properties):
        self.real.vkGetPhysicalDeviceProperties(device, properties)
        properties.deviceName, properties.vendorID = b"A disguised driver", self.disguise.vendor
        properties.deviceType = getattr(vk, f"VK_PHYSICAL_DEVICE_TYPE_{self.disguise.kind}")
        properties.apiVersion = vk.VK_MAKE_VERSION(*self.disguise.version, 0)

    def vkGetPhysicalDeviceProperties2(self, device, properties):
        self.real.vkGetPhysicalDeviceProperties2(device, properties)
        controls = {"shaderDenormPreserveFloat16": self.disguise.keeps_small_halves}
        changes = {"FloatControlsProperties": controls, **_CORES}
        if self.disguise.varies_subgroups:
            changes["SubgroupProperties"] = {"subgroupSize": 32}
            changes["SubgroupSizeControlProperties"] = {
                "maxSubgroupSize": 32,
                "requiredSubgroupSizeStages": 0,
            }
        for name, members in (*changes.items(), *self.disguise.properties.items()):
            kind = f"VkPhysicalDevice{name}"
            structure = vk.ffi.cast(f"{kind}*", properties.pNext)
            if structure.sType == getattr(vk, kind)().sType:
                for member, value in members.items():
                    setattr(structure, member, value)

    def vkEnumerateDeviceExtensionProperties(self, device, layer, count, extensions):
        """A disguise that is worn over another takes the place of that one's extension."""
        result = self.real.vkEnumerateDeviceExtensionProperties(device, layer, count, extensions)
        count[0] -= isinstance(self.real, _Library)
        if extensions:
            extensions[count[0]].extensionName = self.disguise.counts_cores_by.encode()
        count[0] += 1
        return result

    def vkGetPhysicalDeviceMemoryProperties(self, device, memory):
        heaps, types = self.disguise.heaps, self.disguise.memory_types
        memory.memoryTypeCount, memory.memoryTypes = len(types), types
        memory.memoryHeapCount = len(heaps)
        memory.memoryHeaps = [
            (size, any(flags & LOCAL and heap == n for flags, heap in types)) for n, size in enumerate(heaps)
        ]

    def vkGetBufferMemoryRequirements(self, device, buffer, needs):
        self.real.vkGetBufferMemoryRequirements(device, buffer, needs)
        needs.memoryTypeBits = (1 << len(self.disguise.memory_types)) - 1

    def vkAllocateMemory(self, device, info, allocator, memory):
        types, wanted = self.disguise.memory_types, (info.memoryTypeIndex, info.allocationSize)
        heap = types[wanted[0]][1]
        used = sum(size for index, size in (*self.allocations.values(), wanted) if types[index][1] == heap)
        if used > self.disguise.heaps[heap]:
            return vk.VK_ERROR_OUT_OF_DEVICE_MEMORY
        info.memoryTypeIndex = 0
        result = self.real.vkAllocateMemory(device, info, allocator, memory)
        self.allocations[memory[0]] = wanted
        return result

    def vkFreeMemory(self, device, memory, allocator):
        self.allocations.pop(memory, None)
        self.real.vkFreeMemory(device, memory, allocator)

    def vkMapMemory(self, device, memory, *rest):
        assert self.disguise.memory_types[self.allocations[memory][0]][0] & VISIBLE
        return self.real.vkMapMemory(device, memory, *rest)

    def vkCreateShaderModule(self, device, info, *rest):
        code = np.array(take_liberties(vk.ffi.buffer(info.pCode, info.codeSize)), np.uint32).tobytes()
        changed = vk.VkShaderModuleCreateInfo(codeSize=len(code), pCode=code)
        return self.real.vkCreateShaderModule(device, vk.ffi.addressof(changed), *rest)
