#include "resource/cgroup_slots.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/ids.h"
#include "base/memory.h"
#include "base/text.h"

#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SLOT_PREFIX "work-"
enum { VACANT_MAX = 64, CPU_PERIOD_US = 100000 };

/* A slot that no sandbox has, with the limits that its last one left. */
struct vacant_slot {
    uint32_t slot;
    struct limits limits;
};

struct cgroup_slots {
    const struct cgroup_root *root;
    pthread_mutex_t lock;
    uint32_t last_slot;
    size_t vacant_count;
    struct vacant_slot vacant[VACANT_MAX];
};

struct slot_path {
    char text[64];
};

static struct slot_path path_of(uint32_t slot, const char *file) {
    struct slot_path path;
    snprintf(path.text, sizeof path.text, SLOT_PREFIX "%" PRIu32 "%s%s", slot, *file ? "/" : "", file);
    return path;
}

static int hierarchy_fd(const struct cgroup_root *root, enum hierarchy h) {
    return root->fds[root->v1 ? h : HIERARCHY_UNIFIED];
}

static int set(const struct cgroup_root *root, enum hierarchy h, uint32_t slot, const char *file, int64_t value,
               dsec_error *err) {
    char text[24] = "max";
    if (value >= 0 || root->v1) snprintf(text, sizeof text, "%" PRId64, value);
    return file_set(hierarchy_fd(root, h), path_of(slot, file).text, text, err);
}

/* A kernel without swap accounting has no such file. */
static int set_swap(const struct cgroup_root *root, uint32_t slot, int64_t memory_bytes, dsec_error *err) {
    int code = root->v1 ? set(root, HIERARCHY_MEMORY, slot, "memory.memsw.limit_in_bytes", memory_bytes, err)
                        : set(root, HIERARCHY_MEMORY, slot, "memory.swap.max", 0, err);
    return code == -ENOENT ? 0 : code;
}

/* Swap is ruled out, so that the limit means the same on every node. Under v1 the limit that includes swap may never
 * be below the other. */
static int set_memory(const struct cgroup_root *root, uint32_t slot, uint64_t old, uint64_t bytes, dsec_error *err) {
    bool growing = old != 0 && bytes > old;
    if (growing && set_swap(root, slot, (int64_t)bytes, err) < 0) return error_code(err);
    if (set(root, HIERARCHY_MEMORY, slot, root->v1 ? "memory.limit_in_bytes" : "memory.max", (int64_t)bytes, err) < 0)
        return error_code(err);
    return growing ? 0 : set_swap(root, slot, (int64_t)bytes, err);
}

/* `old` is all zeros for a new slot. */
static int set_limits(const struct cgroup_root *root, uint32_t slot, const struct limits *old, const struct limits *to,
                      dsec_error *err) {
    int code = 0;
    if (old->memory_bytes != to->memory_bytes) code = set_memory(root, slot, old->memory_bytes, to->memory_bytes, err);
    if (code == 0 && old->max_processes != to->max_processes)
        code = set(root, HIERARCHY_PIDS, slot, "pids.max", to->max_processes, err);
    if (code == 0 && old->millicpus != to->millicpus)
        code = set(root, HIERARCHY_CPU, slot, root->v1 ? "cpu.cfs_quota_us" : "cpu.max",
                   to->millicpus ? (int64_t)to->millicpus * CPU_PERIOD_US / 1000 : -1, err);
    return code;
}

static int make(const struct cgroup_root *root, uint32_t slot, dsec_error *err) {
    struct slot_path name = path_of(slot, "");
    for (int h = 0; h < root->hierarchy_count; h++)
        if (mkdirat(root->fds[h], name.text, 0755) < 0) return error_errno(err, "make cgroup %s", name.text);
    /* The directory alone: the agent may make leaves in it, and cannot change its limits. */
    if (fchownat(root->fds[HIERARCHY_UNIFIED], name.text, IDS_HOST_BASE, IDS_HOST_BASE, 0) < 0)
        return error_errno(err, "delegate cgroup %s", name.text);
    return 0;
}

static int destroy(const struct cgroup_root *root, uint32_t slot, dsec_error *err) {
    struct slot_path name = path_of(slot, "");
    int code = cgroup_empty(root->fds[HIERARCHY_UNIFIED], name.text, err);
    for (int h = 0; h < root->hierarchy_count && code == 0; h++) code = cgroup_remove(root->fds[h], name.text, err);
    return code;
}

struct cgroup_slots *cgroup_slots_new(const struct cgroup_root *root) {
    struct cgroup_slots *slots = must_new(struct cgroup_slots);
    slots->root = root;
    pthread_mutex_init(&slots->lock, NULL);
    return slots;
}

void cgroup_slots_free(struct cgroup_slots *slots) {
    if (!slots) return;
    dsec_error ignored; /* the next start sweeps what is left */
    for (size_t i = 0; i < slots->vacant_count; i++) destroy(slots->root, slots->vacant[i].slot, &ignored);
    pthread_mutex_destroy(&slots->lock);
    free(slots);
}

