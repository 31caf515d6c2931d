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

/* Whether `left` and `right` are positions of other formulas. */
static inline bool vkm_has_operands(Formula formula) {
    return formula.op != CONSTANT && formula.op != AXIS && formula.op != MEASURED;
}

/* Whether the host reads its word. */
static inline bool vkm_waits(const Control *control) {
    return control->kind == MEASURE || control->kind == WHILE;
}

/* At the upper bound of each axis. */
uint64_t vkm_most_bytes(const Tensor *tensor);

/* Null if there is no such piece. */
const Tensor *vkm_state_named(const Program *program, const char *name);
/* The seed, and then the number of calls since it was set. Null for a model that draws no random numbers. */
const Tensor *vkm_random_state(const Program *program);

/* Null for an axis whose size is fixed. */
const Range *vkm_range_of(const Tensor *tensor, size_t axis);

#endif
