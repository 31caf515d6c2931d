/* The driver's compiled kernels, kept on disk for a quick second start.
 *
 * Drivers trust what they are given, so a file starts with the checksum of the rest, which is carried on from
 * that of the driver and the shaders. One that fails it counts as absent. */

#include <string.h>

#include "model.h"
#include "system.h"

enum { CHECKSUM_BYTES = 8, NAME_BYTES = 80 };

static char *path_of(vkm_status *status, Pool *pool, const Cache *cache, const char *suffix) {
    size_t size = strlen(cache->folder) + NAME_BYTES;
    char *path;
    if (ALLOCATE(status, pool, path, size))
        snprintf(path, size, "%s/vkm-%08x.cache%s", cache->folder, cache->key, suffix);
    return path;
}

static uint32_t key_of(const vkm_device *device, const Bytes *shaders, size_t count) {
    const VkPhysicalDeviceProperties *properties = &device->properties;
    uint32_t driver[] = {properties->vendorID, properties->deviceID, properties->driverVersion,
                         sizeof(void *)};
    uint32_t key = vkm_checksum(0, properties->pipelineCacheUUID, VK_UUID_SIZE);
    key = vkm_checksum(key, driver, sizeof driver);
    for (size_t i = 0; i < count; i++)
        key = vkm_checksum(key, shaders[i].data, shaders[i].size);
    return key;
}

Cache vkm_open_cache(const vkm_device *device, const Bytes *shaders, size_t count, const char *folder) {
    Cache cache = {VK_NULL_HANDLE, folder, 0, 0};
    if (!folder || !*folder)
        return cache;
    cache.key = key_of(device, shaders, count);
    vkm_status ignored = {VKM_OK, ""};
    Pool pool = NULL;
    Bytes file = {NULL, 0};
    VkPipelineCacheCreateInfo info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO};
    const char *path = path_of(&ignored, &pool, &cache, "");
    if (path && vkm_map_file(&ignored, path, &file) && file.size > CHECKSUM_BYTES) {
        Bytes data = {file.data + CHECKSUM_BYTES, file.size - CHECKSUM_BYTES};
        uint64_t checksum = vkm_checksum(cache.key, data.data, data.size);
        if (!memcmp(file.data, &checksum, CHECKSUM_BYTES)) {
            info.initialDataSize = cache.known_size = data.size;
            info.pInitialData = data.data;
        }
    }
    (void)CREATE(&ignored, device, PipelineCache, &info, cache.handle);
    vkm_unmap_file(file);
    vkm_free_pool(pool);
    return cache;
}

/* Another thread or process may be saving the same cache, so each writes a file of its own first. */
static void write_file(vkm_status *status, Pool *pool, const Cache *cache, Bytes data) {
    char suffix[NAME_BYTES / 2];
    snprintf(suffix, sizeof suffix, ".%lx.%p", vkm_process_id(), (const void *)cache);
    const char *path = path_of(status, pool, cache, "");
    const char *partial = path_of(status, pool, cache, suffix);
    vkm_make_folder(cache->folder);
    FILE *file = path && partial ? fopen(partial, "wb") : NULL;
    if (!file)
        return;
    uint64_t checksum = vkm_checksum(cache->key, data.data, data.size);
    bool is_whole =
        fwrite(&checksum, CHECKSUM_BYTES, 1, file) == 1 && fwrite(data.data, data.size, 1, file) == 1;
    if (fclose(file) != 0 || !is_whole || !vkm_replace_file(partial, path))
        remove(partial);
}

void vkm_save_cache(const vkm_device *device, const Cache *cache) {
    vkm_status ignored = {VKM_OK, ""};
    Pool pool = NULL;
    uint8_t *data;
    size_t size = 0;
    if (cache->handle && CALL(&ignored, device, GetPipelineCacheData, cache->handle, &size, NULL) &&
        size > MAX(cache->known_size, CACHE_HEADER_BYTES) && ALLOCATE(&ignored, &pool, data, size) &&
        CALL(&ignored, device, GetPipelineCacheData, cache->handle, &size, data))
        write_file(&ignored, &pool, cache, (Bytes){data, size});
    vkm_free_pool(pool);
}
