// Stands in for libdrm's list of devices and for the i915 kernel driver, as far as ANV needs to compile.
// Debian does not ship Mesa's own shim for Intel. Preload it, with the chip in I915_SHIM_PCI_ID.

#define _GNU_SOURCE
#include <errno.h>
#include <i915_drm.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <xf86drm.h>

enum { INTEL = 0x8086, REVISION = 8, PAGE = 1 << 16, LARGEST_ANSWER = 1024 };
#define MEMORY (UINT64_C(16) << 30)
#define ADDRESS_SPACE (UINT64_C(1) << 48)

typedef struct {
    uint16_t pci_id, subslices, units_per_subslice;
    bool is_discrete;
} Chip;

static const Chip CHIPS[] = {
    {0x9a49, 6, 16, false}, // Tiger Lake
    {0x56a0, 32, 16, true}, // Arc A770
    {0x64a0, 8, 8, false},  // Lunar Lake
};

static const Chip *chip;
// The device's node is a sparse file in memory. A buffer's handle is the number of its first page there.
static char node[32];
static atomic_uint next_page = 1;

__attribute__((constructor)) static void plug_in(void) {
    const char *wanted = getenv("I915_SHIM_PCI_ID");
    for (size_t i = 0; wanted && i < sizeof CHIPS / sizeof *CHIPS; i++)
        if (CHIPS[i].pci_id == strtol(wanted, NULL, 16))
            chip = &CHIPS[i];
    int file = memfd_create("i915", MFD_CLOEXEC);
    if (!chip || file < 0 || ftruncate(file, (off_t)UINT32_MAX * PAGE)) {
        fputs("i915_shim: I915_SHIM_PCI_ID names no known chip, or there is no memory\n", stderr);
        exit(EXIT_FAILURE);
    }
    snprintf(node, sizeof node, "/proc/self/fd/%d", file);
}

int drmGetDevice2(int fd, uint32_t flags, drmDevicePtr *device) {
    static char *nodes[DRM_NODE_MAX] = {[DRM_NODE_RENDER] = node};
    static drmPciBusInfo bus;
    static drmPciDeviceInfo identity = {.vendor_id = INTEL, .revision_id = REVISION};
    static drmDevice only = {nodes, 1 << DRM_NODE_RENDER, DRM_BUS_PCI, {&bus}, {&identity}};
    (void)fd, (void)flags;
    identity.device_id = chip->pci_id;
    *device = &only;
    return 0;
}

int drmGetDevices2(uint32_t flags, drmDevicePtr devices[], int max_devices) {
    if (devices && max_devices > 0)
        drmGetDevice2(-1, flags, devices);
    return 1;
}

drmVersionPtr drmGetVersion(int fd) {
    static drmVersion version = {.version_major = 1, .version_minor = 6, .name_len = 4, .name = "i915"};
    (void)fd;
    return &version;
}

// What those three return is static.
void drmFreeDevice(drmDevicePtr *device) {
    (void)device;
}

void drmFreeDevices(drmDevicePtr devices[], int count) {
    (void)devices, (void)count;
}

void drmFreeVersion(drmVersionPtr version) {
    (void)version;
}

static int parameter(int name) {
    switch (name) {
    case I915_PARAM_CHIPSET_ID:
        return chip->pci_id;
    case I915_PARAM_REVISION:
        return REVISION;
    case I915_PARAM_CS_TIMESTAMP_FREQUENCY:
        return 19200000;
    case I915_PARAM_MMAP_GTT_VERSION:
        return 4;
    case I915_PARAM_PERF_REVISION:
        return 0;
    default:
        // The others ask whether the kernel has a feature.
        return 1;
    }
}

// One slice, with nothing fused off: a mask of slices, one of subslices, and one of units for each subslice.
static size_t describe_topology(struct drm_i915_query_topology_info *topology) {
    topology->max_slices = 1;
    topology->max_subslices = chip->subslices;
    topology->max_eus_per_subslice = chip->units_per_subslice;
    topology->subslice_offset = 1;
    topology->subslice_stride = (uint16_t)((chip->subslices + 7) / 8);
    topology->eu_offset = (uint16_t)(topology->subslice_offset + topology->subslice_stride);
    topology->eu_stride = chip->units_per_subslice / 8;
    topology->data[0] = 1;
    for (int i = 0; i < chip->subslices; i++)
        topology->data[topology->subslice_offset + i / 8] |= (uint8_t)(1 << i % 8);
    size_t unit_bytes = (size_t)chip->subslices * topology->eu_stride;
    memset(topology->data + topology->eu_offset, 0xff, unit_bytes);
    return sizeof *topology + topology->eu_offset + unit_bytes;
}

static size_t describe_engines(struct drm_i915_query_engine_info *engines) {
    engines->num_engines = 1;
    engines->engines[0].engine.engine_class = I915_ENGINE_CLASS_RENDER;
    return sizeof *engines + sizeof *engines->engines;
}

