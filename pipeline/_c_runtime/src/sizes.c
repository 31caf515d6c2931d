/* An entry point's arithmetic on sizes. */

#include <limits.h>

#include "model.h"

static bool product_overflows(Word a, Word b) {
    if (a > 0)
        return b > 0 ? a > LLONG_MAX / b : b < LLONG_MIN / a;
    return b > 0 ? a < LLONG_MIN / b : a != 0 && b < LLONG_MAX / a;
}

/* Returns false if the result overflows. */
static bool combine(FormulaOp op, Word a, Word b, Word *result) {
    switch (op) {
    case ADD:
        if (b > 0 ? a > LLONG_MAX - b : a < LLONG_MIN - b)
            return false;
        *result = a + b;
        return true;
    case SUBTRACT:
        if (b < 0 ? a > LLONG_MAX + b : a < LLONG_MIN + b)
            return false;
        *result = a - b;
        return true;
    case MULTIPLY:
        if (product_overflows(a, b))
            return false;
        *result = a * b;
        return true;
    case DIVIDE:
        if (a == LLONG_MIN && b == -1)
            return false;
        /* C rounds towards zero. */
        *result = b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0));
        return true;
    case MINIMUM:
    case MAXIMUM:
        *result = op == MINIMUM ? MIN(a, b) : MAX(a, b);
        return true;
    /* There is no default, so that the compiler names an op that is added. */
    case CONSTANT:
    case AXIS:
    case MEASURED:
        break;
    }
    return false;
}

/* Computes the formulas that have operands. */
static bool evaluate(vkm_status *status, LoadedEntryPoint *function) {
    Word *values = function->values;
    function->revision++;
    for (size_t i = 0; i < function->entry->formulas.count; i++) {
        Formula formula = function->entry->formulas.items[i];
        if (vkm_has_operands(formula) &&
            !combine(formula.op, values[formula.left], values[formula.right], &values[i]))
            return FAIL(status, VKM_ERROR_ARTIFACT, "the artifact is damaged: formula %zu overflows", i);
    }
    return true;
}

static bool check_agreement(vkm_status *status, const LoadedEntryPoint *function, const vkm_tensor *inputs) {
    const EntryPoint *entry = function->entry;
    for (size_t i = 0; i < entry->inputs.count; i++) {
        const Tensor *tensor = &entry->inputs.items[i];
        EACH (const Range, range, tensor->ranges)
            if (inputs[i].shape[range->axis] != function->values[range->formula])
                return FAIL(status, VKM_ERROR_INPUT,
                            "input '%s' has %lld along axis %lld, but other sizes make %s %lld (its range is "
                            "%lld..%lld)",
                            tensor->name, (Word)inputs[i].shape[range->axis], range->axis, range->name,
                            function->values[range->formula], range->least, tensor->shape.items[range->axis]);
    }
    EACH (const Condition, condition, entry->conditions) {
        if (function->values[condition->formula] != 0) {
            vkm_fail(status, VKM_ERROR_INPUT, "%s. The call has ", condition->message);
            vkm_append_types(status, inputs, entry->inputs.count);
            return false;
        }
    }
    return true;
}

static bool is_within(vkm_status *status, Word value, Word least, Word most, const char *what) {
    return (value >= least && value <= most) ||
           FAIL(status, VKM_ERROR_ARTIFACT, "the artifact is damaged: %s is %lld, outside %lld..%lld", what,
                value, least, most);
}

bool vkm_check_result_sizes(vkm_status *status, const LoadedEntryPoint *function) {
    EACH (const Tensor, output, function->entry->outputs)
        EACH (const Range, range, output->ranges)
            if (!is_within(status, function->values[range->formula], 0, output->shape.items[range->axis],
                           "a result's size"))
                return false;
    return true;
}

bool vkm_size_work(vkm_status *status, const LoadedEntryPoint *function, const Dispatch *dispatch,
                   Work *work) {
    const Word *values = function->values;
    for (size_t axis = 0; axis < dispatch->live_grid.count; axis++) {
        Word size = values[dispatch->live_grid.items[axis]];
        /* A measured size may break a condition that only the device checks. That check is then the error. */
        work->grid[axis] = function->entry->controls.count ? MAX(size, 0) : size;
        if (!is_within(status, work->grid[axis], 0, dispatch->grid.items[axis], "a grid"))
            return false;
    }
    if (dispatch->live_work.count) {
        work->flops = MIN(work->flops, values[dispatch->live_work.items[0]]);
        work->bytes_moved = MIN(work->bytes_moved, values[dispatch->live_work.items[1]]);
    }
    return true;
}

/* Until all is measured, a result's formula may have any value. */
Word vkm_valid_size(const LoadedEntryPoint *function, const Tensor *tensor, size_t axis) {
    const Range *range = vkm_range_of(tensor, axis);
    Word most = tensor->shape.items[axis];
    return range ? MAX(MIN(function->values[range->formula], most), 0) : most;
}

static void size_tensors(const LoadedEntryPoint *function, TensorList tensors, Port *ports) {
    for (size_t i = 0; i < tensors.count; i++) {
        ports[i].valid_bytes = tensors.items[i].item_size;
        for (size_t axis = 0; axis < tensors.items[i].shape.count; axis++)
            ports[i].valid_bytes *= (size_t)vkm_valid_size(function, &tensors.items[i], axis);
    }
}

static bool size_ports(vkm_status *status, const LoadedEntryPoint *function) {
    const EntryPoint *entry = function->entry;
    EACH (const SizeWord, word, entry->sizes)
        if (!is_within(status, function->values[word->formula], INT32_MIN, UINT32_MAX, "a size word"))
            return false;
    size_tensors(function, entry->inputs, function->inputs);
    size_tensors(function, entry->outputs, function->outputs);
    for (size_t i = 0; i < entry->changes.count; i++)
        function->changes[i].valid_bytes = function->inputs[entry->changes.items[i].input].valid_bytes;
    return true;
}

static bool has_sizes(const LoadedEntryPoint *function, const vkm_tensor *inputs) {
    for (size_t i = 0; i < function->entry->inputs.count; i++)
        EACH (const Range, range, function->entry->inputs.items[i].ranges)
            if (inputs[i].shape[range->axis] != function->values[range->formula])
                return false;
    return true;
}

bool vkm_begin_sizes(vkm_status *status, LoadedEntryPoint *function, const vkm_tensor *inputs) {
    const EntryPoint *entry = function->entry;
    if (function->is_sized && has_sizes(function, inputs))
        return true;
    for (size_t i = 0; i < entry->formulas.count; i++) {
        Formula formula = entry->formulas.items[i];
        if (formula.op == AXIS)
            function->values[i] = inputs[formula.left].shape[formula.right];
        else
            function->values[i] = formula.op == CONSTANT ? formula.left : 0;
    }
    function->is_sized = evaluate(status, function) && check_agreement(status, function, inputs) &&
                         size_ports(status, function) &&
                         (entry->controls.count > 0 || vkm_check_result_sizes(status, function));
    return function->is_sized;
}

bool vkm_set_measured(vkm_status *status, LoadedEntryPoint *function, Word formula, Word size) {
    if (function->values[formula] == size)
        return true;
    function->values[formula] = size;
    function->is_sized = false;
    return is_within(status, size, 0, function->entry->formulas.items[formula].right, "a measured size") &&
           evaluate(status, function) && size_ports(status, function);
}
