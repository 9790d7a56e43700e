#include "dsecd/pager_home.h"

static int place(void *root, pid_t pid, dsec_error *err) {
    return cgroup_service_add(root, SERVICE_PAGER, pid, err);
}

static bool is_kept(pid_t pid, void *keep) {
    return pid == *(pid_t *)keep;
}

static int sweep(void *root, pid_t keep, dsec_error *err) {
    return cgroup_service_sweep(root, SERVICE_PAGER, is_kept, &keep, err);
}

struct pager_home pager_home_in(struct cgroup_root *root) {
    return (struct pager_home){place, sweep, root};
}
