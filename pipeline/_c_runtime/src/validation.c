/* The rules that a program must keep before anything is allocated for it. No number in it is negative. */

#include "program.h"

#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition, ...)                                                                              \
    do {                                                                                                     \
        if (!(condition))                                                                                    \
            return FAIL(status, VKM_ERROR_ARTIFACT, __VA_ARGS__);                                            \
    } while (0)

/* How a message names a record. */
typedef char Label[200];

static bool is_below(Word position, size_t count) {
    return (uint64_t)position < count;
}

static bool are_below(WordList positions, size_t count) {
    EACH (const Word, position, positions)
        if (!is_below(*position, count))
            return false;
    return true;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* Each of the records starts with its name. */
static bool validate_names(vkm_status *status, const char *what, const void *records, size_t count,
                           size_t size) {
    Pool pool = NULL;
    const char **names;
    if (!ALLOCATE(status, &pool, names, count))
        return false;
    for (size_t i = 0; i < count; i++)
        memcpy((void *)&names[i], (const char *)records + i * size, sizeof *names);
    qsort((void *)names, count, sizeof *names, compare_names);
    for (size_t i = 1; i < count; i++)
        if (!strcmp(names[i - 1], names[i]))
            vkm_fail(status, VKM_ERROR_ARTIFACT, "more than one %s is named '%s'", what, names[i]);
    vkm_free_pool(pool);
    return status->code == VKM_OK;
}

static bool validate_buffers(vkm_status *status, const vkm_artifact *artifact) {
    const Program *program = &artifact->program;
    size_t count = program->buffers.count;
    REQUIRE(count <= MAX_BUFFERS, "there are %zu buffers, past the limit of %d", count, MAX_BUFFERS);
    Word total = 0;
    for (size_t i = 0; i < count; i++) {
        Word size = program->buffers.items[i].size;
        REQUIRE(size <= MAX_BUFFER_BYTES, "buffer %zu takes %lld bytes, past the limit of %lld GiB", i, size,
                MAX_BUFFER_BYTES >> 30);
        REQUIRE(artifact->data[i].size <= (uint64_t)size, "the data of buffer %zu is larger than the buffer",
                i);
        total += size;
    }
    REQUIRE(total <= MAX_TOTAL_BYTES, "the memory plan takes %lld bytes, past the limit of %lld GiB", total,
            MAX_TOTAL_BYTES >> 30);
    return true;
}

static bool validate_kernels(vkm_status *status, const vkm_artifact *artifact) {
    for (size_t i = 0; i < artifact->program.kernels.count; i++) {
        Kernel kernel = artifact->program.kernels.items[i];
        Bytes code = artifact->shaders[i];
        REQUIRE(code.size > SPIRV_HEADER_BYTES && code.size % 4 == 0 &&
                    vkm_little_endian(code.data, 4) == SPIRV_MAGIC,
                "kernel %zu is not SPIR-V", i);
        REQUIRE(kernel.workgroup > 0, "kernel %zu has an empty workgroup", i);
        REQUIRE((kernel.subgroup & (kernel.subgroup - 1)) == 0,
                "kernel %zu's subgroup size is not a power of two", i);
    }
    return true;
}

static bool validate_span(vkm_status *status, const Program *program, Span span, const char *what) {
    REQUIRE(is_below(span.buffer, program->buffers.count), "%s lies in a buffer that does not exist", what);
    REQUIRE(span.offset % 4 == 0 && span.size % 4 == 0, "%s is not aligned to four bytes", what);
    REQUIRE(span.offset <= program->buffers.items[span.buffer].size - span.size, "%s ends past its buffer",
            what);
    return true;
}

static BufferKind kind_of(const Program *program, Span span) {
    return program->buffers.items[span.buffer].kind;
}

static bool validate_word(vkm_status *status, const Program *program, Span span, const char *what) {
    if (!validate_span(status, program, span, what))
        return false;
    REQUIRE(kind_of(program, span) == ARENA, "%s lies outside the arena buffers", what);
    REQUIRE(span.size >= 4, "%s is smaller than a word", what);
    return true;
}

static bool validate_ranges(vkm_status *status, const Tensor *tensor, size_t formulas, const char *what) {
    EACH (const Range, range, tensor->ranges) {
        REQUIRE(is_below(range->axis, tensor->shape.count), "a range of %s names an axis that does not exist",
                what);
        REQUIRE(vkm_range_of(tensor, (size_t)range->axis) == range,
                "a range of %s shares its axis with another", what);
        REQUIRE(range->least <= tensor->shape.items[range->axis], "a range of %s is empty", what);
        REQUIRE(is_below(range->formula, formulas), "a range of %s names a formula that does not exist",
                what);
    }
    return true;
}

static bool validate_tensor(vkm_status *status, const Program *program, const Tensor *tensor,
                            const char *role, size_t formulas) {
    Label what;
    snprintf(what, sizeof what, "%s '%s'", role, tensor->name);
    if (!validate_span(status, program, tensor->span, what))
        return false;
    REQUIRE(tensor->item_size > 0, "%s has the unknown type '%s'", what, tensor->dtype);
    REQUIRE(tensor->shape.count <= VKM_MAX_RANK, "%s has more than the limit of %d dimensions", what,
            VKM_MAX_RANK);
    Word extent = 1;
    bool is_empty = false;
    EACH (const Word, size, tensor->shape) {
        REQUIRE(*size <= MAX_BUFFER_BYTES / extent, "%s has dimensions past the limit", what);
        extent *= MAX(*size, 1);
        is_empty |= *size == 0;
    }
    REQUIRE(is_empty || extent * (Word)tensor->item_size <= tensor->span.size, "%s is larger than its span",
            what);
    return validate_ranges(status, tensor, formulas, what);
}

static bool validate_formulas(vkm_status *status, const EntryPoint *entry) {
    for (size_t i = 0; i < entry->formulas.count; i++) {
        Formula formula = entry->formulas.items[i];
        if (formula.op == AXIS) {
            REQUIRE(is_below(formula.left, entry->inputs.count),
                    "formula %zu names an input that does not exist", i);
            REQUIRE(is_below(formula.right, entry->inputs.items[formula.left].shape.count),
                    "formula %zu names an axis that does not exist", i);
        } else if (vkm_has_operands(formula)) {
            REQUIRE(is_below(formula.left, i) && is_below(formula.right, i),
                    "formula %zu uses one that does not come before it", i);
        }
    }
    return true;
}

static bool validate_dispatch(vkm_status *status, const Program *program, const EntryPoint *entry,
                              size_t at) {
    const Dispatch *dispatch = &entry->dispatches.items[at];
    size_t formulas = entry->formulas.count;
    Label what;
    snprintf(what, sizeof what, "dispatch %zu of '%s'", at, entry->name);
    REQUIRE(is_below(dispatch->kernel, program->kernels.count), "%s names a kernel that does not exist",
            what);
    REQUIRE(dispatch->bindings.count > 0, "%s binds nothing", what);
    REQUIRE(dispatch->grid.count == 3, "the grid of %s is not a list of 3", what);
    REQUIRE(dispatch->live_grid.count == 0 || dispatch->live_grid.count == 3,
            "the live_grid of %s is not three formulas", what);
    REQUIRE(dispatch->live_work.count == 0 || dispatch->live_work.count == 2,
            "the live_work of %s is not two formulas", what);
    REQUIRE(are_below(dispatch->live_grid, formulas) && are_below(dispatch->live_work, formulas),
            "%s names a formula that does not exist", what);
    EACH (const Binding, binding, dispatch->bindings) {
        if (!validate_span(status, program, binding->span, what))
            return false;
        REQUIRE(binding->span.size > 0, "%s has an empty binding", what);
        REQUIRE(!binding->writes || kind_of(program, binding->span) != WEIGHTS, "%s writes to weights", what);
    }
    return true;
}

static bool validate_changes(vkm_status *status, const Program *program, const EntryPoint *entry) {
    EACH (const Change, change, entry->changes) {
        REQUIRE(is_below(change->input, entry->inputs.count), "a change names an input that does not exist");
        REQUIRE(change == entry->changes.items || change[-1].input < change->input,
                "the changes are not in the order of their inputs");
        Tensor next = entry->inputs.items[change->input];
        next.span = change->span;
        if (!validate_tensor(status, program, &next, "result", entry->formulas.count))
            return false;
    }
    return true;
}

static bool validate_controls(vkm_status *status, const Program *program, const EntryPoint *entry) {
    int depth = 0;
    Word position = 0;
    EACH (const Control, control, entry->controls) {
        REQUIRE(position <= control->before && is_below(control->before, entry->dispatches.count + 1),
                "a control is out of order");
        position = control->before;
        depth += control->kind == END ? -1 : control->kind != MEASURE;
        REQUIRE(depth >= 0, "a control ends a loop that has not begun");
        REQUIRE(depth <= MAX_NESTING, "loops and branches nest deeper than the limit of %d", MAX_NESTING);
        REQUIRE(control->kind == END || is_below(control->formula, entry->formulas.count),
                "a control names a formula that does not exist");
        if (vkm_waits(control) && !validate_word(status, program, control->span, "a control's word"))
            return false;
        REQUIRE(control->kind != MEASURE || entry->formulas.items[control->formula].op == MEASURED,
                "a control measures a computed size");
    }
    REQUIRE(depth == 0, "a loop has no end");
    return true;
}

static int compare_words(const void *a, const void *b) {
    return (*(const Word *)a > *(const Word *)b) - (*(const Word *)a < *(const Word *)b);
}

/* `serials` has room for a word for each formula. */
static bool validate_serials(vkm_status *status, const EntryPoint *entry, Word *serials) {
    size_t count = 0;
    EACH (const Formula, formula, entry->formulas)
        if (formula->op == MEASURED)
            serials[count++] = formula->left;
    qsort(serials, count, sizeof *serials, compare_words);
    for (size_t i = 1; i < count; i++)
        REQUIRE(serials[i - 1] != serials[i], "more than one measured size is named '%lld'", serials[i]);
    return true;
}

/* For each formula, how many controls a call passes before it knows the value. `known` starts as zeros. */
static void find_when_known(const EntryPoint *entry, size_t *known) {
    for (size_t at = entry->controls.count; at > 0; at--)
        if (entry->controls.items[at - 1].kind == MEASURE)
            known[entry->controls.items[at - 1].formula] = at;
    for (size_t i = 0; i < entry->formulas.count; i++) {
        Formula formula = entry->formulas.items[i];
        if (formula.op == MEASURED && known[i] == 0)
            known[i] = entry->controls.count + 1;
        else if (vkm_has_operands(formula))
            known[i] = MAX(known[formula.left], known[formula.right]);
    }
}

static bool are_known(WordList formulas, const size_t *known, size_t passed) {
    EACH (const Word, formula, formulas)
        if (known[*formula] > passed)
            return false;
    return true;
}

static bool have_known_shapes(TensorList tensors, const size_t *known, size_t passed) {
    EACH (const Tensor, tensor, tensors)
        EACH (const Range, range, tensor->ranges)
            if (known[range->formula] > passed)
                return false;
    return true;
}

#define TOO_EARLY " uses a size before it is measured"

static bool validate_order_of_measures(vkm_status *status, const EntryPoint *entry, size_t *known) {
    const Control *controls = entry->controls.items;
    size_t count = entry->controls.count;
    find_when_known(entry, known);
    REQUIRE(have_known_shapes(entry->inputs, known, 0), "an input" TOO_EARLY);
    EACH (const Condition, condition, entry->conditions)
        REQUIRE(known[condition->formula] == 0, "a condition" TOO_EARLY);
    REQUIRE(have_known_shapes(entry->outputs, known, count), "a result" TOO_EARLY);
    for (size_t at = 0; at < count; at++)
        if (controls[at].kind == REPEAT || controls[at].kind == WHILE)
            REQUIRE(known[controls[at].formula] <= at, "a loop" TOO_EARLY);
    size_t passed = 0;
    for (size_t at = 0; at < entry->dispatches.count; at++) {
        const Dispatch *dispatch = &entry->dispatches.items[at];
        while (passed < count && controls[passed].before <= (Word)at)
            passed++;
        REQUIRE(are_known(dispatch->live_grid, known, passed) &&
                    are_known(dispatch->live_work, known, passed),
                "dispatch %zu of '%s'" TOO_EARLY, at, entry->name);
    }
    return true;
}

static bool validate_measures(vkm_status *status, const EntryPoint *entry) {
    Pool pool = NULL;
    Word *serials;
    size_t *known;
    bool is_sound = ALLOCATE(status, &pool, serials, entry->formulas.count) &&
                    ALLOCATE(status, &pool, known, entry->formulas.count) &&
                    validate_serials(status, entry, serials) &&
                    validate_order_of_measures(status, entry, known);
    vkm_free_pool(pool);
    return is_sound;
}

static bool validate_entry_point(vkm_status *status, const Program *program, const EntryPoint *entry) {
    size_t formulas = entry->formulas.count;
    if (!validate_names(status, "input", entry->inputs.items, entry->inputs.count, sizeof(Tensor)))
        return false;
    EACH (const Tensor, input, entry->inputs) {
        if (!validate_tensor(status, program, input, "input", formulas))
            return false;
        REQUIRE(kind_of(program, input->span) == ARENA, "input '%s' lies outside the arena buffers",
                input->name);
    }
    EACH (const Tensor, output, entry->outputs)
        if (!validate_tensor(status, program, output, "result", formulas))
            return false;
    EACH (const Check, check, entry->checks)
        if (!validate_word(status, program, check->span, "a check"))
            return false;
    EACH (const SizeWord, word, entry->sizes) {
        if (!validate_word(status, program, word->span, "a size"))
            return false;
        REQUIRE(is_below(word->formula, formulas), "a size names a formula that does not exist");
    }
    EACH (const Condition, condition, entry->conditions)
        REQUIRE(is_below(condition->formula, formulas), "a condition names a formula that does not exist");
    for (size_t i = 0; i < entry->dispatches.count; i++)
        if (!validate_dispatch(status, program, entry, i))
            return false;
    return validate_changes(status, program, entry) && validate_formulas(status, entry) &&
           validate_controls(status, program, entry) && validate_measures(status, entry);
}

bool vkm_validate(vkm_status *status, const vkm_artifact *artifact) {
    const Program *program = &artifact->program;
    size_t entries = program->entry_points.count;
    if (!validate_buffers(status, artifact) || !validate_kernels(status, artifact) ||
        !validate_names(status, "entry point", program->entry_points.items, entries, sizeof(EntryPoint)) ||
        !validate_names(status, "state", program->state.items, program->state.count, sizeof(Tensor)))
        return false;
    REQUIRE(entries > 0, "there is no entry point");
    EACH (const Tensor, tensor, program->state) {
        REQUIRE(tensor->ranges.count == 0, "state '%s' has a range of sizes", tensor->name);
        if (!validate_tensor(status, program, tensor, "state", 0))
            return false;
        REQUIRE(kind_of(program, tensor->span) == STATE, "state '%s' lies outside the state buffers",
                tensor->name);
    }
    EACH (const EntryPoint, entry, program->entry_points)
        if (!validate_entry_point(status, program, entry))
            return false;
    return true;
}
