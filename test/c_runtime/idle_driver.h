/* A Vulkan driver that runs nothing, so that damaged programs can be loaded and called.
 *
 * Each of its objects is an allocation, so the sanitizers see any that is leaked, freed twice or overrun. */

#include "vkm.h"

/* With `is_unified`, the host can map the device's memory. */
vkm_vulkan idle_vulkan(int is_unified);

/* The calls that may still succeed before one fails. A negative number fails none. */
extern long calls_before_failure;
int must_fail(void);
