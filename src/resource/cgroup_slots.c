#include "resource/cgroup_slots.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/ids.h"
#include "base/memory.h"
#include "base/text.h"
#include "resource/cgroup_cpuset.h"
#include "resource/core_cookie.h"

#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

enum { VACANT_MAX = 64, SLOT_IS_LATENCY = 1 << 30 };

/* A slot that no sandbox has, with the limits that its last one left. */
struct vacant_slot {
    uint32_t slot;
    struct limits limits;
};

struct cgroup_slots {
    const struct cgroup_root *root;
    const char *prefix;
    pthread_mutex_t lock;
    uint32_t last_slot;
    struct vacancies {
        size_t count, capacity, awaited;
        struct vacant_slot *items;
    } vacancies[2]; /* by `is_latency` */
};

static bool is_latency(uint32_t slot) {
    return slot & SLOT_IS_LATENCY;
}

static const char *group_of(uint32_t slot) {
    return is_latency(slot) ? WORK_CGROUP : BEST_EFFORT_CGROUP;
}

static struct slot_path path_of(const struct cgroup_slots *slots, uint32_t slot, const char *file) {
    struct slot_path path;
    snprintf(path.text, sizeof path.text, "%s/%s%" PRIu32 "%s%s", group_of(slot), slots->prefix, slot % SLOT_IS_LATENCY,
             *file ? "/" : "", file);
    return path;
}

struct slot_path cgroup_slot_path(const struct cgroup_slots *slots, uint32_t slot) {
    return path_of(slots, slot, "");
}

static int set_limits(const struct cgroup_slots *slots, uint32_t slot, const struct limits *old,
                      const struct limits *to, dsec_error *err) {
    struct slot_path name = path_of(slots, slot, "");
    return cgroup_set_limits((struct cgroup_place){slots->root->v1, slots->root->fds, name.text}, old, to, err);
}

static int make(const struct cgroup_slots *slots, uint32_t slot, dsec_error *err) {
    const struct cgroup_root *root = slots->root;
    struct slot_path name = path_of(slots, slot, "");
    for (int h = 0; h < root->hierarchy_count; h++)
        if (mkdirat(root->fds[h], name.text, 0755) < 0) return error_errno(err, "make cgroup %s", name.text);
    /* The directory alone: the agent may make leaves in it, and cannot change its limits. */
    if (fchownat(root->fds[HIERARCHY_UNIFIED], name.text, IDS_HOST_BASE, IDS_HOST_BASE, 0) < 0)
        return error_errno(err, "delegate cgroup %s", name.text);
    return 0;
}

static int destroy(const struct cgroup_slots *slots, uint32_t slot, dsec_error *err) {
    const struct cgroup_root *root = slots->root;
    struct slot_path name = path_of(slots, slot, "");
    int code = cgroup_empty(root->fds[HIERARCHY_UNIFIED], name.text, err);
    for (int h = 0; h < root->hierarchy_count && code == 0; h++) code = cgroup_remove(root->fds[h], name.text, err);
    return code;
}

struct cgroup_slots *cgroup_slots_new(const struct cgroup_root *root, const char *prefix) {
    struct cgroup_slots *slots = must_new(struct cgroup_slots);
    slots->root = root;
    slots->prefix = prefix;
    pthread_mutex_init(&slots->lock, NULL);
    return slots;
}

void cgroup_slots_free(struct cgroup_slots *slots) {
    if (!slots) return;
    dsec_error ignored; /* the next start sweeps what is left */
    for (const struct vacancies *v = slots->vacancies; v < slots->vacancies + 2; v++) {
        for (size_t i = 0; i < v->count; i++) destroy(slots, v->items[i].slot, &ignored);
        free(v->items);
    }
    pthread_mutex_destroy(&slots->lock);
    free(slots);
}

void cgroup_slots_await(struct cgroup_slots *slots, uint32_t count) {
    pthread_mutex_lock(&slots->lock);
    slots->vacancies[false].awaited = count;
    pthread_mutex_unlock(&slots->lock);
}

