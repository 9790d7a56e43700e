/* The node's own cgroup in each hierarchy. It holds no process, is recorded in the state directory, and is found again
 * after a restart. Beneath it are one cgroup for each service, and one for all the slots of resource/cgroup_slots.h.
 * Everything here blocks. */
#pragma once

#include "resource/cgroup_layout.h"
#include "resource/cgroup_scope.h"
#include "resource/cgroup_tree.h"

#include <stdint.h>

/* Slots of the latency class are directly in the first, and all others in the second. */
#define WORK_CGROUP "work"
#define BEST_EFFORT_CGROUP WORK_CGROUP "/best-effort"

/* The platform's processes that may outlast the daemon. */
enum cgroup_service {
    SERVICE_AGENTS, /* the launcher and every agent */
    SERVICE_PAGER,
    SERVICE_NETWORK, /* dsec-router and dsec-netd */
    SERVICE_COUNT,
};

struct cgroup_root {
    bool v1;
    int hierarchy_count; /* 1 under cgroup v2 */
    /* Detached bind mounts, so that no descriptor that an agent is given leads any higher. */
    int fds[HIERARCHY_COUNT];
    int mounted_fds[HIERARCHY_COUNT]; /* the same directories where they are mounted, since only there can they be bound
                                       */
    int lock_fd;
    int cpuset_fd; /* under cgroup v1, that of resource/cgroup_cpuset.h; or -1 */
    bool schedules_cores;
    struct anchor anchor;
    char name[32];
};

static inline int cgroup_root_fd(const struct cgroup_root *root, enum hierarchy h) {
    return root->fds[root->v1 ? h : HIERARCHY_UNIFIED];
}

/* This and the purge fail with -EBUSY while another daemon has the same cgroups. */
int cgroup_root_open(struct cgroup_root *out, int state_fd, const char *node_id, dsec_error *err);
void cgroup_root_close(struct cgroup_root *root);
/* Kills everything in the recorded cgroups, if there are any, and removes them. */
int cgroup_root_purge(int state_fd, dsec_error *err);

/* Of all slots together. */
int cgroup_set_work_memory(const struct cgroup_root *root, uint64_t bytes, dsec_error *err);
/* Whether best-effort slots run only when no other wants the processor. */
int cgroup_set_idle(const struct cgroup_root *root, bool is_idle, dsec_error *err);

int cgroup_service_add(const struct cgroup_root *root, enum cgroup_service service, pid_t pid, dsec_error *err);
/* Kills each of its processes for which `keep` is false, and waits for it to go. */
int cgroup_service_sweep(const struct cgroup_root *root, enum cgroup_service service,
                         bool (*keep)(pid_t pid, void *context), void *context, dsec_error *err);
