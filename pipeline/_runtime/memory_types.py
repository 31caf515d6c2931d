"""Which of a device's kinds of memory a buffer should get."""

from typing import Literal, NamedTuple

from pipeline._runtime.gpu import Gpu

# `resident` is for the device, and `staging` is for the host.
Use = Literal["resident", "staging"]

# Of VkMemoryPropertyFlags. Visible includes coherent. A type with any other flag has a special purpose.
_LOCAL, _VISIBLE, _CACHED = 1, 2 | 4, 8

_OF_THE_DEVICE = (_LOCAL | _VISIBLE | _CACHED, _LOCAL | _VISIBLE, _LOCAL)
# The flags to look for, the best first.
PREFERENCES = {
    "staging": (_VISIBLE | _CACHED, _VISIBLE),
    "device": _OF_THE_DEVICE,
    # An integrated GPU's own heap is just a part of the host's memory, and may be a small one.
    "integrated": (*_OF_THE_DEVICE, _VISIBLE),
}


class MemoryType(NamedTuple):
    number: int
    is_mapped: bool
    is_cached: bool


def memory_types(gpu: Gpu, use: Use, size: int, allowed: int) -> list[MemoryType]:
    """Those to try, the best first. `allowed` has a bit for each type that the buffer can be bound to."""
    memory = gpu.adapter.memory
    # Vulkan lists the types so that the first which fits has no needless property.
    listed = [
        (number, memory_type.propertyFlags, memory.memoryHeaps[memory_type.heapIndex].size)
        for number, memory_type in enumerate(memory.memoryTypes[0 : memory.memoryTypeCount])
        if allowed >> number & 1 and not memory_type.propertyFlags & ~(_LOCAL | _VISIBLE | _CACHED)
    ]
    main_heap = max((heap for _, flags, heap in listed if flags & _LOCAL), default=0)

    def fits_heap(flags: int, heap: int) -> bool:
        # Without resizable BAR a card shows the host only 256 MiB, which every process and the driver share.
        is_window = flags & _LOCAL and flags & _VISIBLE and heap < main_heap
        return size <= heap and not is_window

    found: dict[int, MemoryType] = {}
    for wanted in _preferences(gpu, use):
        for number, flags, heap in listed:
            if flags & wanted == wanted and fits_heap(flags, heap):
                is_mapped = bool(wanted & _VISIBLE)
                found.setdefault(number, MemoryType(number, is_mapped, is_mapped and bool(flags & _CACHED)))
    return list(found.values())


def has_cached_memory(gpu: Gpu) -> bool:
    return any(memory_type.is_cached for memory_type in memory_types(gpu, "staging", 0, allowed=-1))


def _preferences(gpu: Gpu, use: Use) -> tuple[int, ...]:
    if use == "staging":
        return PREFERENCES["staging"]
    if gpu.staged:
        return (_LOCAL,)
    return PREFERENCES["integrated" if gpu.adapter.info.kind == "integrated" else "device"]
