/* Drives the library under the sanitizers.
 *
 *   stress damaged            reads artifacts, each after its size, and answers each with a line
 *   stress failing MODEL      makes each allocation and each call of the driver fail in turn
 *   stress cycles MODEL N     opens, loads, calls and frees N times, on a real device
 *   stress threads MODEL      calls a model, its fork and another model of one real device at once */

#include <assert.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

#include "idle_driver.h"

/* The linker sends the library's allocations here. */
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *old, size_t size);

void *__wrap_calloc(size_t count, size_t size) {
    return calls_before_failure >= 0 && must_fail() ? NULL : __real_calloc(count, size);
}

void *__wrap_realloc(void *old, size_t size) {
    return calls_before_failure >= 0 && must_fail() ? NULL : __real_realloc(old, size);
}

static int is_ok(vkm_status status) {
    assert((status.code == VKM_OK) == (status.message[0] == 0));
    return status.code == VKM_OK;
}

/* Inputs are zeros after this. A damaged program gets a 1, which its controls may read. */
static char first_byte;

static vkm_tensor input_for(const vkm_tensor_info *info, int is_least) {
    vkm_tensor tensor = {info->dtype, info->rank, {0}, NULL, info->item_size};
    for (size_t axis = 0; axis < info->rank; axis++) {
        tensor.shape[axis] = is_least ? info->axes[axis].least : info->axes[axis].most;
        tensor.size *= (size_t)tensor.shape[axis];
    }
    tensor.data = memset(__real_calloc(tensor.size, 1), first_byte, tensor.size > 0);
    return tensor;
}

static void touch(const void *data, size_t size) {
    free(memcpy(malloc(size), data, size));
}

/* A damaged loop may run for ever, so a timer cancels the call. */
static vkm_model *volatile watched;
static int is_watching;

static void cancel(int number) {
    vkm_model_cancel(watched);
}

static void watch_calls(void) {
    const struct timeval period = {0, 20000};
    signal(SIGVTALRM, cancel);
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){period, period}, NULL);
    is_watching = 1;
}

static int call(vkm_model *model, const vkm_entry_point *entry, int is_least) {
    vkm_tensor *inputs = malloc(entry->input_count * sizeof *inputs);
    const vkm_tensor *results;
    size_t count;
    for (size_t i = 0; i < entry->input_count; i++)
        inputs[i] = input_for(&entry->inputs[i], is_least);
    if (is_watching)
        watched = model;
    int has_run =
        is_ok(vkm_model_run_in_place(model, entry->name, inputs, entry->input_count, &results, &count));
    if (is_watching)
        watched = NULL;
    for (size_t i = 0; i < count; i++)
        touch(results[i].data, results[i].size);
    for (size_t i = 0; i < entry->input_count; i++)
        free((void *)inputs[i].data);
    free(inputs);
    return has_run;
}

/* Whether every call at both ends of its ranges succeeds. It frees the model. */
static int use(vkm_model *model, const vkm_contents *contents, int rounds) {
    vkm_state *state;
    int is_sound = is_ok(vkm_model_seed(model, 1)) & is_ok(vkm_model_state(model, &state));
    for (int round = 0; round < rounds; round++)
        for (size_t i = 0; i < contents->entry_point_count; i++)
            is_sound &= call(model, &contents->entry_points[i], round % 2);
    is_sound &= is_ok(vkm_model_set_state(model, state)) & is_ok(vkm_model_reset(model));
    vkm_model_free(model);
    vkm_state_free(state);
    return is_sound;
}

/* Uses a model, and then the fork that outlives it. */
static int exercise(vkm_device *device, const vkm_artifact *artifact, int rounds) {
    const vkm_contents *contents;
    vkm_model *model, *forked;
    if (!is_ok(vkm_artifact_contents(artifact, &contents)) ||
        !is_ok(vkm_model_load(device, artifact, NULL, &model)))
        return 0;
    for (size_t i = 0; i < contents->attachment_count; i++)
        touch(contents->attachments[i].data, contents->attachments[i].size);
    int has_forked = is_ok(vkm_model_fork(model, &forked));
    return use(model, contents, rounds) & (has_forked && use(forked, contents, 1));
}

static int exercise_idly(const vkm_artifact *artifact, int is_unified) {
    vkm_vulkan vulkan = idle_vulkan(is_unified);
    vkm_device *device;
    int is_sound = is_ok(vkm_device_adopt(&vulkan, &device)) && exercise(device, artifact, 2);
    vkm_device_close(device);
    return is_sound;
}

static void damaged(void) {
    uint64_t size;
    watch_calls();
    first_byte = 1;
    for (int turn = 0; fread(&size, sizeof size, 1, stdin) == 1; turn++) {
        void *bytes = malloc(size);
        vkm_artifact *artifact;
        assert(fread(bytes, 1, size, stdin) == size);
        if (is_ok(vkm_artifact_open_memory(bytes, size, &artifact)))
            puts(exercise_idly(artifact, turn % 2) ? "ran" : "opened");
        else
            puts("refused");
        fflush(stdout);
        vkm_artifact_close(artifact);
        free(bytes);
    }
}

/* Prints how many of the failures came back as errors. The library can do without a few calls. */
static void failing(const char *path) {
    long reported = 0;
    for (long turn = 0; turn == 0 || calls_before_failure < 0 || turn % 2; turn++) {
        vkm_artifact *artifact;
        calls_before_failure = turn / 2;
        int is_sound = is_ok(vkm_artifact_open(path, &artifact)) && exercise_idly(artifact, turn % 2);
        assert(is_sound || calls_before_failure < 0);
        reported += !is_sound;
        vkm_artifact_close(artifact);
    }
    printf("%ld\n", reported);
}

static void cycles(const char *path, int count) {
    vkm_device *device = NULL;
    for (int turn = 0; turn < count; turn++) {
        vkm_artifact *artifact;
        if (turn % 100 == 0) {
            vkm_device_close(device);
            assert(is_ok(vkm_device_open(NULL, &device)));
        }
        assert(is_ok(vkm_artifact_open(path, &artifact)) && exercise(device, artifact, 2));
        vkm_artifact_close(artifact);
    }
    vkm_device_close(device);
}

static vkm_device *shared_device;
static const vkm_contents *shared_contents;

static void *work(void *model) {
    assert(use(model, shared_contents, 60));
    return NULL;
}

static void threads(const char *path) {
    vkm_artifact *artifact;
    vkm_model *model, *forked;
    pthread_t others[2];
    assert(is_ok(vkm_artifact_open(path, &artifact)) && is_ok(vkm_device_open(NULL, &shared_device)));
    assert(is_ok(vkm_artifact_contents(artifact, &shared_contents)));
    assert(is_ok(vkm_model_load(shared_device, artifact, NULL, &model)) &&
           is_ok(vkm_model_fork(model, &forked)));
    assert(pthread_create(&others[0], NULL, work, model) == 0);
    assert(pthread_create(&others[1], NULL, work, forked) == 0);
    assert(exercise(shared_device, artifact, 60));
    pthread_join(others[0], NULL);
    pthread_join(others[1], NULL);
    vkm_device_close(shared_device);
    vkm_artifact_close(artifact);
}

int main(int count, char **words) {
    if (!strcmp(words[1], "damaged"))
        damaged();
    else if (!strcmp(words[1], "failing"))
        failing(words[2]);
    else if (!strcmp(words[1], "cycles"))
        cycles(words[2], atoi(words[3]));
    else
        threads(words[2]);
    return 0;
}