int cgroup_slots_sweep(struct cgroup_slots *slots, bool (*keep)(uint32_t slot, void *context), void *context,
                       dsec_error *err) {
    /* Every hierarchy, since the daemon may have died halfway through making or removing a slot. */
    for (int h = 0; h < slots->root->hierarchy_count; h++) {
        AUTO_DIR DIR *listing = directory_list(slots->root->fds[h], ".");
        if (!listing) return error_errno(err, "list cgroups");
        for (struct dirent *entry; (entry = directory_next(listing));) {
            uint64_t slot;
            if (strncmp(entry->d_name, SLOT_PREFIX, strlen(SLOT_PREFIX)) != 0 ||
                !text_to_number(&slot, entry->d_name + strlen(SLOT_PREFIX), UINT32_MAX))
                continue;
            if (slot > slots->last_slot) slots->last_slot = (uint32_t)slot;
            if (!keep((uint32_t)slot, context) && destroy(slots->root, (uint32_t)slot, err) < 0) return error_code(err);
        }
    }
    return 0;
}

static int prepare(const struct cgroup_root *root, const struct vacant_slot *vacant, const struct limits *limits,
                   dsec_error *err) {
    int code = vacant->limits.memory_bytes ? 0 : make(root, vacant->slot, err);
    if (code == 0) code = set_limits(root, vacant->slot, &vacant->limits, limits, err);
    /* The agent reads the peak to tell whose limit an OOM kill came from. */
    if (code == 0 && root->v1 && vacant->limits.memory_bytes)
        code = set(root, HIERARCHY_MEMORY, vacant->slot, "memory.max_usage_in_bytes", 0, err);
    if (code < 0) destroy(root, vacant->slot, &(dsec_error){0});
    return code;
}

int cgroup_slot_acquire(uint32_t *out, struct cgroup_slots *slots, const struct limits *limits, dsec_error *err) {
    for (;;) {
        pthread_mutex_lock(&slots->lock);
        bool reused = slots->vacant_count > 0;
        struct vacant_slot vacant =
            reused ? slots->vacant[--slots->vacant_count] : (struct vacant_slot){.slot = ++slots->last_slot};
        pthread_mutex_unlock(&slots->lock);
        int code = prepare(slots->root, &vacant, limits, err);
        if (code == 0) *out = vacant.slot;
        /* A used slot can refuse a lower memory limit, for what it is still charged with. */
        if (code == 0 || !reused) return code;
    }
}

int cgroup_slot_change(const struct cgroup_slots *slots, uint32_t slot, const struct limits *from,
                       const struct limits *to, dsec_error *err) {
    return set_limits(slots->root, slot, from, to, err);
}

DIR *cgroup_slot_list(const struct cgroup_slots *slots, uint32_t slot) {
    return directory_list(slots->root->fds[HIERARCHY_UNIFIED], path_of(slot, "").text);
}

int cgroup_slot_empty(const struct cgroup_slots *slots, uint32_t slot, dsec_error *err) {
    return cgroup_empty(slots->root->fds[HIERARCHY_UNIFIED], path_of(slot, "").text, err);
}

int cgroup_slot_open(struct slot_fds *out, const struct cgroup_slots *slots, uint32_t slot, dsec_error *err) {
    const struct cgroup_root *root = slots->root;
    out->count = 0;
    for (enum hierarchy h = HIERARCHY_UNIFIED; h <= HIERARCHY_CPU; h++)
        out->fds[out->count++] = openat(hierarchy_fd(root, h), path_of(slot, "").text, O_PATH | O_CLOEXEC);
    for (enum hierarchy h = HIERARCHY_MEMORY; root->v1 && h < HIERARCHY_COUNT; h++)
        out->fds[out->count++] = openat(root->fds[h], path_of(slot, "tasks").text, O_WRONLY | O_CLOEXEC);
    for (size_t i = 0; i < out->count; i++)
        if (out->fds[i] < 0) return error_errno(err, "open cgroup %s", path_of(slot, "").text);
    return 0;
}

void slot_fds_fini(struct slot_fds *fds) {
    while (fds->count > 0) fd_close(&fds->fds[--fds->count]);
}

int cgroup_slot_release(struct cgroup_slots *slots, uint32_t slot, const struct limits *limits, dsec_error *err) {
    int unified_fd = slots->root->fds[HIERARCHY_UNIFIED];
    struct slot_path name = path_of(slot, "");
    if (cgroup_empty(unified_fd, name.text, err) < 0 || cgroup_remove_children(unified_fd, name.text, err) < 0)
        return error_code(err);
    pthread_mutex_lock(&slots->lock);
    bool kept = limits && slots->vacant_count < VACANT_MAX;
    if (kept) slots->vacant[slots->vacant_count++] = (struct vacant_slot){slot, *limits};
    pthread_mutex_unlock(&slots->lock);
    return kept ? 0 : destroy(slots->root, slot, err);
}
