#include "calls/task_rules.h"

#include "backends/fncall/forker.h"
#include "base/memory.h"
#include "base/text.h"
#include "cluster/placement.h"
#include "devices/wants.h"
#include "jail/protect.h"
#include "node/command_rules.h"
#include "node/spec.h"
#include "resource/cgroup_limits.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/param.h>

#define ARGS_MAX (64 * KIB)
#define OUTPUT_DEFAULT (16 * MIB)
#define FULL_PATH_SIZE (sizeof WORKER_CWD + PATH_MAX + 1)
enum { FILES_MAX = 1024, INPUTS_MAX = 10000, FETCH_MAX = 256, MILLICPUS_UNDER_QUOTA = 1000 };
enum { RUN_DEFAULT_MS = 10 * 1000, COMPILE_DEFAULT_MS = 60 * 1000, TIMEOUT_MAX_MS = 3600 * 1000 };

/* A default that the quota could never allow is lowered, as far as it can be. */
static Dsec__V1__CallLimits fill_limits(const Dsec__V1__CallLimits *given, uint64_t timeout_ms, struct amount quota) {
    Dsec__V1__CallLimits limits = DSEC__V1__CALL_LIMITS__INIT;
    if (given) limits = *given;
    if (!limits.timeout_ms) limits.timeout_ms = timeout_ms;
    if (!limits.memory_bytes) {
        uint64_t least_bytes = MAX(LIMIT_MEMORY_MIN, 2 * limits.scratch_bytes);
        limits.memory_bytes = MIN(LIMIT_MEMORY_DEFAULT, MAX(quota.memory_bytes, least_bytes));
    }
    if (!limits.millicpus && quota.millicpus != AMOUNT_UNLIMITED)
        limits.millicpus = (uint32_t)MIN(MILLICPUS_UNDER_QUOTA, MAX(quota.millicpus, LIMIT_MILLICPUS_MIN));
    if (!limits.max_processes) limits.max_processes = LIMIT_PROCESSES_DEFAULT;
    if (!limits.output_bytes) limits.output_bytes = OUTPUT_DEFAULT;
    if (!limits.scratch_bytes) limits.scratch_bytes = limits.memory_bytes / 2;
    return limits;
}

Dsec__V1__CallLimits task_run_limits(const Dsec__V1__Task *task, struct amount quota) {
    return fill_limits(task->run_limits, RUN_DEFAULT_MS, quota);
}

Dsec__V1__CallLimits task_compile_limits(const Dsec__V1__Task *task, struct amount quota) {
    return fill_limits(task->compile_limits, COMPILE_DEFAULT_MS, quota);
}

static int check_limits(Dsec__V1__CallLimits limits, dsec_error *err) {
    if (limits_check(limits.memory_bytes, limits.millicpus, limits.max_processes, err) < 0) return error_code(err);
    if (limits.timeout_ms > TIMEOUT_MAX_MS) return error_set(err, -EINVAL, "the timeout is longer than an hour");
    if (limits.output_bytes > OUTPUT_LIMIT_MAX) return error_set(err, -EINVAL, "the output limit is more than 64 MiB");
    if (limits.scratch_bytes <= limits.memory_bytes / 2) return 0;
    return error_set(err, -EINVAL, "%" PRIu64 " bytes of scratch space are more than half of the memory, %" PRIu64,
                     limits.scratch_bytes, limits.memory_bytes);
}

/* Absolute, without "." and with a slash after every name, so that a path starts with those that it is inside. */
static void spell_fully(char out[FULL_PATH_SIZE], const char *path) {
    out = stpcpy(out, *path == '/' ? "/" : WORKER_CWD "/");
    while (*(path += strspn(path, "/"))) {
        size_t length = strcspn(path, "/");
        if (length > 1 || *path != '.') out = stpcpy(mempcpy(out, path, length), "/");
        path += length;
    }
}

static const char *find_flaw(const char *path, bool may_be_directory) {
    if (!*path) return "is empty";
    if (strlen(path) >= PATH_MAX - sizeof WORKER_CWD) return "is longer than 4086 bytes";
    if (strstr(path, "//")) return "has an empty name in it";
    for (const char *name = path;; name++) {
        size_t length = strcspn(name, "/");
        if (length > NAME_MAX) return "has a name of more than 255 bytes in it";
        if (length == 2 && text_starts_with(name, "..")) return "has \"..\" in it";
        if (!may_be_directory && (!*name || strcmp(name, ".") == 0)) return "names a directory";
        if (!*(name += length)) break;
    }
    char full[FULL_PATH_SIZE];
    spell_fully(full, path);
    if (!full[1]) return "is the whole root";
    if (text_starts_with(full, "/proc/") || text_starts_with(full, "/sys/") || text_starts_with(full, "/dev/"))
        return "is in /proc, /sys or /dev";
    return NULL;
}

