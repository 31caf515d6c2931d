/* vkm-run: calls a model once, on .npy files. It uses only what vkm.h offers. */

#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#include <direct.h>
#define make_folder(path) _mkdir(path)
#else
#include <sys/stat.h>
#define make_folder(path) mkdir(path, 0777)
#endif

#include "npy.h"
#include "vkm.h"

static const char usage[] =
    "Usage: vkm-run [OPTIONS] MODEL.vkm OUTDIR [IN0.npy IN1.npy ...]\n"
    "       vkm-run MODEL.vkm\n"
    "\n"
    "Calls the model once, and writes its results to OUTDIR as 0.npy, 1.npy, ...\n"
    "An input that the model changes is written there too, as input0.npy, ...\n"
    "Given only a model, it lists the entry points and the attachments.\n"
    "\n"
    "  --entry NAME     The entry point. By default the one that the inputs fit.\n"
    "  --device DEVICE  An index or part of a name. By default the best.\n"
    "  --seed N         Seeds the model's random numbers. By default 0.\n"
    "  --cache FOLDER   Keeps the driver's compiled kernels there.\n"
    "  --disable-feature NAME\n"
    "                   Refuses a model that needs this feature of the device, as does\n"
    "                   the variable PIPELINE_DISABLE_FEATURES.\n";

enum { FAILED = 1, WRONG_USE = 2, INTERRUPTED = 130, LONGEST_FILE_NAME = 40, MOST_UNWANTED = 64 };

typedef struct Job {
    const char *entry, *device_choice, *cache, *seed_text;
    uint64_t seed;
    /* The model, the folder, and then the inputs. */
    char **paths;
    size_t path_count;
    /* The value of each --disable-feature. */
    const char *unwanted[MOST_UNWANTED];
    size_t unwanted_count;

    vkm_artifact *artifact;
    const vkm_contents *contents;
    vkm_device *device;
    vkm_model *model;
    vkm_tensor *inputs;
    size_t input_count;
} Job;

/* Names come from the model, so none may act as a terminal's code. */
static void print_text(FILE *stream, const char *text) {
    for (; *text; text++)
        fputc(((unsigned char)*text < ' ' && *text != '\n') || *text == '\x7F' ? '?' : *text, stream);
}

static bool succeeded(vkm_status status) {
    if (status.code == VKM_OK)
        return true;
    fputs("error: ", stderr);
    print_text(stderr, status.message);
    fputc('\n', stderr);
    return false;
}

/* True where there is no fault. */
static bool could(const char *action, const char *path, const char *fault) {
    if (fault)
        fprintf(stderr, "error: cannot %s %s: %s\n", action, path, fault);
    return !fault;
}

static void list_tensors(const char *role, const vkm_tensor_info *tensors, size_t count) {
    for (const vkm_tensor_info *tensor = tensors; tensor < tensors + count; tensor++) {
        printf("  %-6s ", role);
        print_text(stdout, tensor->name);
        printf("%s%s[", *tensor->name ? ": " : "", tensor->dtype);
        for (size_t i = 0; i < tensor->rank; i++) {
            fputs(i ? "x" : "", stdout);
            if (tensor->axes[i].name)
                printf("%lld..", (long long)tensor->axes[i].least);
            printf("%lld", (long long)tensor->axes[i].most);
        }
        puts(tensor->is_changed ? "], changed in place" : "]");
    }
}

static void list_contents(const vkm_contents *contents) {
    for (size_t i = 0; i < contents->entry_point_count; i++) {
        const vkm_entry_point *entry = &contents->entry_points[i];
        print_text(stdout, entry->name);
        putchar('\n');
        list_tensors("input", entry->inputs, entry->input_count);
        list_tensors("result", entry->outputs, entry->output_count);
        list_tensors("state", contents->state, contents->state_count);
    }
    for (size_t i = 0; i < contents->attachment_count; i++) {
        fputs("attachment ", stdout);
        print_text(stdout, contents->attachments[i].name);
        printf(": %zu bytes\n", contents->attachments[i].size);
    }
}

