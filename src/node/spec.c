#include "node/spec.h"

#include "base/digest.h"
#include "base/job_name.h"
#include "base/memory.h"
#include "image/images.h"
#include "node/command_rules.h"
#include "resource/cgroup_slots.h"

#include <inttypes.h>
#include <string.h>

#define SPEC_MAX (256 * KIB)
#define MEMORY_MAX ((uint64_t)64 << 40)
enum {
    MILLICPUS_MAX = 4096 * 1000,
    PROCESSES_MAX = 4 << 20,
    TTL_DEFAULT_MS = 3600 * 1000,
    LABELS_MAX = 64,
    LABEL_KEY_MAX = 128,
    LABEL_VALUE_MAX = 1024,
};

struct shared_spec {
    Dsec__V1__SandboxSpec spec; /* borrows from `unpacked` */
    Dsec__V1__SandboxSpec *unpacked;
    unsigned references;
};

int limits_check(uint64_t memory_bytes, uint32_t millicpus, uint32_t max_processes, dsec_error *err) {
    if (memory_bytes && (memory_bytes < LIMIT_MEMORY_MIN || memory_bytes > MEMORY_MAX))
        return error_set(err, -EINVAL, "a memory limit of %" PRIu64 " bytes is not between 8 MiB and 64 TiB",
                         memory_bytes);
    if (millicpus && (millicpus < LIMIT_MILLICPUS_MIN || millicpus > MILLICPUS_MAX))
        return error_set(err, -EINVAL, "a CPU limit of %.3f cores is not between 0.01 and 4096", millicpus / 1e3);
    if (max_processes > PROCESSES_MAX)
        return error_set(err, -EINVAL, "a limit of %" PRIu32 " processes is more than %d", max_processes,
                         PROCESSES_MAX);
    return 0;
}

static int check_limits(const Dsec__V1__SandboxSpec *spec, dsec_error *err) {
    if (limits_check(spec->memory_bytes, spec->millicpus, spec->max_processes, err) < 0) return error_code(err);
    if (duration_check("the lifetime (ttl)", spec->ttl_ms, err) < 0) return error_code(err);
    if (spec->idle_ms && spec->pause_after_idle_ms)
        return error_set(err, -EINVAL, "an idle sandbox can be ended or paused, but not both");
    if (spec->qos != DSEC__V1__QOS__QOS_BEST_EFFORT && spec->qos != DSEC__V1__QOS__QOS_LATENCY)
        return error_set(err, -EINVAL, "the class (qos) %d is neither best-effort nor latency", (int)spec->qos);
    if (spec->max_pause_ms > PAUSE_MAX_MS) return error_set(err, -EINVAL, "a pause cannot last longer than 7 days");
    return duration_check("the idle timeout", spec->idle_ms + spec->pause_after_idle_ms, err);
}

static int check_job(const Dsec__V1__SandboxSpec *spec, dsec_error *err) {
    if (*spec->job && job_name_check(spec->job, err) < 0) return error_code(err);
    if (spec->job_worker && !*spec->job) return error_set(err, -EINVAL, "a worker needs a job");
    if (spec->job_worker && *spec->backend && strcmp(spec->backend, BACKEND_DEFAULT) != 0)
        return error_set(err, -ENOTSUP, "only a container can be a job's worker");
    return 0;
}

static int check_labels(const Dsec__V1__SandboxSpec *spec, dsec_error *err) {
    if (spec->n_labels > LABELS_MAX) return error_set(err, -EINVAL, "there are more than %d labels", LABELS_MAX);
    for (size_t i = 0; i < spec->n_labels; i++) {
        const char *key = spec->labels[i]->key;
        if (!*key || strlen(key) > LABEL_KEY_MAX || strchr(key, '='))
            return error_set(err, -EINVAL, "label key \"%.200s\" is not 1 to %d bytes without '='", key, LABEL_KEY_MAX);
        if (strlen(spec->labels[i]->value) > LABEL_VALUE_MAX)
            return error_set(err, -EINVAL, "the value of label \"%s\" is longer than %d bytes", key, LABEL_VALUE_MAX);
        for (size_t j = 0; j < i; j++)
            if (strcmp(spec->labels[j]->key, key) == 0)
                return error_set(err, -EINVAL, "label \"%s\" is given twice", key);
    }
    return 0;
}