int cgroup_slots_sweep(struct cgroup_slots *slots, bool (*keep)(uint32_t slot, void *context), void *context,
                       dsec_error *err) {
    /* Every hierarchy, since the daemon may have died halfway through making or removing a slot. */
    for (int place = 0; place < 2 * slots->root->hierarchy_count; place++) {
        uint32_t class = place % 2 ? SLOT_IS_LATENCY : 0;
        AUTO_DIR DIR *listing = directory_list(slots->root->fds[place / 2], group_of(class));
        if (!listing) return error_errno(err, "list cgroups");
        for (struct dirent *entry; (entry = directory_next(listing));) {
            uint64_t slot;
            if (strncmp(entry->d_name, slots->prefix, strlen(slots->prefix)) != 0 ||
                !text_to_number(&slot, entry->d_name + strlen(slots->prefix), SLOT_IS_LATENCY - 1))
                continue;
            if (slot > slots->last_slot) slots->last_slot = (uint32_t)slot;
            slot |= class;
            if (!keep((uint32_t)slot, context) && destroy(slots, (uint32_t)slot, err) < 0) return error_code(err);
        }
    }
    return 0;
}

static int prepare(const struct cgroup_slots *slots, const struct vacant_slot *vacant, const struct limits *limits,
                   dsec_error *err) {
    const struct cgroup_root *root = slots->root;
    struct slot_path name = path_of(slots, vacant->slot, "");
    int code = vacant->limits.memory_bytes ? 0 : make(slots, vacant->slot, err);
    if (code == 0) code = set_limits(slots, vacant->slot, &vacant->limits, limits, err);
    /* The agent reads the peak to tell whose limit an OOM kill came from. */
    if (code == 0 && root->v1 && vacant->limits.memory_bytes)
        code = cgroup_reset_peak((struct cgroup_place){true, root->fds, name.text}, err);
    if (code < 0) destroy(slots, vacant->slot, &(dsec_error){0});
    return code;
}

int cgroup_slot_acquire(uint32_t *out, struct cgroup_slots *slots, const struct limits *limits, dsec_error *err) {
    for (;;) {
        pthread_mutex_lock(&slots->lock);
        struct vacancies *v = &slots->vacancies[limits->is_latency];
        bool reused = v->count > 0;
        if (!reused) slots->last_slot = slots->last_slot % (SLOT_IS_LATENCY - 1) + 1;
        struct vacant_slot vacant =
            reused ? v->items[--v->count]
                   : (struct vacant_slot){slots->last_slot | (limits->is_latency ? SLOT_IS_LATENCY : 0)};
        pthread_mutex_unlock(&slots->lock);
        int code = prepare(slots, &vacant, limits, err);
        if (code == 0) *out = vacant.slot;
        /* A used slot can refuse a lower memory limit, for what it is still charged with. */
        if (code == 0 || !reused) return code;
    }
}

int cgroup_slot_change(const struct cgroup_slots *slots, uint32_t slot, const struct limits *from,
                       const struct limits *to, dsec_error *err) {
    return set_limits(slots, slot, from, to, err);
}

DIR *cgroup_slot_list(const struct cgroup_slots *slots, uint32_t slot) {
    return directory_list(slots->root->fds[HIERARCHY_UNIFIED], path_of(slots, slot, "").text);
}

int cgroup_slot_empty(const struct cgroup_slots *slots, uint32_t slot, dsec_error *err) {
    return cgroup_empty(slots->root->fds[HIERARCHY_UNIFIED], path_of(slots, slot, "").text, err);
}