int task_path_check(const char *path, bool may_be_directory, dsec_error *err) {
    const char *flaw = find_flaw(path, may_be_directory);
    return flaw ? error_set(err, -EINVAL, "the path \"%.200s\" %s", path, flaw) : 0;
}

bool task_paths_clash(const char *left, const char *right) {
    char full_left[FULL_PATH_SIZE], full_right[FULL_PATH_SIZE];
    spell_fully(full_left, left);
    spell_fully(full_right, right);
    return text_starts_with(full_left, full_right) || text_starts_with(full_right, full_left);
}

struct spelling {
    char *full;
    const char *given;
};

static int compare_spellings(const void *left, const void *right) {
    return strcmp(((const struct spelling *)left)->full, ((const struct spelling *)right)->full);
}

static int check_files(const Dsec__V1__Task *task, dsec_error *err) {
    size_t count = task->n_files;
    if (count > FILES_MAX) return error_set(err, -E2BIG, "there are more than %d files", FILES_MAX);
    for (size_t i = 0; i < count; i++)
        if (task_path_check(task->files[i]->path, false, err) < 0) return error_code(err);
    if (count < 2) return 0;

    AUTO_FREE struct spelling *sorted = must_calloc(count, sizeof *sorted);
    for (size_t i = 0; i < count; i++) {
        char full[FULL_PATH_SIZE];
        spell_fully(full, task->files[i]->path);
        sorted[i] = (struct spelling){must_strdup(full), task->files[i]->path};
    }
    qsort(sorted, count, sizeof *sorted, compare_spellings);
    int code = 0;
    for (size_t i = 1; i < count && code == 0; i++)
        if (text_starts_with(sorted[i].full, sorted[i - 1].full))
            code =
                error_set(err, -EINVAL, "the files \"%.200s\" and \"%.200s\" are the same, or one is inside the other",
                          sorted[i - 1].given, sorted[i].given);
    for (size_t i = 0; i < count; i++) free(sorted[i].full);
    return code;
}

static int check_args(const Dsec__V1__Task *task, dsec_error *err) {
    size_t total = 0;
    for (size_t i = 0; i < task->n_args; i++) {
        if (bytes_check("an argument", task->args[i], ARGS_MAX, err) < 0) return error_code(err);
        total += task->args[i].len + 1;
    }
    if (total <= ARGS_MAX) return 0;
    return error_set(err, -E2BIG, "the arguments are too long: the limit is 64 KiB, with a NUL after each");
}

int task_check(const Dsec__V1__Task *task, dsec_error *err) {
    Dsec__V1__SandboxSpec spec = task_as_spec(task);
    if (spec_check(&spec, err) < 0 || check_files(task, err) < 0 || check_args(task, err) < 0 ||
        constraints_check((const char *const *)task->constraints, task->n_constraints, err) < 0)
        return error_code(err);
    if (check_limits(task_run_limits(task, AMOUNT_NO_LIMIT), err) < 0) return error_wrap(err, "run limits");
    if (check_limits(task_compile_limits(task, AMOUNT_NO_LIMIT), err) < 0) return error_wrap(err, "compile limits");
    if (task->n_inputs > INPUTS_MAX) return error_set(err, -E2BIG, "there are more than %d inputs", INPUTS_MAX);
    if (task->n_fetch > FETCH_MAX) return error_set(err, -E2BIG, "there are more than %d paths to fetch", FETCH_MAX);
    for (size_t i = 0; i < task->n_fetch; i++)
        if (task_path_check(task->fetch[i], true, err) < 0) return error_wrap(err, "fetch");
    if (task->n_protected_paths > PROTECTED_PATHS_MAX)
        return error_set(err, -E2BIG, "there are more than %d paths to protect", PROTECTED_PATHS_MAX);
    for (size_t i = 0; i < task->n_protected_paths; i++)
        if (task_path_check(task->protected_paths[i], true, err) < 0) return error_wrap(err, "protect");
    return device_wants_check((struct device_wants){task->devices, task->n_devices}, err);
}