/* That input of an entry point, if the job may call it. */
static const vkm_tensor_info *input_of(const Job *job, size_t entry_index, size_t position) {
    const vkm_entry_point *entry = &job->contents->entry_points[entry_index];
    bool may_run = !job->entry || !strcmp(job->entry, entry->name);
    return may_run && position < entry->input_count ? &entry->inputs[position] : NULL;
}

static bool may_change(const Job *job, size_t position) {
    for (size_t i = 0; i < job->contents->entry_point_count; i++) {
        const vkm_tensor_info *input = input_of(job, i, position);
        if (input && input->is_changed)
            return true;
    }
    return false;
}

/* A file cannot name a type of ml_dtypes, so its plain bytes take the type that the model expects. */
static const char *type_of_input(const Job *job, size_t position, const char *saved) {
    for (size_t i = 0; i < job->contents->entry_point_count; i++) {
        const vkm_tensor_info *input = input_of(job, i, position);
        if (input && !strcmp(npy_saved_type(input->dtype), saved))
            return input->dtype;
    }
    return saved;
}

static bool read_inputs(Job *job) {
    job->inputs = calloc(job->path_count, sizeof(vkm_tensor));
    if (!job->inputs)
        return could("read", "the inputs", strerror(ENOMEM));
    job->input_count = job->path_count - 2;
    for (size_t i = 0; i < job->input_count; i++) {
        if (!could("read", job->paths[i + 2], npy_read(job->paths[i + 2], &job->inputs[i])))
            return false;
        job->inputs[i].dtype = type_of_input(job, i, job->inputs[i].dtype);
    }
    return true;
}

/* Makes the missing folders of a path. Any fault shows when the first file is written. */
static void make_folders(char *path) {
    for (char *slash = path; (slash = strchr(slash, '/')) != NULL; *slash++ = '/') {
        *slash = '\0';
        make_folder(path);
    }
}

static const char *replace(const char *partial, const char *path) {
#ifdef _WIN32
    remove(path);
#endif
    return rename(partial, path) == 0 ? NULL : strerror(errno);
}

static bool is_same_file(const char *one, const char *other) {
#ifdef _WIN32
    char whole[2][_MAX_PATH];
    return _fullpath(whole[0], one, _MAX_PATH) && _fullpath(whole[1], other, _MAX_PATH) &&
           !_stricmp(whole[0], whole[1]);
#else
    struct stat found[2];
    return !stat(one, &found[0]) && !stat(other, &found[1]) && found[0].st_dev == found[1].st_dev &&
           found[0].st_ino == found[1].st_ino;
#endif
}

static const char *replacing_an_input(const Job *job, const char *path) {
    for (size_t i = 0; i < job->path_count; i++)
        if (i != 1 && is_same_file(path, job->paths[i]))
            return "the call reads that file. Choose another folder";
    return NULL;
}

/* No older result is replaced until all the new ones are whole. */
static bool write_results(const Job *job, const vkm_tensor *results, size_t count) {
    const char *folder = job->paths[1];
    size_t size = strlen(folder) + LONGEST_FILE_NAME;
    char *path = malloc(2 * size);
    if (!path)
        return could("write", folder, strerror(ENOMEM));
    char *partial = path + size;
    bool is_sound = true;
    snprintf(path, size, "%s/", folder);
    make_folders(path);
    for (int is_renaming = 0; is_renaming <= 1; is_renaming++) {
        for (size_t i = 0; i < count + job->input_count; i++) {
            bool is_input = i >= count;
            size_t number = is_input ? i - count : i;
            if (is_input && !may_change(job, number))
                continue;
            const vkm_tensor *tensor = &(is_input ? job->inputs : results)[number];
            snprintf(path, size, "%s/%s%zu.npy", folder, is_input ? "input" : "", number);
            snprintf(partial, size, "%s/.%zu.partial", folder, i);
            is_sound = is_sound && could("write", path, replacing_an_input(job, path));
            if (is_sound)
                is_sound =
                    could("write", path, is_renaming ? replace(partial, path) : npy_write(partial, tensor));
            if (!is_sound && is_renaming)
                remove(partial);
        }
    }
    free(path);
    return is_sound;
}

