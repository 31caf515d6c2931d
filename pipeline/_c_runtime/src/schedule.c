/* Records a call, with long work split into submissions.
 *
 * The system resets a GPU that spends too long on one submission. The driver still gets them all at once, so
 * the device never waits for the host. */

#include "model.h"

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

/* A dispatch at the sizes of a call. */
typedef struct Work {
    Word grid[3];
    Word flops, bytes_moved;
} Work;

/* If `values` is null, at the upper bounds of all sizes. */
static Work work_of(const Dispatch *dispatch, const Word *values) {
    Work work = {{0}, dispatch->flops, dispatch->bytes_moved};
    for (size_t axis = 0; axis < 3; axis++)
        work.grid[axis] = values && dispatch->live_grid.count ? values[dispatch->live_grid.items[axis]]
                                                              : dispatch->grid.items[axis];
    if (values && dispatch->live_work.count) {
        work.flops = MIN(work.flops, values[dispatch->live_work.items[0]]);
        work.bytes_moved = MIN(work.bytes_moved, values[dispatch->live_work.items[1]]);
    }
    return work;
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
    Work most = work_of(dispatch, NULL);
    return cut(device, &most).pieces > 1;
}

static void launch(const vkm_model *model, const LoadedEntryPoint *function, size_t at, const Word *grid,
                   Cut whole, uint64_t piece) {
    const vkm_device *device = model->device;
    const Pipeline *pipeline = &model->pipelines[function->entry->dispatches.items[at].kernel];
    VkCommandBuffer buffer = current(&function->commands);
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

static bool record_dispatches(vkm_status *status, const vkm_model *model, LoadedEntryPoint *function) {
    const vkm_device *device = model->device;
    double spent = 0;
    bool must_wait = false;
    for (size_t at = 0; at < function->entry->dispatches.count; at++) {
        const Dispatch *dispatch = &function->entry->dispatches.items[at];
        Work work = work_of(dispatch, function->values);
        /* The barrier of a dispatch that is skipped falls to the next that runs. */
        must_wait |= dispatch->barrier;
        if (workgroups(work.grid) == 0)
            continue;
        Cut whole = cut(device, &work);
        for (uint64_t piece = 0; piece < whole.pieces; piece++) {
            if (spent > 0 && spent + whole.share > 1) {
                if (!vkm_next_submission(status, device, &function->commands))
                    return false;
                spent = 0;
            }
            /* To a validation layer, the pieces of a dispatch all write the same bytes. */
            if (must_wait || piece > 0)
                vkm_barrier(device, &function->commands, COMPUTE, COMPUTE);
            launch(model, function, at, work.grid, whole, piece);
            must_wait = false;
            spent += whole.share;
        }
    }
    return true;
}

static void record_copies(const vkm_model *model, const LoadedEntryPoint *function, bool to_device) {
    const vkm_device *device = model->device;
    VkCommandBuffer buffer = current(&function->commands);
    bool has_copied = false;
    EACH (const Port, port, function->ports) {
        if (!port->is_staged || port->valid_bytes == 0 || !(to_device ? port->is_written : port->is_read))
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
    if (has_copied)
        vkm_barrier(device, &function->commands, TRANSFER, EVERY_STAGE);
}

bool vkm_record(vkm_status *status, const vkm_model *model, LoadedEntryPoint *function) {
    if (!vkm_restart_commands(status, model->device, &function->commands))
        return false;
    record_copies(model, function, true);
    if (!record_dispatches(status, model, function))
        return false;
    vkm_barrier(model->device, &function->commands, COMPUTE, EVERY_STAGE);
    record_copies(model, function, false);
    return vkm_end_commands(status, model->device, &function->commands);
}
