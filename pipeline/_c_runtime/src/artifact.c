/* Where each part of a program lies in an archive, and what the caller may see of it. */

#include <string.h>

#include "archive.h"
#include "program.h"
#include "system.h"

static bool skip(Bytes *json, const char *token) {
    size_t length = strlen(token);
    if (json->size < length || memcmp(json->data, token, length) != 0)
        return false;
    while (length < json->size && json->data[length] <= ' ')
        length++;
    *json = (Bytes){json->data + length, json->size - length};
    return true;
}

/* What follows a key's first use. A run needs two keys of the manifest, and a writer puts those first. */
static Bytes value_of(Bytes json, const char *quoted_key) {
    for (; json.size > 0; json.data++, json.size--) {
        Bytes rest = json;
        if (skip(&rest, quoted_key) && skip(&rest, ":"))
            return rest;
    }
    return json;
}

static bool read_small_member(vkm_status *status, const Archive *archive, const char *name, Bytes *contents) {
    return vkm_read_member(status, archive, name, contents) &&
           (contents->size <= MAX_MANIFEST_BYTES ||
            FAIL(status, VKM_ERROR_ARTIFACT, "%s is past the limit of %d MiB", name,
                 MAX_MANIFEST_BYTES >> 20));
}

static bool read_version(vkm_status *status, const Archive *archive, Word *found) {
    Bytes manifest;
    if (!vkm_has_member(archive, MANIFEST_MEMBER))
        return FAIL(status, VKM_ERROR_ARTIFACT,
                    "it is corrupted, or another kind of ZIP file: there is no " MANIFEST_MEMBER);
    if (!read_small_member(status, archive, MANIFEST_MEMBER, &manifest))
        return false;
    Bytes format = value_of(manifest, "\"format\"");
    if (!skip(&format, "\"" FORMAT_NAME "\""))
        return FAIL(status, VKM_ERROR_ARTIFACT, "its format is not " FORMAT_NAME);
    Bytes digits = value_of(manifest, "\"version\"");
    int version = 0;
    for (size_t i = 0; i < MIN(digits.size, 9) && digits.data[i] >= '0' && digits.data[i] <= '9'; i++)
        version = 10 * version + digits.data[i] - '0';
    if (version == 0)
        return FAIL(status, VKM_ERROR_ARTIFACT, "it has no format version");
    if (version < VKM_OLDEST_FORMAT_VERSION)
        return FAIL(status, VKM_ERROR_ARTIFACT,
                    "it has format version %d, and this library reads versions from %d; "
                    "`pipeline upgrade` rewrites it, with no recompiling",
                    version, VKM_OLDEST_FORMAT_VERSION);
    if (version > VKM_FORMAT_VERSION)
        return FAIL(status, VKM_ERROR_ARTIFACT,
                    "it has format version %d, which is newer than this release's %d; "
                    "run `pipeline export-runtime` with the compiler that wrote it",
                    version, VKM_FORMAT_VERSION);
    *found = version;
    return true;
}

static bool find_members(vkm_status *status, const Archive *archive, vkm_artifact *artifact) {
    const Program *program = &artifact->program;
    char name[64];
    if (!ALLOCATE(status, &artifact->pool, artifact->shaders, program->kernels.count) ||
        !ALLOCATE(status, &artifact->pool, artifact->data, program->buffers.count))
        return false;
    for (size_t i = 0; i < program->kernels.count; i++) {
        snprintf(name, sizeof name, SHADER_MEMBER, i);
        if (!vkm_read_member(status, archive, name, &artifact->shaders[i]))
            return false;
    }
    EACH (const Word, index, program->buffers_with_data) {
        Bytes contents;
        snprintf(name, sizeof name, DATA_MEMBER, *index);
        if (!vkm_read_member(status, archive, name, &contents))
            return false;
        if ((uint64_t)*index >= program->buffers.count)
            return FAIL(status, VKM_ERROR_ARTIFACT, "there is data for buffer %lld, which does not exist",
                        *index);
        artifact->data[*index] = contents;
    }
    return true;
}

static bool find_attachments(vkm_status *status, const Archive *archive, vkm_artifact *artifact) {
    size_t folder = strlen(ATTACHMENT_FOLDER);
    vkm_attachment *attachments;
    if (!ALLOCATE(status, &artifact->pool, attachments, archive->count))
        return false;
    artifact->contents.attachments = attachments;
    for (size_t i = 0; i < archive->count; i++) {
        Bytes name = archive->members[i].name;
        Bytes contents;
        if (name.size <= folder || memcmp(name.data, ATTACHMENT_FOLDER, folder) != 0)
            continue;
        const char *path = vkm_copy_text(status, &artifact->pool, name.data, name.size);
        if (!path || !vkm_read_member(status, archive, path, &contents))
            return false;
        attachments[artifact->contents.attachment_count++] =
            (vkm_attachment){path + folder, contents.data, contents.size};
    }
    return true;
}

