#include "backends/container/fitting.h"

#include "base/fd.h"
#include "base/ids.h"
#include "jail/furnish.h"
#include "jail/own_limits.h"
#include "jail/root.h"
#include "net/kernel/netlink.h"

#include <fcntl.h>
#include <netinet/in.h>

static int set_quota(int dir_fd, const struct instance *instance, dsec_error *err) {
    AUTO_FD int upper_fd = openat(dir_fd, "upper", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (upper_fd < 0) return error_errno(err, "open the sandbox's writable layer");
    return disk_quota_set(upper_fd, instance_disk_room(instance), err);
}

/* Overlayfs makes files in the one directory and moves them to the other, which works only within a project. */
int fit_quota(int dir_fd, dsec_error *err) {
    AUTO_FD int upper_fd = openat(dir_fd, "upper", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_FD int work_fd = openat(dir_fd, "work", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (upper_fd < 0 || work_fd < 0) return error_errno(err, "open the sandbox's writable layer");
    if (disk_quota_enrol((const int[]){upper_fd, work_fd}, 2, err) < 0) return error_code(err);
    return set_quota(dir_fd, &(struct instance){0}, err);
}

static int show_cgroups(const void *context, dsec_error *err) {
    const struct slot_fds *views = context;
    return own_limits_show_cgroups(views->fds, views->count, err);
}

int fit_cgroups(int proc_fd, const struct cgroup_slots *slots, uint32_t slot, dsec_error *err) {
    AUTO_SLOT_FDS struct slot_fds views = {0};
    if (cgroup_slot_open_views(&views, slots, slot, err) < 0) return error_code(err);
    return jail_visit(proc_fd, show_cgroups, &views, err);
}

static int fit_mounts(const void *context, dsec_error *err) {
    const struct instance *instance = context;
    uint32_t terminals = instance->allowances.max_terminals;
    if (terminals && mount(NULL, "dev/pts", NULL, MS_REMOUNT | MS_NOSUID | MS_NOEXEC,
                           furnish_terminal_options(IDS_HOST_BASE, terminals)) < 0)
        return error_errno(err, "limit the sandbox's terminals");
    AUTO_FD int dev_fd = open("dev", O_PATH | O_CLOEXEC);
    if (dev_fd < 0) return error_errno(err, "open /dev");
    return own_limits_show_ceiling(AT_FDCWD, dev_fd, instance->limits.millicpus, err);
}

int fit_limits(int proc_fd, int dir_fd, const struct instance *instance, bool has_quotas, dsec_error *err) {
    const struct allowances *given = &instance->allowances;
    if (has_quotas && (given->disk_bytes || given->max_inodes || instance->inherited.bytes) &&
        set_quota(dir_fd, instance, err) < 0)
        return error_code(err);
    return given->max_terminals || instance->limits.millicpus ? jail_visit(proc_fd, fit_mounts, instance, err) : 0;
}

enum { API_BACKLOG = 128 };

/* An earlier daemon's connections may linger. */
static int listen_here(void *context, dsec_error *err) {
    struct instance *instance = context;
    struct sockaddr_in address = {AF_INET, htons(instance->api_port), {htonl(INADDR_LOOPBACK)}};
    AUTO_FD int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        setsockopt(fd, IPPROTO_IP, IP_FREEBIND, &(int){1}, sizeof(int)) < 0 || bind(fd, &address, sizeof address) < 0 ||
        listen(fd, API_BACKLOG) < 0)
        return error_errno(err, "listen on the worker's port %d", instance->api_port);
    instance->api_fd = fd_move(&fd);
    return 0;
}

int fit_api_port(int proc_fd, struct instance *instance, dsec_error *err) {
    if (!instance->api_port) return 0;
    AUTO_FD int namespace_fd = openat(proc_fd, "ns/net", O_RDONLY | O_CLOEXEC);
    if (namespace_fd < 0) return error_errno(err, "open the sandbox's network namespace");
    return namespace_visit(namespace_fd, listen_here, instance, err);
}