int spec_check(const Dsec__V1__SandboxSpec *spec, dsec_error *err) {
    if (!spec || !*spec->image) return error_set(err, -EINVAL, "no image is named");
    if (spec->n_layers > SPEC_LAYERS_MAX)
        return error_set(err, -EINVAL, "there are more than %d layers", SPEC_LAYERS_MAX);
    if (image_name_check(spec->image, err) < 0) return error_code(err);
    for (size_t i = 0; i < spec->n_layers; i++)
        if (image_name_check(spec->layers[i], err) < 0) return error_code(err);
    struct words argv = {spec->argv, spec->n_argv}, env = {spec->env, spec->n_env};
    if (check_limits(spec, err) < 0 || check_labels(spec, err) < 0 || device_wants_check(spec_devices(spec), err) < 0 ||
        wishes_check(spec, err) < 0 || check_job(spec, err) < 0 || spec_check_containment(spec, err) < 0 ||
        command_check(argv, env, spec->cwd, spec->user, err) < 0)
        return error_code(err);
    if (*spec->cwd && *spec->cwd != '/')
        return error_set(err, -EINVAL, "working directory \"%.200s\" is not an absolute path", spec->cwd);
    if (dsec__v1__sandbox_spec__get_packed_size(spec) > SPEC_MAX)
        return error_set(
            err, -E2BIG,
            "the sandbox's command, environment, labels, rules and paths are too long: the limit is 256 KiB");
    return 0;
}

static int compare_labels(const void *left, const void *right) {
    return strcmp((*(Dsec__V1__SandboxSpec__LabelsEntry *const *)left)->key,
                  (*(Dsec__V1__SandboxSpec__LabelsEntry *const *)right)->key);
}

static uint8_t *pack_sorted(size_t *size, Dsec__V1__SandboxSpec spec) {
    AUTO_FREE Dsec__V1__SandboxSpec__LabelsEntry **labels = must_copy(spec.labels, spec.n_labels * sizeof *labels);
    qsort(labels, spec.n_labels, sizeof *labels, compare_labels);
    spec.labels = labels;
    uint8_t *bytes = must_realloc(NULL, dsec__v1__sandbox_spec__get_packed_size(&spec));
    *size = dsec__v1__sandbox_spec__pack(&spec, bytes);
    return bytes;
}

Dsec__V1__SandboxSpec *spec_copy(const Dsec__V1__SandboxSpec *spec) {
    Dsec__V1__SandboxSpec filled = *spec;
    if (!*filled.backend) filled.backend = BACKEND_DEFAULT;
    if (!filled.memory_bytes) filled.memory_bytes = LIMIT_MEMORY_DEFAULT;
    if (!filled.max_processes) filled.max_processes = LIMIT_PROCESSES_DEFAULT;
    if (!filled.ttl_ms) filled.ttl_ms = TTL_DEFAULT_MS;
    size_t size;
    AUTO_FREE uint8_t *bytes = pack_sorted(&size, filled);
    Dsec__V1__SandboxSpec *copy = dsec__v1__sandbox_spec__unpack(NULL, size, bytes);
    if (!copy) abort(); /* only memory can be lacking */
    struct shared_spec *shared = must_new(struct shared_spec);
    *shared = (struct shared_spec){*copy, copy, 1};
    return &shared->spec;
}

Dsec__V1__SandboxSpec *spec_ref(Dsec__V1__SandboxSpec *spec) {
    CONTAINER_OF(spec, struct shared_spec, spec)->references++;
    return spec;
}

void spec_unref(Dsec__V1__SandboxSpec *spec) {
    if (!spec) return;
    struct shared_spec *shared = CONTAINER_OF(spec, struct shared_spec, spec);
    if (--shared->references > 0) return;
    dsec__v1__sandbox_spec__free_unpacked(shared->unpacked, NULL);
    free(shared);
}

void spec_digest(uint8_t out[SPEC_DIGEST_SIZE], const Dsec__V1__SandboxSpec *spec) {
    size_t size;
    AUTO_FREE uint8_t *bytes = pack_sorted(&size, *spec);
    digest_raw(out, bytes, size);
}

bool spec_has_main_command(const Dsec__V1__SandboxSpec *spec) {
    return spec->n_argv > 0 || spec->start_image_command;
}

bool spec_has_label(const Dsec__V1__SandboxSpec *spec, const char *key, const char *value) {
    for (size_t i = 0; i < spec->n_labels; i++)
        if (strcmp(spec->labels[i]->key, key) == 0) return strcmp(spec->labels[i]->value, value) == 0;
    return false;
}