static size_t describe_memory(struct drm_i915_query_memory_regions *memory) {
    memory->num_regions = chip->is_discrete ? 2 : 1;
    for (uint32_t i = 0; i < memory->num_regions; i++)
        memory->regions[i] = (struct drm_i915_memory_region_info){
            .region.memory_class = i ? I915_MEMORY_CLASS_DEVICE : I915_MEMORY_CLASS_SYSTEM,
            .probed_size = MEMORY,
            .unallocated_size = MEMORY,
        };
    return sizeof *memory + memory->num_regions * sizeof *memory->regions;
}

static void *pointer_in(uint64_t field) {
    return (void *)(uintptr_t)field; // NOLINT(performance-no-int-to-ptr): the kernel's ABI
}

// A query without room asks for the size of its answer.
static void answer(struct drm_i915_query_item *query) {
    uint64_t scratch[LARGEST_ANSWER / sizeof(uint64_t)] = {0};
    void *into = query->length ? memset(pointer_in(query->data_ptr), 0, (size_t)query->length) : scratch;
    switch (query->query_id) {
    case DRM_I915_QUERY_TOPOLOGY_INFO:
    case DRM_I915_QUERY_GEOMETRY_SUBSLICES:
        query->length = (int)describe_topology(into);
        break;
    case DRM_I915_QUERY_ENGINE_INFO:
        query->length = (int)describe_engines(into);
        break;
    case DRM_I915_QUERY_MEMORY_REGIONS:
        query->length = (int)describe_memory(into);
        break;
    default:
        query->length = -EINVAL;
    }
}

static uint32_t allocate(uint64_t bytes) {
    return atomic_fetch_add(&next_page, (uint32_t)(bytes / PAGE + 1));
}

// The arguments of the requests that get an answer. A request to create an object starts with its handle.
typedef union {
    uint32_t handle;
    struct drm_get_cap capability;
    struct drm_i915_getparam parameter;
    struct drm_i915_query queries;
    struct drm_i915_gem_create buffer;
    struct drm_i915_gem_userptr host_buffer;
    struct drm_i915_gem_mmap_offset mapping;
    struct drm_i915_gem_context_param context;
    struct drm_i915_gem_get_aperture aperture;
    struct drm_i915_gem_vm_control address_space;
} Argument;

// By number, since a request's size changes with the version of the headers.
static int serve(unsigned long request, Argument *argument) {
    switch (_IOC_NR(request)) {
    case _IOC_NR(DRM_IOCTL_GET_CAP):
        argument->capability.value = 1;
        break;
    case _IOC_NR(DRM_IOCTL_SYNCOBJ_CREATE):
    case _IOC_NR(DRM_IOCTL_I915_GEM_CONTEXT_CREATE):
        argument->handle = 1;
        break;
    case _IOC_NR(DRM_IOCTL_I915_GEM_VM_CREATE):
        argument->address_space.vm_id = 1;
        break;
    case _IOC_NR(DRM_IOCTL_I915_GETPARAM):
        *argument->parameter.value = parameter(argument->parameter.param);
        break;
    case _IOC_NR(DRM_IOCTL_I915_QUERY):
        for (uint32_t i = 0; i < argument->queries.num_items; i++)
            answer((struct drm_i915_query_item *)pointer_in(argument->queries.items_ptr) + i);
        break;
    case _IOC_NR(DRM_IOCTL_I915_GEM_CREATE):
    case _IOC_NR(DRM_IOCTL_I915_GEM_CREATE_EXT):
        argument->buffer.handle = allocate(argument->buffer.size);
        break;
    case _IOC_NR(DRM_IOCTL_I915_GEM_USERPTR):
        argument->host_buffer.handle = allocate(0);
        break;
    case _IOC_NR(DRM_IOCTL_I915_GEM_MMAP_OFFSET):
        argument->mapping.offset = (uint64_t)argument->mapping.handle * PAGE;
        break;
    case _IOC_NR(DRM_IOCTL_I915_GEM_CONTEXT_GETPARAM):
        argument->context.value = argument->context.param == I915_CONTEXT_PARAM_GTT_SIZE ? ADDRESS_SPACE : 0;
        break;
    case _IOC_NR(DRM_IOCTL_I915_GEM_GET_APERTURE):
        argument->aperture.aper_size = argument->aperture.aper_available_size = ADDRESS_SPACE;
        break;
    case DRM_COMMAND_END - 1:
        // Mesa's own shim would describe the device here.
        errno = EINVAL;
        return -1;
    default:
        break;
    }
    return 0;
}

int ioctl(int fd, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (_IOC_TYPE(request) == DRM_IOCTL_BASE)
        return serve(request, argument);
    return (int)syscall(SYS_ioctl, fd, request, argument);
}
