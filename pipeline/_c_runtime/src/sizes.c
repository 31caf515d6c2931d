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

static bool evaluate(vkm_status *status, const EntryPoint *entry, const vkm_tensor *inputs, Word *values) {
    for (size_t i = 0; i < entry->formulas.count; i++) {
        Formula formula = entry->formulas.items[i];
        if (formula.op == CONSTANT)
            values[i] = formula.left;
        else if (formula.op == AXIS)
            values[i] = inputs[formula.left].shape[formula.right];
        else if (!combine(formula.op, values[formula.left], values[formula.right], &values[i]))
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

static bool check_limits(vkm_status *status, const EntryPoint *entry, const Word *values) {
    EACH (const Tensor, output, entry->outputs)
        EACH (const Range, range, output->ranges)
            if (!is_within(status, values[range->formula], 0, output->shape.items[range->axis],
                           "a result's size"))
                return false;
    EACH (const Dispatch, dispatch, entry->dispatches)
        for (size_t axis = 0; axis < dispatch->live_grid.count; axis++)
            if (!is_within(status, values[dispatch->live_grid.items[axis]], 0, dispatch->grid.items[axis],
                           "a grid"))
                return false;
    EACH (const SizeWord, word, entry->sizes)
        if (!is_within(status, values[word->formula], INT32_MIN, UINT32_MAX, "a size word"))
            return false;
    return true;
}

Word vkm_valid_size(const LoadedEntryPoint *function, const Tensor *tensor, size_t axis) {
    const Range *range = vkm_range_of(tensor, axis);
    return range ? function->values[range->formula] : tensor->shape.items[axis];
}

static void size_ports(const LoadedEntryPoint *function, TensorList tensors, Port *ports) {
    for (size_t i = 0; i < tensors.count; i++) {
        ports[i].valid_bytes = tensors.items[i].item_size;
        for (size_t axis = 0; axis < tensors.items[i].shape.count; axis++)
            ports[i].valid_bytes *= (size_t)vkm_valid_size(function, &tensors.items[i], axis);
    }
}

bool vkm_resize(vkm_status *status, LoadedEntryPoint *function, const vkm_tensor *inputs) {
    const EntryPoint *entry = function->entry;
    if (!evaluate(status, entry, inputs, function->values) || !check_agreement(status, function, inputs) ||
        !check_limits(status, entry, function->values))
        return false;
    size_ports(function, entry->inputs, function->inputs);
    size_ports(function, entry->outputs, function->outputs);
    for (size_t i = 0; i < entry->changes.count; i++)
        function->changes[i].valid_bytes = function->inputs[entry->changes.items[i].input].valid_bytes;
    return true;
}

bool vkm_has_sizes(const LoadedEntryPoint *function, const vkm_tensor *inputs) {
    for (size_t i = 0; i < function->entry->inputs.count; i++)
        EACH (const Range, range, function->entry->inputs.items[i].ranges)
            if (inputs[i].shape[range->axis] != function->values[range->formula])
                return false;
    return true;
}
