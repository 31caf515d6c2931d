/* Follows a call's loops, branches and measured sizes, and gathers command buffers into submissions. */

#include <string.h>

#include "model.h"
#include "system.h"

/* The most command buffers in one submission. */
enum { MOST_GATHERED = 256 };

typedef struct Run {
    vkm_status *status;
    vkm_model *model;
    LoadedEntryPoint *function;
    long cancellations;
    uint64_t progress; /* Counts the command buffers and the waits. */
    /* The next submission. */
    VkCommandBuffer *gathered;
    size_t count;
    double spent;
    bool may_tear_state;
} Run;

static bool may_go_on(const Run *run) {
    return vkm_add_atomically(&run->model->cancellations, 0) == run->cancellations ||
           FAIL(run->status, VKM_ERROR_CANCELLED, "the call was cancelled");
}

static bool submit_gathered(Run *run) {
    vkm_model *model = run->model;
    size_t count = run->count;
    if (!vkm_wait_for_room(run->status, model->device, &model->in_flight) || !may_go_on(run))
        return false;
    model->is_state_torn |= run->may_tear_state;
    run->count = 0;
    run->spent = 0;
    return count == 0 || vkm_submit(run->status, model->device, &model->in_flight, run->gathered, count);
}

static bool gather(Run *run, const Commands *commands) {
    for (const CommandBuffer *buffer = commands->buffers; buffer <= current(commands); buffer++) {
        if ((run->count == MOST_GATHERED || is_over_budget(run->spent, buffer->share)) &&
            !submit_gathered(run))
            return false;
        run->gathered[run->count++] = buffer->handle;
        run->spent += buffer->share;
        run->may_tear_state |= buffer->may_tear_state;
        run->progress++;
    }
    return true;
}

static bool run_segment(Run *run, Segment *segment) {
    if (!vkm_record(run->status, run->model, run->function, segment))
        return false;
    /* One that is idle still has the barrier by which the host sees earlier work. */
    bool is_needed = !segment->is_idle || (segment->is_awaited && run->count > 0);
    return !is_needed || gather(run, &segment->commands);
}

static uint32_t read_word(const Port *port) {
    uint32_t word;
    memcpy(&word, port->host, sizeof word);
    return word;
}

static void write_size_words(const LoadedEntryPoint *function) {
    for (size_t i = 0; i < function->entry->sizes.count; i++) {
        uint32_t word = (uint32_t)function->values[function->entry->sizes.items[i].formula];
        memcpy(function->sizes[i].host, &word, sizeof word);
    }
}

static bool read_checks(vkm_status *status, const LoadedEntryPoint *function) {
    for (size_t i = 0; i < function->entry->checks.count; i++) {
        const char *message = function->entry->checks.items[i].message;
        bool has_failed = read_word(&function->checks[i]) != 0;
        if (has_failed && status->code == VKM_OK)
            vkm_fail(status, VKM_ERROR_INPUT, "%s", message);
        else if (has_failed && !strstr(status->message, message))
            vkm_append(status, "; %s", message);
    }
    return status->code == VKM_OK;
}

static bool wait_and_check(Run *run) {
    run->progress++;
    return submit_gathered(run) &&
           vkm_wait_for_all(run->status, run->model->device, &run->model->in_flight) &&
           read_checks(run->status, run->function);
}

/* These three take the position of their control. */
static bool measure(Run *run, size_t at) {
    LoadedEntryPoint *function = run->function;
    if (!wait_and_check(run) ||
        !vkm_set_measured(run->status, function, function->entry->controls.items[at].formula,
                          read_word(&function->words[at])))
        return false;
    write_size_words(function);
    return true;
}

static bool run_segments(Run *run, size_t first, size_t last);

static bool repeat(Run *run, size_t at) {
    LoadedEntryPoint *function = run->function;
    Word left = function->values[function->entry->controls.items[at].formula];
    size_t last = function->segments.items[at].loop_end;
    if (last == at + 1 && left > 1) {
        Segment *body = &function->segments.items[last];
        if (!vkm_record(run->status, run->model, function, body) ||
            !vkm_unroll(run->status, run->model, function, body, left))
            return false;
        for (; body->unrolled_steps > 0 && left >= body->unrolled_steps; left -= body->unrolled_steps)
            if (!gather(run, &body->unrolled))
                return false;
    }
    for (; left > 0; left--) {
        uint64_t before = run->progress;
        if (!run_segments(run, at + 1, last))
            return false;
        /* After a step that did nothing, so would all the others. */
        if (run->progress == before)
            break;
    }
    return true;
}

static bool repeat_while(Run *run, size_t at) {
    const LoadedEntryPoint *function = run->function;
    const Control *control = &function->entry->controls.items[at];
    for (Word left = function->values[control->formula]; wait_and_check(run); left--) {
        if (read_word(&function->words[at]) == 0)
            return true;
        if (left <= 0)
            return FAIL(run->status, VKM_ERROR_INPUT, "%s", control->message);
        if (!run_segments(run, at + 1, function->segments.items[at].loop_end))
            return false;
    }
    return false;
}

/* Runs the segments from `first` to `last`, and the controls between them. */
static bool run_segments(Run *run, size_t first, size_t last) {
    Segment *segments = run->function->segments.items;
    for (size_t at = first; at < last; at++) {
        ControlKind kind = run->function->entry->controls.items[at].kind;
        if (!run_segment(run, &segments[at]) || (kind == MEASURE && !measure(run, at)) ||
            (kind == REPEAT && !repeat(run, at)) || (kind == WHILE && !repeat_while(run, at)))
            return false;
        if (kind != MEASURE)
            at = segments[at].loop_end;
    }
    return run_segment(run, &segments[last]);
}

bool vkm_execute(vkm_status *status, vkm_model *model, LoadedEntryPoint *function, long cancellations) {
    VkCommandBuffer gathered[MOST_GATHERED];
    Run run = {status, model, function, cancellations, .gathered = gathered};
    /* Entry points share the arena, so even a size that has not changed is written again. */
    write_size_words(function);
    for (size_t i = 0; i < function->entry->checks.count; i++)
        memset(function->checks[i].host, 0, sizeof(uint32_t));
    if (run_segments(&run, 0, function->entry->controls.count) && wait_and_check(&run))
        return true;
    vkm_wait_for_all(status, model->device, &model->in_flight);
    return false;
}

void vkm_model_cancel(vkm_model *model) {
    if (model)
        vkm_add_atomically(&model->cancellations, 1);
}
