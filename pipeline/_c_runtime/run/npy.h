/* numpy's .npy files. Reading and writing return null, or else what went wrong. */

#ifndef VKM_NPY_H
#define VKM_NPY_H

#include "vkm.h"

/* Gives row-major, little-endian data, which the caller frees. numpy saves the types of ml_dtypes as plain
 * bytes, whose `dtype` is "void8" or "void16". */
const char *npy_read(const char *path, vkm_tensor *tensor);
const char *npy_write(const char *path, const vkm_tensor *tensor);

/* The type that a tensor has once it is saved and read again. */
const char *npy_saved_type(const char *dtype);

#endif
