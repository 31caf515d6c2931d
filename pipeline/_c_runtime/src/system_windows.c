#include "system.h"

#ifdef _WIN32

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

static bool fail_with_last_error(vkm_status *status) {
    char text[200] = "";
    DWORD flags = FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK;
    DWORD error = GetLastError();
    FormatMessageA(flags, NULL, error, 0, text, sizeof text, NULL);
    return FAIL(status, VKM_ERROR_ARTIFACT, "%s(error %lu)", text, error);
}

static bool map_handle(vkm_status *status, HANDLE file, Bytes *bytes) {
    LARGE_INTEGER size;
    if (GetFileType(file) != FILE_TYPE_DISK)
        return FAIL(status, VKM_ERROR_ARTIFACT, "it is not a regular file");
    if (!GetFileSizeEx(file, &size))
        return fail_with_last_error(status);
    if (size.QuadPart == 0)
        return true;
    HANDLE mapping = CreateFileMappingA(file, NULL, PAGE_READONLY, 0, 0, NULL);
    if (!mapping)
        return fail_with_last_error(status);
    void *data = MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, 0);
    if (data)
        *bytes = (Bytes){data, (size_t)size.QuadPart};
    else
        fail_with_last_error(status);
    CloseHandle(mapping);
    return data != NULL;
}

bool vkm_map_file(vkm_status *status, const char *path, Bytes *bytes) {
    *bytes = (Bytes){NULL, 0};
    HANDLE file = CreateFileA(path, GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE, NULL, OPEN_EXISTING,
                              FILE_ATTRIBUTE_NORMAL, NULL);
    if (file == INVALID_HANDLE_VALUE)
        return fail_with_last_error(status);
    bool is_mapped = map_handle(status, file, bytes);
    CloseHandle(file);
    return is_mapped;
}

void vkm_unmap_file(Bytes bytes) {
    if (bytes.data)
        UnmapViewOfFile(bytes.data);
}

void vkm_make_folder(const char *path) {
    CreateDirectoryA(path, NULL);
}

bool vkm_replace_file(const char *source, const char *destination) {
    return MoveFileExA(source, destination, MOVEFILE_REPLACE_EXISTING);
}

unsigned long vkm_process_id(void) {
    return GetCurrentProcessId();
}

PFN_vkGetInstanceProcAddr vkm_open_vulkan(void **library) {
    /* These folders leave out the working directory, where anyone may have put a library. */
    HMODULE module = LoadLibraryExA("vulkan-1.dll", NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
    *library = module;
    PFN_vkVoidFunction entry =
        module ? (PFN_vkVoidFunction)GetProcAddress(module, "vkGetInstanceProcAddr") : NULL;
    return (PFN_vkGetInstanceProcAddr)entry;
}

void vkm_close_vulkan(void *library) {
    if (library)
        FreeLibrary(library);
}

long vkm_add_atomically(volatile long *counter, long amount) {
    return InterlockedExchangeAdd(counter, amount) + amount;
}

void *vkm_new_lock(vkm_status *status, Pool *pool) {
    SRWLOCK *lock = vkm_allocate(status, pool, 1, sizeof(SRWLOCK));
    if (lock)
        InitializeSRWLock(lock);
    return lock;
}

void vkm_lock(void *lock) {
    AcquireSRWLockExclusive(lock);
}

void vkm_unlock(void *lock) {
    ReleaseSRWLockExclusive(lock);
}

void vkm_destroy_lock(void *lock) {
    (void)lock;
}

#endif
