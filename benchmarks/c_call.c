/* Prints the median microseconds of a bare submit of a model's commands, and of a whole call. */

#define _POSIX_C_SOURCE 200809L

#include <stdlib.h>
#include <time.h>

#include "model.h"

enum { TURNS = 20001 };

static void check(vkm_status status) {
    if (status.code != VKM_OK) {
        fprintf(stderr, "%s\n", status.message);
        exit(1);
    }
}

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e6 * (double)now.tv_sec + 1e-3 * (double)now.tv_nsec;
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void submit(const vkm_model *model) {
    const vkm_device *device = model->device;
    VkSubmitInfo info = {
        .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
        .commandBufferCount = 1,
        .pCommandBuffers = &model->functions->segments.items->commands.buffers->handle,
    };
    device->vk.ResetFences(device->vulkan.device, 1, model->in_flight.fences);
    device->vk.QueueSubmit(device->vulkan.queue, 1, &info, model->in_flight.fences[0]);
    device->vk.WaitForFences(device->vulkan.device, 1, model->in_flight.fences, VK_TRUE, UINT64_MAX);
}

int main(int count, char **words) {
    static double times[2][TURNS];
    vkm_artifact *artifact;
    vkm_device *device;
    vkm_model *model;
    float x[4] = {1, 2, 3, 4};
    vkm_tensor input = {"float32", 2, {1, 4}, x, sizeof x};
    const vkm_tensor *results;
    check(vkm_artifact_open(count > 1 ? words[1] : NULL, &artifact));
    check(vkm_device_open(NULL, &device));
    check(vkm_model_load(device, artifact, NULL, &model));
    /* They alternate, so that both meet the same load. */
    for (int turn = 0; turn < TURNS; turn++) {
        double start = microseconds();
        check(vkm_model_run(model, NULL, &input, 1, &results, NULL));
        double middle = microseconds();
        submit(model);
        times[0][turn] = microseconds() - middle;
        times[1][turn] = middle - start;
    }
    for (int way = 0; way < 2; way++) {
        qsort(times[way], TURNS, sizeof(double), compare);
        printf("%f\n", times[way][TURNS / 2]);
    }
    return 0;
}
