/* An entry point's ports and segments, which are laid out when a model is loaded. */

#include "model.h"

static Port word_port(Span span, bool is_read) {
    span.size = 4;
    return (Port){.span = span, .is_read = is_read, .valid_bytes = 4};
}

static void lay_out_ports(LoadedEntryPoint *function) {
    const EntryPoint *entry = function->entry;
    Port *port = function->inputs = function->ports.items;
    EACH (const Tensor, input, entry->inputs)
        *port++ = (Port){.span = input->span};
    function->sizes = port;
    EACH (const SizeWord, word, entry->sizes)
        *port++ = word_port(word->span, false);
    function->checks = port;
    EACH (const Check, check, entry->checks)
        *port++ = word_port(check->span, true);
    function->outputs = port;
    EACH (const Tensor, output, entry->outputs)
        *port++ = (Port){.span = output->span, .is_read = true};
    function->changes = port;
    EACH (const Change, change, entry->changes)
        *port++ = (Port){.span = change->span, .is_read = true};
    function->words = port;
    EACH (const Control, control, entry->controls)
        *port++ = vkm_waits(control) ? word_port(control->span, true) : (Port){0};
}

static PortList ports_between(Port *first, const Port *stop) {
    return (PortList){(size_t)(stop - first), first};
}

static void lay_out_segments(const LoadedEntryPoint *function) {
    const Control *controls = function->entry->controls.items;
    size_t count = function->entry->controls.count;
    Segment *segments = function->segments.items;
    PortList none = ports_between(function->inputs, function->inputs);
    size_t open_loops[MAX_NESTING] = {0};
    size_t depth = 0;
    EACH (Segment, segment, function->segments)
        segment->uploads = segment->downloads = segment->word = none;
    for (size_t at = 0; at < count; at++) {
        Segment *next = &segments[at + 1];
        segments[at].stop = next->first = (size_t)controls[at].before;
        /* The control that the host acts on next. An `end` goes back to its loop. */
        size_t acting = at;
        if (controls[at].kind == MEASURE) {
            next->uploads = ports_between(function->sizes, function->checks);
        } else if (controls[at].kind == END) {
            acting = open_loops[--depth];
            segments[acting].loop_end = at;
        } else {
            open_loops[depth++] = at;
        }
        if (vkm_waits(&controls[acting])) {
            segments[at].is_awaited = true;
            segments[at].downloads = ports_between(function->checks, function->outputs);
            segments[at].word = (PortList){1, &function->words[acting]};
        }
        if (depth > 0)
            next->commands.usage = next->unrolled.usage = VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT;
    }
    segments[0].uploads = ports_between(function->inputs, function->outputs);
    segments[count].stop = function->entry->dispatches.count;
    segments[count].is_awaited = true;
    segments[count].downloads = ports_between(function->checks, function->words);
}

static bool load_entry_point(vkm_status *status, Pool *pool, const EntryPoint *entry,
                             LoadedEntryPoint *function) {
    function->entry = entry;
    function->ports.count = entry->inputs.count + entry->sizes.count + entry->checks.count +
                            entry->outputs.count + entry->changes.count + entry->controls.count;
    if (!ALLOCATE(status, pool, function->ports.items, function->ports.count) ||
        !ALLOCATE(status, pool, function->values, entry->formulas.count) ||
        !ALLOCATE(status, pool, function->work, entry->dispatches.count) ||
        !ALLOCATE(status, pool, function->segments.items, entry->controls.count + 1))
        return false;
    function->segments.count = entry->controls.count + 1;
    lay_out_ports(function);
    lay_out_segments(function);
    return true;
}

/* Returns the bytes of the staging buffer that the function takes. */
static uint64_t plan_staging(const vkm_model *model, const LoadedEntryPoint *function) {
    uint64_t size = 0;
    EACH (Port, port, function->ports) {
        uint64_t bytes = (uint64_t)port->span.size;
        const DeviceBuffer *own = &model->buffers[port->span.buffer];
        port->is_staged = bytes > 0 && !vkm_is_read_in_place(model->device, own, port->is_read ? bytes : 0);
        port->staging_offset = size;
        size += port->is_staged ? round_up(bytes, STAGING_ALIGNMENT) : 0;
    }
    return size;
}

/* Only one function runs at a time, so they share the staging buffer and the list of results. */
bool vkm_load_entry_points(vkm_status *status, vkm_model *model) {
    size_t count = model->program.entry_points.count;
    size_t most_results = 0;
    uint64_t staging = 0;
    if (!ALLOCATE(status, &model->pool, model->functions, count))
        return false;
    for (size_t i = 0; i < count; i++) {
        const EntryPoint *entry = &model->program.entry_points.items[i];
        if (!load_entry_point(status, &model->pool, entry, &model->functions[i]))
            return false;
        uint64_t size = plan_staging(model, &model->functions[i]);
        staging = MAX(staging, size);
        most_results = MAX(most_results, entry->outputs.count);
    }
    if (staging > 0 && !vkm_create_buffer(status, model->device, staging, STAGING, &model->staging))
        return false;
    for (size_t i = 0; i < count; i++) {
        EACH (Port, port, model->functions[i].ports) {
            if (port->is_staged)
                port->host = model->staging.mapped + port->staging_offset;
            else if (port->span.size > 0)
                port->host = model->buffers[port->span.buffer].mapped + port->span.offset;
        }
    }
    return ALLOCATE(status, &model->pool, model->results, most_results);
}

void vkm_destroy_entry_points(const vkm_model *model) {
    for (size_t i = 0; model->functions && i < model->program.entry_points.count; i++) {
        const LoadedEntryPoint *function = &model->functions[i];
        for (size_t at = 0; at < function->segments.count; at++) {
            vkm_destroy_commands(model->device, &function->segments.items[at].commands);
            vkm_destroy_commands(model->device, &function->segments.items[at].unrolled);
        }
    }
}
