/* Records segments, with long work split into command buffers that each fit in one submission.
 *
 * The system resets a GPU that spends too long on one submission. */

#include <string.h>

#include "model.h"

/* The most steps of a loop in one command buffer. */
enum { MOST_UNROLLED = 64 };

/* The most work in one submission, and the fewest workgroups in a piece of a dispatch. */
typedef struct Budget {
    double flops, bytes_moved, dispatches, workgroups;
} Budget;

/* A dispatch that is too long by itself is cut across the longest axis of its grid. */
typedef struct Cut {
    uint64_t pieces;
    int axis;
    double share; /* Of one submission, for each piece. */
} Cut;

/* At the upper bounds of all sizes. */
static Work most_work(const Dispatch *dispatch) {
    const Word *grid = dispatch->grid.items;
    return (Work){{grid[0], grid[1], grid[2]}, dispatch->flops, dispatch->bytes_moved};
}

static double workgroups(const Word *grid) {
    return (double)grid[0] * (double)grid[1] * (double)grid[2];
}

static double cores_of(const vkm_device *device, bool is_discrete) {
    static const uint32_t phone_vendors[] = {PHONE_VENDORS};
    if (device->cores || is_discrete)
        return device->cores ? device->cores : DISCRETE_CORES;
    for (size_t i = 0; i < COUNT(phone_vendors); i++)
        if (device->properties.vendorID == phone_vendors[i])
            return PHONE_CORES;
    return OTHER_CORES;
}

/* That of the largest devices of its kind, scaled down by its cores. */
static Budget budget_of(const vkm_device *device) {
    if (device->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU)
        return (Budget){SOFTWARE_BUDGET};
    bool is_discrete = device->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    bool is_gcn = device->properties.vendorID == AMD_VENDOR && device->least_subgroup == GCN_SUBGROUP;
    Budget other = {OTHER_BUDGET};
    Budget budget = is_discrete ? (Budget){DISCRETE_BUDGET} : other;
    double flops = cores_of(device, is_discrete) * (is_gcn ? GCN_CORE_FLOPS : CORE_FLOPS);
    if (flops < budget.flops) {
        budget.workgroups = MAX((double)(Word)(budget.workgroups * flops / budget.flops), other.workgroups);
        budget.flops = flops;
    }
    return budget;
}

static Cut cut(const vkm_device *device, const Work *work) {
    const Word *grid = work->grid;
    Budget budget = budget_of(device);
    double share = MAX((double)work->flops / budget.flops, (double)work->bytes_moved / budget.bytes_moved);
    share = MAX(share, 1 / budget.dispatches);
    int axis = 0;
    for (int other = 1; other < 3; other++)
        axis = grid[other] > grid[axis] ? other : axis;
    double most = MIN(workgroups(grid) / budget.workgroups, (double)MIN(grid[axis], MOST_PIECES));
    uint64_t pieces = (uint64_t)MAX(1, MIN(share + 1, most));
    return (Cut){pieces, axis, share / (double)pieces};
}

bool vkm_may_run_in_pieces(const vkm_device *device, const Dispatch *dispatch) {
    Work most = most_work(dispatch);
    return cut(device, &most).pieces > 1;
}

/* Any value of the random state is valid, so that is never torn. */
static bool may_tear_state(const Program *program, const Dispatch *dispatch) {
    EACH (const Binding, binding, dispatch->bindings) {
        if (!binding->writes || program->buffers.items[binding->span.buffer].kind != STATE)
            continue;
        const Tensor *random = vkm_random_state(program);
        if (!random || memcmp(&binding->span, &random->span, sizeof(Span)) != 0)
            return true;
    }
    return false;
}

static void launch(const vkm_model *model, const LoadedEntryPoint *function, VkCommandBuffer buffer,
                   size_t at, Cut whole, uint64_t piece) {
    const vkm_device *device = model->device;
    const Pipeline *pipeline = &model->pipelines[function->entry->dispatches.items[at].kernel];
    const Word *grid = function->work[at].grid;
    uint64_t length = (uint64_t)grid[whole.axis];
    uint32_t base[3] = {0, 0, 0};
    uint32_t size[3] = {(uint32_t)grid[0], (uint32_t)grid[1], (uint32_t)grid[2]};
    base[whole.axis] = (uint32_t)(length * piece / whole.pieces);
    size[whole.axis] = (uint32_t)(length * (piece + 1) / whole.pieces) - base[whole.axis];
    device->vk.CmdBindPipeline(buffer, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline->handle);
    device->vk.CmdBindDescriptorSets(buffer, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline->layout, 0, 1,
                                     &function->descriptors[at], 0, NULL);
    if (piece > 0)
        device->vk.CmdDispatchBase(buffer, base[0], base[1], base[2], size[0], size[1], size[2]);
    else
        device->vk.CmdDispatch(buffer, size[0], size[1], size[2]);
}