int cgroup_slot_open(struct slot_fds *out, const struct cgroup_slots *slots, uint32_t slot, dsec_error *err) {
    const struct cgroup_root *root = slots->root;
    out->count = 0;
    for (enum hierarchy h = HIERARCHY_UNIFIED; h <= HIERARCHY_CPU; h++)
        out->fds[out->count++] = openat(cgroup_root_fd(root, h), path_of(slots, slot, "").text, O_PATH | O_CLOEXEC);
    for (enum hierarchy h = HIERARCHY_MEMORY; root->v1 && h < HIERARCHY_COUNT; h++)
        out->fds[out->count++] = openat(root->fds[h], path_of(slots, slot, "tasks").text, O_WRONLY | O_CLOEXEC);
    for (size_t i = 0; i < out->count; i++)
        if (out->fds[i] < 0) return error_errno(err, "open cgroup %s", path_of(slots, slot, "").text);
    return 0;
}

int cgroup_slot_open_directories(struct slot_fds *out, const struct cgroup_slots *slots, uint32_t slot,
                                 dsec_error *err) {
    struct slot_path name = path_of(slots, slot, "");
    for (out->count = 0; out->count < HIERARCHY_COUNT; out->count++) {
        out->fds[out->count] = openat(cgroup_root_fd(slots->root, out->count), name.text, O_PATH | O_CLOEXEC);
        if (out->fds[out->count] < 0) return error_errno(err, "open cgroup %s", name.text);
    }
    return 0;
}

int cgroup_slot_open_views(struct slot_fds *out, const struct cgroup_slots *slots, uint32_t slot, dsec_error *err) {
    const struct cgroup_root *root = slots->root;
    struct slot_path name = path_of(slots, slot, "");
    struct mount_attr read_only = {.attr_set =
                                       MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC,
                                   .propagation = MS_PRIVATE};
    out->count = 0;
    for (int h = root->v1 ? HIERARCHY_MEMORY : HIERARCHY_UNIFIED; h < root->hierarchy_count; h++) {
        int fd = out->fds[out->count++] =
            open_tree(root->mounted_fds[h], name.text, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
        if (fd < 0 || mount_setattr(fd, "", AT_EMPTY_PATH, &read_only, sizeof read_only) < 0)
            return error_errno(err, "bind cgroup %s", name.text);
    }
    return 0;
}

int cgroup_slot_add(const struct cgroup_slots *slots, uint32_t slot, pid_t pid, dsec_error *err) {
    char text[16];
    snprintf(text, sizeof text, "%d", pid);
    for (int h = 0; h < slots->root->hierarchy_count; h++)
        if (file_set(slots->root->fds[h], path_of(slots, slot, "cgroup.procs").text, text, err) < 0)
            return error_code(err);
    return cgroup_slot_lend_class(slots, slot, pid, err);
}

int cgroup_slot_lend_class(const struct cgroup_slots *slots, uint32_t slot, pid_t pid, dsec_error *err) {
    if (cpuset_place(slots->root, pid, is_latency(slot), err) < 0) return error_code(err);
    return is_latency(slot) && slots->root->schedules_cores ? core_cookie_give(pid, err) : 0;
}

void slot_fds_fini(struct slot_fds *fds) {
    while (fds->count > 0) fd_close(&fds->fds[--fds->count]);
}

int cgroup_slot_release(struct cgroup_slots *slots, uint32_t slot, const struct limits *limits, dsec_error *err) {
    int unified_fd = slots->root->fds[HIERARCHY_UNIFIED];
    struct slot_path name = path_of(slots, slot, "");
    if (cgroup_empty(unified_fd, name.text, err) < 0 || cgroup_remove_children(unified_fd, name.text, err) < 0)
        return error_code(err);
    pthread_mutex_lock(&slots->lock);
    struct vacancies *v = &slots->vacancies[is_latency(slot)];
    bool kept = limits && v->count < VACANT_MAX + v->awaited;
    if (kept && v->count == v->capacity)
        v->items = must_realloc(v->items, (v->capacity += VACANT_MAX) * sizeof *v->items);
    if (kept) v->items[v->count++] = (struct vacant_slot){slot, *limits};
    pthread_mutex_unlock(&slots->lock);
    return kept ? 0 : destroy(slots, slot, err);
}
