/* Each worker is a dsec-steward process and two cgroup slots: one for its steps, whose number is the handle, and a home
 * for the steward, the init and the zygote. It has nothing on disk, and its mounts go with its last process. */
#include "backends/fncall/fncall.h"

#include "backends/fncall/parcel.h"
#include "backends/fncall/protocol.h"
#include "backends/stuck.h"
#include "base/fd.h"
#include "base/ids.h"
#include "base/memory.h"
#include "base/process.h"
#include "base/random.h"
#include "base/stall_clock.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>

/* Enough for the largest libraries that anyone imports ahead, and for a step's files and output on their way. */
static const struct limits home_limits = {.memory_bytes = UINT64_C(8) << 30, .max_processes = LIMIT_PROCESSES_DEFAULT};

struct backend {
    char steward_path[PATH_MAX];
    int stalls_fd;
    uint32_t owner_offset; /* keeps daemons on one machine apart */
    struct cgroup_slots *slots;
};

struct home {
    pid_t steward;
    uint32_t slot;
};

static int fncall_open(struct backend **out, const struct backend_host *host, dsec_error *err) {
    int stalls_fd = openat(host->state_fd, STALL_CLOCKS_FILE, O_RDONLY | O_CLOEXEC);
    if (stalls_fd < 0) return error_errno(err, "open " STALL_CLOCKS_FILE);
    struct backend *b = *out = must_new(struct backend);
    *b = (struct backend){.stalls_fd = stalls_fd, .slots = cgroup_slots_new(host->cgroups, "call-")};
    snprintf(b->steward_path, sizeof b->steward_path, "%s/dsec-steward", host->program_dir);
    random_bytes(&b->owner_offset, sizeof b->owner_offset);
    return 0;
}

static void fncall_close(struct backend *b) {
    cgroup_slots_free(b->slots);
    fd_close(&b->stalls_fd);
    free(b);
}

static int fncall_purge(const struct backend_host *host, dsec_error *err) {
    (void)host, (void)err;
    return 0;
}

static int fncall_adopt(struct backend *b, struct instance *instance, dsec_error *err) {
    (void)b, (void)instance;
    return error_set(err, -ESRCH, "a worker does not outlive its daemon");
}

static bool keep_none(uint32_t slot, void *context) {
    (void)slot, (void)context;
    return false;
}

static int fncall_recover(struct backend *b, struct instance *const *adopted, size_t count, dsec_error *err) {
    (void)adopted, (void)count;
    return cgroup_slots_sweep(b->slots, keep_none, NULL, err);
}

/* The steps go first: one can hold the lock of a pipe that the steward is reading, and no signal ends that wait. */
static int fncall_destroy(struct backend *b, struct instance *instance, dsec_error *err) {
    AUTO_FREE struct home *home = instance->state;
    uint32_t slot = (uint32_t)instance->handle;
    instance->state = NULL;
    instance->handle = 0;
    fd_close(&instance->link_fd);
    if (!home) return 0;
    int code = slot ? cgroup_slot_empty(b->slots, slot, err) : 0;
    if (home->slot && cgroup_slot_empty(b->slots, home->slot, err) < 0) code = error_code(err);
    if (code < 0) return code;
    if (home->steward > 0) process_stop(home->steward);
    /* The steward has changed the steps' limits. The slots are released in this order so as to keep their roles. */
    if (slot) code = cgroup_slot_release(b->slots, slot, &LIMITS_UNKNOWN, err);
    if (home->slot && cgroup_slot_release(b->slots, home->slot, &home_limits, err) < 0) code = error_code(err);
    return code;
}

static int write_parcel(const struct instance *instance, const struct image_stack *stack) {
    AUTO_BUFFER struct buffer parcel = {0};
    AUTO_BUFFER struct buffer edits = {0};
    for (size_t i = 0; i < stack->layer_count; i++) parcel_add_text(&parcel, ITEM_LAYER, stack->layer_paths[i]);
    edits_encode(&edits, &instance->edits);
    parcel_add(&parcel, ITEM_EDITS, buffer_data(&edits), buffer_size(&edits));
    AUTO_FD int fd = memfd_create("plan", MFD_CLOEXEC);
    return fd < 0 || fd_write_all(fd, buffer_data(&parcel), buffer_size(&parcel)) < 0 ? -1 : fd_move(&fd);
}

static int send_plan(const struct backend *b, const struct instance *instance, const struct image_stack *stack,
                     dsec_error *err) {
    AUTO_SLOT_FDS struct slot_fds cgroups = {0};
    AUTO_SLOT_FDS struct slot_fds views = {0};
    if (cgroup_slot_open_directories(&cgroups, b->slots, (uint32_t)instance->handle, err) < 0 ||
        cgroup_slot_open_views(&views, b->slots, (uint32_t)instance->handle, err) < 0)
        return error_code(err);
    AUTO_FD int parcel_fd = write_parcel(instance, stack);
    int fds[PLAN_FD_COUNT] = {[PLAN_FD_STALLS] = b->stalls_fd, [PLAN_FD_PARCEL] = parcel_fd};
    for (size_t h = 0; h < HIERARCHY_COUNT; h++) fds[PLAN_FD_CGROUPS + h] = cgroups.fds[h];
    for (size_t i = 0; PLAN_FD_VIEWS + i < PLAN_FD_COUNT; i++)
        fds[PLAN_FD_VIEWS + i] = views.fds[i < views.count ? i : 0];
    struct steward_plan plan = {ids_owner(b->owner_offset + (uint32_t)instance->handle)};
    if (parcel_fd < 0 || fd_send(instance->link_fd, &plan, sizeof plan, fds, PLAN_FD_COUNT) < 0 ||
        fd_set_nonblocking(instance->link_fd) < 0)
        return error_errno(err, "instruct the worker's steward");
    return 0;
}

static int launch(struct backend *b, struct instance *instance, const struct image_stack *stack, dsec_error *err) {
    struct home *home = instance->state = must_new(struct home);
    uint32_t slot;
    if (cgroup_slot_acquire(&home->slot, b->slots, &home_limits, err) < 0 ||
        cgroup_slot_acquire(&slot, b->slots, &home_limits, err) < 0)
        return error_code(err);
    instance->handle = slot;
    home->steward = process_start(&instance->link_fd, (char *const[]){b->steward_path, NULL}, SOCK_STREAM, err);
    if (home->steward < 0 || cgroup_slot_add(b->slots, home->slot, home->steward, err) < 0) return error_code(err);
    return send_plan(b, instance, stack, err);
}

static int fncall_start(struct backend *b, struct instance *instance, const struct image_stack *stack,
                        dsec_error *err) {
    int code = launch(b, instance, stack, err);
    if (code < 0) fncall_destroy(b, instance, &(dsec_error){0});
    return code;
}

static void fncall_find_stuck(struct backend *b, struct suspect *suspects, size_t count) {
    stuck_find(suspects, count, b->slots);
}

static struct slot_path fncall_locate_cgroup(struct backend *b, const struct instance *instance) {
    return cgroup_slot_path(b->slots, (uint32_t)instance->handle);
}

const struct backend_ops fncall_backend = {
    .name = "fncall",
    .runs_steps = true,
    .open = fncall_open,
    .close = fncall_close,
    .purge = fncall_purge,
    .adopt = fncall_adopt,
    .recover = fncall_recover,
    .start = fncall_start,
    .destroy = fncall_destroy,
    .find_stuck = fncall_find_stuck,
    .locate_cgroup = fncall_locate_cgroup,
};
