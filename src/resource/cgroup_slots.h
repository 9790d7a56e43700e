/* Numbered cgroups, which hold workloads and their limits. They are reused: page cache that a sandbox
 * read first would keep its memory cgroup alive long after removal. Thread-safe; everything blocks. */
#pragma once

#include "resource/cgroup_limits.h"
#include "resource/cgroup_root.h"

#include <dirent.h>
#include <stdint.h>

/* Descriptors for an agent, in the order of enum agent_fd, with room for one more. */
struct slot_fds {
    int fds[2 * HIERARCHY_COUNT - 1];
    size_t count;
};

struct cgroup_slots;

/* Beneath the root, in each hierarchy. */
struct slot_path {
    char text[80];
};

/* Borrows both. A slot's name is the prefix and its number. */
struct cgroup_slots *cgroup_slots_new(const struct cgroup_root *root, const char *prefix);
/* Removes the vacant slots. */
void cgroup_slots_free(struct cgroup_slots *slots);

/* So many best-effort slots will soon be acquired, so as many more are kept when they are released. */
void cgroup_slots_await(struct cgroup_slots *slots, uint32_t count);

/* Once, before any is acquired: empties and removes the slots on disk for which `keep` is false. */
int cgroup_slots_sweep(struct cgroup_slots *slots, bool (*keep)(uint32_t slot, void *context), void *context,
                       dsec_error *err);

/* A slot's number also says its class, which cannot be changed. */
int cgroup_slot_acquire(uint32_t *out, struct cgroup_slots *slots, const struct limits *limits, dsec_error *err);
struct slot_path cgroup_slot_path(const struct cgroup_slots *slots, uint32_t slot);
/* For a slot that no process has entered yet. After a failure it can only be discarded. */
int cgroup_slot_change(const struct cgroup_slots *slots, uint32_t slot, const struct limits *from,
                       const struct limits *to, dsec_error *err);
/* `out` needs slot_fds_fini even after a failure. */
int cgroup_slot_open(struct slot_fds *out, const struct cgroup_slots *slots, uint32_t slot, dsec_error *err);
/* The same, but its directory for each hierarchy. */
int cgroup_slot_open_directories(struct slot_fds *out, const struct cgroup_slots *slots, uint32_t slot,
                                 dsec_error *err);
/* The same, but read-only detached mounts of it: one, or under cgroup v1 one for each controller. */
int cgroup_slot_open_views(struct slot_fds *out, const struct cgroup_slots *slots, uint32_t slot, dsec_error *err);
void slot_fds_fini(struct slot_fds *fds);
#define AUTO_SLOT_FDS __attribute__((cleanup(slot_fds_fini)))
int cgroup_slot_add(const struct cgroup_slots *slots, uint32_t slot, pid_t pid, dsec_error *err);
/* The part of that which a process passes on to those that it starts in the slot: the class's cpuset and cookie. */
int cgroup_slot_lend_class(const struct cgroup_slots *slots, uint32_t slot, pid_t pid, dsec_error *err);
/* Its directory in the unified tree, or NULL with errno set. */
DIR *cgroup_slot_list(const struct cgroup_slots *slots, uint32_t slot);
/* Kills its processes, and waits for them to go. */
int cgroup_slot_empty(const struct cgroup_slots *slots, uint32_t slot, dsec_error *err);
/* Empties it too. `limits` are its present ones, or NULL to remove it instead of keeping it for reuse. */
int cgroup_slot_release(struct cgroup_slots *slots, uint32_t slot, const struct limits *limits, dsec_error *err);