static vkm_tensor_info *describe_tensors(vkm_status *status, Pool *pool, TensorList tensors) {
    vkm_tensor_info *infos;
    if (!ALLOCATE(status, pool, infos, tensors.count))
        return NULL;
    for (size_t i = 0; i < tensors.count; i++) {
        const Tensor *tensor = &tensors.items[i];
        vkm_axis *axes;
        if (!ALLOCATE(status, pool, axes, tensor->shape.count))
            return NULL;
        for (size_t axis = 0; axis < tensor->shape.count; axis++) {
            const Range *range = vkm_range_of(tensor, axis);
            Word most = tensor->shape.items[axis];
            axes[axis] = range ? (vkm_axis){range->least, most, range->name} : (vkm_axis){most, most, NULL};
        }
        infos[i] = (vkm_tensor_info){tensor->name,          tensor->dtype, tensor->item_size,
                                     tensor->shape.count,   axes,          0,
                                     vkm_most_bytes(tensor)};
    }
    return infos;
}

static bool describe(vkm_status *status, vkm_artifact *artifact) {
    const Program *program = &artifact->program;
    Pool *pool = &artifact->pool;
    vkm_entry_point *entries;
    if (!ALLOCATE(status, pool, entries, program->entry_points.count))
        return false;
    for (size_t i = 0; i < program->entry_points.count; i++) {
        const EntryPoint *entry = &program->entry_points.items[i];
        vkm_tensor_info *inputs = describe_tensors(status, pool, entry->inputs);
        if (!inputs)
            return false;
        EACH (const Change, change, entry->changes)
            inputs[change->input].is_changed = 1;
        entries[i].name = entry->name;
        entries[i].input_count = entry->inputs.count;
        entries[i].inputs = inputs;
        entries[i].output_count = entry->outputs.count;
        entries[i].outputs = describe_tensors(status, pool, entry->outputs);
    }
    artifact->contents = (vkm_contents){
        .target = program->target,
        .feature_count = program->features.count,
        .features = program->features.items,
        .entry_point_count = program->entry_points.count,
        .entry_points = entries,
        .state_count = program->state.count,
        .state = describe_tensors(status, pool, program->state),
    };
    return status->code == VKM_OK;
}

static vkm_artifact *read_artifact(vkm_status *status, Bytes file) {
    Pool pool = NULL;
    vkm_artifact *artifact;
    Archive archive;
    Bytes flat;
    Word version;
    if (!ALLOCATE(status, &pool, artifact, 1))
        return NULL;
    artifact->pool = pool;
    if (vkm_read_archive(status, &artifact->pool, file, &archive) &&
        read_version(status, &archive, &version) &&
        read_small_member(status, &archive, PROGRAM_MEMBER, &flat) &&
        vkm_parse_program(status, &artifact->pool, flat, version, &artifact->program) &&
        find_members(status, &archive, artifact) && vkm_validate(status, artifact) &&
        describe(status, artifact) && find_attachments(status, &archive, artifact))
        return artifact;
    vkm_artifact_close(artifact);
    return NULL;
}

static vkm_status naming(const char *source, const vkm_status *cause) {
    vkm_status status = {VKM_OK, ""};
    if (cause->code != VKM_OK)
        vkm_fail(&status, cause->code, "cannot read the artifact %s: %s", source, cause->message);
    return status;
}

vkm_status vkm_artifact_open(const char *path, vkm_artifact **artifact) {
    vkm_status status = {VKM_OK, ""};
    Bytes file;
    if (artifact)
        *artifact = NULL;
    if (!path || !artifact)
        return vkm_null_argument(__func__);
    if (vkm_map_file(&status, path, &file))
        *artifact = read_artifact(&status, file);
    if (*artifact)
        (*artifact)->mapping = file;
    else
        vkm_unmap_file(file);
    return naming(path, &status);
}

vkm_status vkm_artifact_open_memory(const void *bytes, size_t size, vkm_artifact **artifact) {
    vkm_status status = {VKM_OK, ""};
    if (artifact)
        *artifact = NULL;
    if ((!bytes && size > 0) || !artifact)
        return vkm_null_argument(__func__);
    *artifact = read_artifact(&status, (Bytes){bytes, size});
    return naming("in memory", &status);
}

vkm_status vkm_artifact_contents(const vkm_artifact *artifact, const vkm_contents **contents) {
    if (contents)
        *contents = artifact ? &artifact->contents : NULL;
    return artifact && contents ? (vkm_status){VKM_OK, ""} : vkm_null_argument(__func__);
}

vkm_status vkm_artifact_attachment(const vkm_artifact *artifact, const char *name,
                                   const vkm_attachment **attachment) {
    vkm_status status = {VKM_OK, ""};
    if (attachment)
        *attachment = NULL;
    if (!artifact || !name || !attachment)
        return vkm_null_argument(__func__);
    const vkm_contents *contents = &artifact->contents;
    for (size_t i = 0; i < contents->attachment_count; i++) {
        if (!strcmp(contents->attachments[i].name, name)) {
            *attachment = &contents->attachments[i];
            return status;
        }
    }
    vkm_fail(&status, VKM_ERROR_INPUT, "there is no attachment named '%s'. The artifact has %s", name,
             contents->attachment_count ? "" : "none");
    for (size_t i = 0; i < contents->attachment_count; i++)
        vkm_append(&status, "%s%s", i ? ", " : "", contents->attachments[i].name);
    return status;
}

void vkm_artifact_close(vkm_artifact *artifact) {
    if (!artifact)
        return;
    vkm_unmap_file(artifact->mapping);
    vkm_free_pool(artifact->pool);
}
