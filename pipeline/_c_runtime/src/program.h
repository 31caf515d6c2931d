/* An open artifact, and parsing and checking its program. */

#ifndef VKM_PROGRAM_H
#define VKM_PROGRAM_H

#include "records.h"

struct vkm_artifact {
    Pool pool;
    Bytes mapping; /* Empty where the caller owns the bytes. */
    Program program;
    Bytes *shaders; /* For each kernel. */
    Bytes *data;    /* For each buffer: its first bytes. */
    vkm_contents contents;
};

/* The program lies wholly in the pool, and keeps no pointer into `flat`. */
bool vkm_parse_program(vkm_status *status, Pool *pool, Bytes flat, Word version, Program *program);

/* The rest of the library relies on every rule that this checks. */
bool vkm_validate(vkm_status *status, const vkm_artifact *artifact);

/* Null for an axis whose size is fixed. */
const Range *vkm_range_of(const Tensor *tensor, size_t axis);

#endif
