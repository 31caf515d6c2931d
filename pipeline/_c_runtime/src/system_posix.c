#define _POSIX_C_SOURCE 200809L
#define _FILE_OFFSET_BITS 64

#include "system.h"

#ifndef _WIN32

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static bool fail_with_errno(vkm_status *status) {
    return FAIL(status, VKM_ERROR_ARTIFACT, "%s", strerror(errno));
}

static bool map_descriptor(vkm_status *status, int file, Bytes *bytes) {
    struct stat facts;
    if (fstat(file, &facts) != 0)
        return fail_with_errno(status);
    if (!S_ISREG(facts.st_mode))
        return FAIL(status, VKM_ERROR_ARTIFACT, "it is not a regular file");
    if ((off_t)(size_t)facts.st_size != facts.st_size)
        return FAIL(status, VKM_ERROR_MEMORY, "it is too large for this system's addresses");
    if (facts.st_size == 0)
        return true;
    void *data = mmap(NULL, (size_t)facts.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    if (data == MAP_FAILED)
        return fail_with_errno(status);
    *bytes = (Bytes){data, (size_t)facts.st_size};
    return true;
}

bool vkm_map_file(vkm_status *status, const char *path, Bytes *bytes) {
    *bytes = (Bytes){NULL, 0};
    /* Opening a pipe would otherwise wait for a writer. */
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return fail_with_errno(status);
    bool is_mapped = map_descriptor(status, file, bytes);
    close(file);
    return is_mapped;
}

void vkm_unmap_file(Bytes bytes) {
    if (bytes.data)
        munmap((void *)bytes.data, bytes.size);
}

void vkm_make_folder(const char *path) {
    mkdir(path, 0777);
}

bool vkm_replace_file(const char *source, const char *destination) {
    return rename(source, destination) == 0;
}

unsigned long vkm_process_id(void) {
    return (unsigned long)getpid();
}

PFN_vkGetInstanceProcAddr vkm_open_vulkan(void **library) {
#ifdef __APPLE__
    static const char *const names[] = {
        "libvulkan.1.dylib", "/usr/local/lib/libvulkan.1.dylib", "/opt/homebrew/lib/libvulkan.1.dylib",
        "libMoltenVK.dylib", "/usr/local/lib/libMoltenVK.dylib", "/opt/homebrew/lib/libMoltenVK.dylib"};
#else
    /* Android has only the second. */
    static const char *const names[] = {"libvulkan.so.1", "libvulkan.so"};
#endif
    *library = NULL;
    for (size_t i = 0; i < COUNT(names) && !*library; i++)
        *library = dlopen(names[i], RTLD_NOW | RTLD_LOCAL);
    /* C has no cast from an object's pointer to a function's. */
    union {
        void *object;
        PFN_vkGetInstanceProcAddr function;
    } entry = {*library ? dlsym(*library, "vkGetInstanceProcAddr") : NULL};
    return entry.function;
}

void vkm_close_vulkan(void *library) {
    if (library)
        dlclose(library);
}

long vkm_add_atomically(volatile long *counter, long amount) {
    return __atomic_add_fetch(counter, amount, __ATOMIC_SEQ_CST);
}

void *vkm_new_lock(vkm_status *status, Pool *pool) {
    pthread_mutex_t *lock = vkm_allocate(status, pool, 1, sizeof(pthread_mutex_t));
    if (lock && pthread_mutex_init(lock, NULL) == 0)
        return lock;
    vkm_fail(status, VKM_ERROR_MEMORY, "the system cannot make a lock");
    return NULL;
}

void vkm_lock(void *lock) {
    pthread_mutex_lock(lock);
}

void vkm_unlock(void *lock) {
    pthread_mutex_unlock(lock);
}

void vkm_destroy_lock(void *lock) {
    if (lock)
        pthread_mutex_destroy(lock);
}

#endif