static bool record_dispatches(vkm_status *status, const vkm_model *model, const LoadedEntryPoint *function,
                              const Segment *segment, Commands *commands) {
    const vkm_device *device = model->device;
    bool must_wait = segment != function->segments.items;
    for (size_t at = segment->first; at < segment->stop; at++) {
        const Dispatch *dispatch = &function->entry->dispatches.items[at];
        /* The barrier of a dispatch that is skipped falls to the next that runs. */
        must_wait |= dispatch->barrier;
        if (workgroups(function->work[at].grid) == 0)
            continue;
        Cut whole = cut(device, &function->work[at]);
        for (uint64_t piece = 0; piece < whole.pieces; piece++) {
            if (is_over_budget(current(commands)->share, whole.share) &&
                !vkm_next_command_buffer(status, device, commands))
                return false;
            /* To a validation layer, the pieces of a dispatch all write the same bytes. */
            if (must_wait || piece > 0)
                vkm_barrier(device, commands, COMPUTE, COMPUTE);
            CommandBuffer *buffer = current(commands);
            launch(model, function, buffer->handle, at, whole, piece);
            buffer->share += whole.share;
            buffer->may_tear_state |= may_tear_state(&model->program, dispatch);
            must_wait = false;
        }
    }
    return true;
}

/* Returns whether there was anything to copy. */
static bool record_copies(const vkm_model *model, const Commands *commands, PortList ports, bool to_device) {
    const vkm_device *device = model->device;
    VkCommandBuffer buffer = current(commands)->handle;
    bool has_copied = false;
    EACH (Port, port, ports) {
        port->copied_bytes = port->valid_bytes;
        if (!port->is_staged || port->valid_bytes == 0)
            continue;
        VkBuffer own = model->buffers[port->span.buffer].buffer;
        uint64_t offset = (uint64_t)port->span.offset;
        if (to_device)
            device->vk.CmdCopyBuffer(buffer, model->staging.buffer, own, 1,
                                     &(VkBufferCopy){port->staging_offset, offset, port->valid_bytes});
        else
            device->vk.CmdCopyBuffer(buffer, own, model->staging.buffer, 1,
                                     &(VkBufferCopy){offset, port->staging_offset, port->valid_bytes});
        has_copied = true;
    }
    return has_copied;
}

static bool record_segment(vkm_status *status, const vkm_model *model, const LoadedEntryPoint *function,
                           Segment *segment) {
    const vkm_device *device = model->device;
    Commands *commands = &segment->commands;
    if (!vkm_restart_commands(status, device, commands))
        return false;
    bool uploads = record_copies(model, commands, segment->uploads, true);
    if (uploads)
        vkm_barrier(device, commands, TRANSFER, EVERY_STAGE);
    if (!record_dispatches(status, model, function, segment, commands))
        return false;
    if (segment->is_awaited)
        vkm_barrier(device, commands, COMPUTE, EVERY_STAGE);
    bool downloads = record_copies(model, commands, segment->downloads, false);
    downloads |= record_copies(model, commands, segment->word, false);
    if (downloads)
        vkm_barrier(device, commands, TRANSFER, EVERY_STAGE);
    segment->is_idle = !uploads && !downloads && current(commands)->share == 0;
    return vkm_end_commands(status, device, commands);
}

static bool are_copies_current(PortList ports) {
    EACH (const Port, port, ports)
        if (port->is_staged && port->copied_bytes != port->valid_bytes)
            return false;
    return true;
}

bool vkm_record(vkm_status *status, const vkm_model *model, LoadedEntryPoint *function, Segment *segment) {
    if (segment->is_recorded && segment->revision == function->revision)
        return true;
    for (size_t at = segment->first; at < segment->stop; at++) {
        const Dispatch *dispatch = &function->entry->dispatches.items[at];
        Work work = most_work(dispatch);
        if (!vkm_size_work(status, function, dispatch, &work))
            return false;
        segment->is_recorded &= !memcmp(&work, &function->work[at], sizeof work);
        function->work[at] = work;
    }
    segment->revision = function->revision;
    if (!segment->is_recorded || !are_copies_current(segment->uploads) ||
        !are_copies_current(segment->downloads)) {
        segment->unrolled_steps = 0;
        segment->is_recorded = record_segment(status, model, function, segment);
    }
    return segment->is_recorded;
}

bool vkm_unroll(vkm_status *status, const vkm_model *model, const LoadedEntryPoint *function,
                Segment *segment, Word count) {
    if (segment->unrolled_steps > 0 || segment->is_idle || segment->commands.count > 1)
        return true;
    Word steps = (Word)MIN(1 / segment->commands.buffers->share, MOST_UNROLLED);
    if (steps < 2 || steps > count)
        return true;
    if (!vkm_restart_commands(status, model->device, &segment->unrolled))
        return false;
    for (Word step = 0; step < steps; step++)
        if (!record_dispatches(status, model, function, segment, &segment->unrolled))
            return false;
    if (!vkm_end_commands(status, model->device, &segment->unrolled))
        return false;
    segment->unrolled_steps = steps;
    return true;
}
