/* All that differs between Windows and POSIX. */

#ifndef VKM_SYSTEM_H
#define VKM_SYSTEM_H

#include "base.h"

/* An empty file gives no bytes, and no mapping. */
bool vkm_map_file(vkm_status *status, const char *path, Bytes *bytes);
void vkm_unmap_file(Bytes bytes);

/* Each does what it can, and reports nothing. */
void vkm_make_folder(const char *path);
bool vkm_replace_file(const char *source, const char *destination);
unsigned long vkm_process_id(void);

/* Returns the Vulkan library's one entry, or null if there is no library. */
PFN_vkGetInstanceProcAddr vkm_open_vulkan(void **library);
void vkm_close_vulkan(void *library);

/* Adds in one step, and returns the sum. It takes no lock, so a signal handler may call it. */
long vkm_add_atomically(volatile long *counter, long amount);

/* These have the types of an app's own `lock_queue` and `unlock_queue`. */
void *vkm_new_lock(vkm_status *status, Pool *pool);
void vkm_lock(void *lock);
void vkm_unlock(void *lock);
void vkm_destroy_lock(void *lock);

#endif