static bool open_device(Job *job) {
    const char *in_environment = getenv("PIPELINE_DISABLE_FEATURES");
    bool is_sound = succeeded(vkm_device_open(job->device_choice, &job->device)) &&
                    succeeded(vkm_device_disable_features(job->device, in_environment ? in_environment : ""));
    for (size_t i = 0; is_sound && i < job->unwanted_count; i++)
        is_sound = succeeded(vkm_device_disable_features(job->device, job->unwanted[i]));
    return is_sound;
}

static vkm_model *volatile running;
static volatile sig_atomic_t is_interrupted;

/* A second Ctrl-C ends the process at once. */
static void interrupt(int number) {
    signal(number, SIG_DFL);
    is_interrupted = 1;
    vkm_model_cancel(running); /* NOLINT(bugprone-signal-handler,cert-sig30-c): it is made for this. */
}

/* Ctrl-C stops the call. Once the results are being written, they are finished. */
static bool call(Job *job) {
    const vkm_tensor *results;
    size_t count;
    running = job->model;
    signal(SIGINT, interrupt);
    bool is_sound = succeeded(
        vkm_model_run_in_place(job->model, job->entry, job->inputs, job->input_count, &results, &count));
    running = NULL;
    return is_sound && !is_interrupted && write_results(job, results, count);
}

static bool run(Job *job) {
    if (!succeeded(vkm_artifact_open(job->paths[0], &job->artifact)) ||
        !succeeded(vkm_artifact_contents(job->artifact, &job->contents)))
        return false;
    if (job->path_count == 1) {
        list_contents(job->contents);
        return true;
    }
    return read_inputs(job) && open_device(job) &&
           succeeded(vkm_model_load(job->device, job->artifact, job->cache, &job->model)) &&
           (!job->seed_text || succeeded(vkm_model_seed(job->model, job->seed))) && call(job);
}

static bool parse_seed(Job *job) {
    const char *text = job->seed_text;
    errno = 0;
    job->seed = strtoull(text, NULL, 10);
    if (*text && !text[strspn(text, "0123456789")] && errno == 0)
        return true;
    fprintf(stderr, "error: a seed is a whole number from 0 to 2**64 - 1, not '%s'\n\n", text);
    return false;
}

/* Returns false for an option that is unknown or lacks its value. The paths move to the start of `words`. */
static bool parse_arguments(char **words, Job *job) {
    job->paths = words;
    for (; *words; words++) {
        const char **option = !strcmp(*words, "--entry")    ? &job->entry
                              : !strcmp(*words, "--device") ? &job->device_choice
                              : !strcmp(*words, "--cache")  ? &job->cache
                              : !strcmp(*words, "--seed")   ? &job->seed_text
                                                            : NULL;
        if (!strcmp(*words, "--disable-feature") && job->unwanted_count < MOST_UNWANTED)
            option = &job->unwanted[job->unwanted_count++];
        if (option && words[1]) {
            *option = *++words;
        } else if (**words == '-' || !**words) {
            fprintf(stderr, "error: '%s' %s\n\n", *words, option ? "needs a value" : "is no option or path");
            return false;
        } else {
            job->paths[job->path_count++] = *words;
        }
    }
    return job->path_count > 0 && (!job->seed_text || parse_seed(job));
}

int main(int count, char **words) {
    Job job = {0};
    for (int i = 1; i < count; i++) {
        if (!strcmp(words[i], "--help") || !strcmp(words[i], "-h")) {
            fputs(usage, stdout);
            return EXIT_SUCCESS;
        }
    }
    if (count < 2 || !parse_arguments(words + 1, &job)) {
        fputs(usage, stderr);
        return WRONG_USE;
    }
    bool has_run = run(&job);
    vkm_model_free(job.model);
    vkm_device_close(job.device);
    vkm_artifact_close(job.artifact);
    for (size_t i = 0; i < job.input_count; i++)
        free((void *)job.inputs[i].data);
    free(job.inputs);
    return has_run ? EXIT_SUCCESS : is_interrupted ? INTERRUPTED : FAILED;
}
