#include "backends/container/freezing.h"

#include "resource/cgroup_freezer.h"
#include "resource/cgroup_reclaim.h"
#include "resource/working_set.h"

#include <unistd.h>

enum { THAW_PAUSE_FIRST_US = 10000, THAW_PAUSE_LAST_US = 640000 };

bool container_slot_is_frozen(struct container_slot slot) {
    AUTO_SLOT_FDS struct slot_fds dirs = {0};
    return cgroup_slot_open_directories(&dirs, slot.slots, slot.number, &(dsec_error){0}) == 0 &&
           cgroup_is_freezing(dirs.fds[HIERARCHY_UNIFIED]);
}

int container_slot_freeze(struct container_slot slot, uint32_t patience_ms, const atomic_bool *abandoned,
                          dsec_error *err) {
    AUTO_SLOT_FDS struct slot_fds dirs = {0};
    if (cgroup_slot_open_directories(&dirs, slot.slots, slot.number, err) < 0) return error_code(err);
    return cgroup_freeze(dirs.fds[HIERARCHY_UNIFIED], patience_ms, abandoned, err);
}

static int try_thaw(struct container_slot slot, dsec_error *err) {
    AUTO_SLOT_FDS struct slot_fds dirs = {0};
    if (cgroup_slot_open_directories(&dirs, slot.slots, slot.number, err) < 0 ||
        cgroup_forbid_swap(dirs.fds[HIERARCHY_MEMORY], slot.v1, err) < 0)
        return error_code(err);
    return cgroup_thaw(dirs.fds[HIERARCHY_UNIFIED], err);
}

/* A failure can end the sandbox, which a moment without descriptors must not. */
int container_slot_thaw(struct container_slot slot, dsec_error *err) {
    int code;
    for (unsigned pause_us = THAW_PAUSE_FIRST_US; (code = try_thaw(slot, err)) < 0 && pause_us <= THAW_PAUSE_LAST_US;
         pause_us *= 2)
        usleep(pause_us);
    return code;
}

int container_slot_push_out(struct buffer *working_set, struct container_slot slot, const atomic_bool *abandoned,
                            dsec_error *err) {
    AUTO_SLOT_FDS struct slot_fds dirs = {0};
    if (cgroup_slot_open_directories(&dirs, slot.slots, slot.number, err) < 0) return error_code(err);
    /* A process that is still in the kernel may hold the lock on its mappings. */
    if (cgroup_is_frozen(dirs.fds[HIERARCHY_UNIFIED])) working_set_note(working_set, dirs.fds[HIERARCHY_UNIFIED]);
    return cgroup_push_out(dirs.fds[HIERARCHY_MEMORY], slot.v1, abandoned, err);
}
