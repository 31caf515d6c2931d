/* The records of program.bin. docs/artifact-format.md says what each field means. */

#ifndef VKM_PROGRAM_H
#define VKM_PROGRAM_H

#include "base.h"

#define LIST(type)                                                                                           \
    struct {                                                                                                 \
        size_t count;                                                                                        \
        type *items;                                                                                         \
    }
/* Visits the items of a list, through a pointer. */
#define EACH(type, item, list) for (type *item = (list).items; item < (list).items + (list).count; item++)

typedef LIST(Word) Words;

typedef enum { WEIGHTS, STATE, ARENA, KIND_COUNT } Kind;
typedef enum { CONSTANT, AXIS, ADD, SUBTRACT, MULTIPLY, DIVIDE, MINIMUM, MAXIMUM, OP_COUNT } Op;

typedef struct Buffer {
    Kind kind;
    Word size;
} Buffer;

typedef struct Kernel {
    Word workgroup, subgroup;
} Kernel;

typedef struct Span {
    Word buffer, offset, size;
} Span;

typedef struct Range {
    Word axis;
    const char *name;
    Word least, formula;
} Range;

typedef struct Tensor {
    const char *name, *dtype;
    size_t item_size; /* 0 for a type that we do not know. */
    Words shape;
    Span span;
    LIST(Range) ranges;
} Tensor;

typedef LIST(Tensor) Tensors;

typedef struct Formula {
    Op op;
    Word left, right;
} Formula;

typedef struct Condition {
    Word formula;
    const char *message;
} Condition;

typedef struct SizeWord {
    Span span;
    Word formula;
} SizeWord;

typedef struct Check {
    Span span;
    const char *message;
} Check;

typedef struct Change {
    Word input;
    Span span;
} Change;

typedef struct Binding {
    Span span;
    bool writes;
} Binding;

typedef struct Dispatch {
    Word kernel;
    bool barrier;
    Words grid, live_grid;
    Word flops, bytes_moved;
    Words live_work;
    LIST(Binding) bindings;
} Dispatch;

typedef struct EntryPoint {
    const char *name;
    Tensors inputs, outputs;
    LIST(Formula) formulas;
    LIST(Condition) conditions;
    LIST(SizeWord) sizes;
    LIST(Check) checks;
    LIST(Dispatch) dispatches;
    LIST(Change) changes;
} EntryPoint;

typedef struct Program {
    Bytes flat; /* The copy that its texts lie in. */
    Word version;
    const char *target;
    LIST(const char *) features;
    Word shared_memory, min_subgroup;
    LIST(Buffer) buffers;
    LIST(Kernel) kernels;
    Tensors state;
    LIST(EntryPoint) entry_points;
    Words buffers_with_data;
} Program;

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
