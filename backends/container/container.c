/* Each container has STATE/sandboxes/ID, with its writable layer and its agent's socket, and one cgroup slot, whose
 * number is the handle. Its mounts exist only in its own namespace, and go with its last process. */
#include "backends/container/container.h"

#include "backends/container/rootfs.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/ids.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/remove.h"
#include "jail/jail.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define SANDBOXES_DIR "sandboxes"

/* Namespace owners are the uids just below the id map, so that none has a name inside a sandbox. */
enum { OWNER_COUNT = 1 << 24, OWNER_FIRST = IDS_HOST_BASE - OWNER_COUNT };
enum { DYING_PATIENCE_MS = 60000 };

struct backend {
    const struct backend_host *host;
    int sandboxes_fd, platform_fd;
    uint32_t owner_offset; /* keeps daemons on one machine apart */
    struct cgroup_root cgroups;
    struct cgroup_slots *slots;
    struct jail *jail;
};

static void container_close(struct backend *b) {
    jail_close(b->jail);
    cgroup_slots_free(b->slots);
    cgroup_root_close(&b->cgroups);
    fd_close(&b->platform_fd);
    fd_close(&b->sandboxes_fd);
    free(b);
}

static int container_open(struct backend **out, const struct backend_host *host, dsec_error *err) {
    struct backend *b = must_new(struct backend);
    *b = (struct backend){.host = host, .sandboxes_fd = -1, .platform_fd = -1};
    random_bytes(&b->owner_offset, sizeof b->owner_offset);
    if (directory_ensure(&b->sandboxes_fd, host->state_fd, SANDBOXES_DIR, 0700, err) < 0 ||
        rootfs_mount_platform_layer(&b->platform_fd, host->state_dir, err) < 0 ||
        cgroup_root_open(&b->cgroups, host->state_fd, host->node_id, err) < 0) {
        container_close(b);
        return error_code(err);
    }
    b->slots = cgroup_slots_new(&b->cgroups);
    *out = b;
    return 0;
}

static int container_purge(const struct backend_host *host, dsec_error *err) {
    return cgroup_root_purge(host->state_fd, err) < 0 ? error_code(err)
                                                      : remove_tree(host->state_fd, SANDBOXES_DIR, err);
}

/* The state directory's own path may be too long for an address. */
static struct sockaddr_un agent_address(const struct backend *b, const char *id) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s/agent.sock", b->sandboxes_fd, id);
    return address;
}

static int container_adopt(struct backend *b, struct instance *instance, dsec_error *err) {
    struct sockaddr_un address = agent_address(b, instance->id);
    AUTO_FD int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0 && connect(fd, &address, sizeof address) == 0) {
        instance->link_fd = fd_move(&fd);
        return 0;
    }
    if (errno == ECONNREFUSED || errno == ENOENT || errno == EAGAIN)
        return error_set(err, -ESRCH, "the sandbox's agent has died");
    return error_errno(err, "connect to the sandbox's agent");
}

static pid_t agent_pid(int link_fd) {
    struct ucred peer = {0};
    getsockopt(link_fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    return peer.pid;
}

/* Sorted, to be searched. */
struct survivors {
    size_t count;
    uint64_t *pids, *slots;
    const char **ids;
};

static int compare_numbers(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return a < b ? -1 : a > b;
}

static int compare_ids(const void *left, const void *right) {
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static bool keep_agent(pid_t pid, void *context) {
    const struct survivors *s = context;
    return bsearch(&(uint64_t){(uint64_t)pid}, s->pids, s->count, sizeof *s->pids, compare_numbers);
}

static bool keep_slot(uint32_t slot, void *context) {
    const struct survivors *s = context;
    return bsearch(&(uint64_t){slot}, s->slots, s->count, sizeof *s->slots, compare_numbers);
}

static int sweep_directories(struct backend *b, const struct survivors *s, dsec_error *err) {
    AUTO_DIR DIR *listing = directory_list(b->sandboxes_fd, ".");
    if (!listing) return error_errno(err, "list " SANDBOXES_DIR);
    for (struct dirent *entry; (entry = directory_next(listing));) {
        const char *id = entry->d_name;
        if (bsearch(&id, s->ids, s->count, sizeof *s->ids, compare_ids)) continue;
        /* Leftovers only take space, so they do not keep the daemon from serving the rest. */
        if (remove_tree(b->sandboxes_fd, id, err) < 0) log_warning("clear away sandbox %s: %s", id, err->message);
    }
    return 0;
}

static int place_launcher(void *context, pid_t launcher, dsec_error *err) {
    return cgroup_root_add_agent(context, launcher, err);
}

static int container_recover(struct backend *b, struct instance *const *adopted, size_t count, dsec_error *err) {
    AUTO_FREE uint64_t *pids = must_calloc(count, sizeof *pids);
    AUTO_FREE uint64_t *slots = must_calloc(count, sizeof *slots);
    AUTO_FREE const char **ids = must_calloc(count, sizeof *ids);
    for (size_t i = 0; i < count; i++) {
        pids[i] = (uint64_t)agent_pid(adopted[i]->link_fd);
        slots[i] = adopted[i]->handle;
        ids[i] = adopted[i]->id;
    }
    qsort(pids, count, sizeof *pids, compare_numbers);
    qsort(slots, count, sizeof *slots, compare_numbers);
    qsort(ids, count, sizeof *ids, compare_ids);
    struct survivors survivors = {count, pids, slots, ids};
    if (cgroup_root_sweep_agents(&b->cgroups, keep_agent, &survivors, err) < 0 ||
        cgroup_slots_sweep(b->slots, keep_slot, &survivors, err) < 0 || sweep_directories(b, &survivors, err) < 0)
        return error_code(err);
    return jail_open(&b->jail, b->host->program_dir, place_launcher, &b->cgroups, err);
}

/* The link stands in for a pidfd: while it is open at the far end, the pid is still the agent's. Once it has closed,
 * the agent is exiting anyway, and the kernel ends its whole PID namespace with it. */
static int kill_agent(int link_fd, dsec_error *err) {
    pid_t pid = link_fd < 0 ? 0 : agent_pid(link_fd);
    AUTO_FD int pidfd = pid > 0 ? pidfd_open(pid, 0) : -1;
    if (pid <= 0 || fd_await(link_fd, POLLRDHUP, 0) > 0) return 0;
    if (pidfd < 0) return kill(pid, SIGKILL) < 0 ? error_errno(err, "kill the agent") : 0; /* out of descriptors */
    pidfd_send_signal(pidfd, SIGKILL, NULL, 0);
    return fd_await(pidfd, POLLIN, DYING_PATIENCE_MS) < 0 ? error_errno(err, "wait for the agent to end") : 0;
}

static int container_destroy(struct backend *b, struct instance *instance, dsec_error *err) {
    int code = kill_agent(instance->link_fd, err);
    fd_close(&instance->link_fd);
    if (code == 0 && instance->handle)
        code = cgroup_slot_release(b->slots, (uint32_t)instance->handle, &instance->limits, err);
    instance->handle = 0;
    return code < 0 ? code : remove_tree(b->sandboxes_fd, instance->id, err);
}

static int launch(struct backend *b, struct instance *instance, const struct image *const *images, size_t image_count,
                  dsec_error *err) {
    AUTO_FD int dir_fd = -1;
    AUTO_FD int root_fd = -1;
    uint32_t slot;
    if (directory_ensure(&dir_fd, b->sandboxes_fd, instance->id, 0700, err) < 0 ||
        rootfs_mount(&root_fd, dir_fd, b->platform_fd, images, image_count, err) < 0 ||
        cgroup_slot_acquire(&slot, b->slots, &instance->limits, err) < 0)
        return error_code(err);
    instance->handle = slot;
    __attribute__((cleanup(slot_fds_fini))) struct slot_fds cgroup;
    if (cgroup_slot_open(&cgroup, b->slots, slot, err) < 0) return error_code(err);

    /* Both sockets are made first, so that nothing is left that could fail once the agent runs. */
    struct sockaddr_un address = agent_address(b, instance->id);
    AUTO_FD int listener_fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    instance->link_fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener_fd < 0 || instance->link_fd < 0 || bind(listener_fd, &address, sizeof address) < 0)
        return error_errno(err, "make the agent's socket");
    struct jail_plan plan = {.root_fd = root_fd,
                             .owner_uid = OWNER_FIRST + (b->owner_offset + slot) % OWNER_COUNT,
                             .shm_bytes = instance->limits.memory_bytes / 2,
                             .listener_fd = listener_fd,
                             .cgroup_fds = cgroup.fds,
                             .cgroup_fd_count = cgroup.count};
    if (jail_start(b->jail, &plan, err) < 0) return error_code(err);
    return connect(instance->link_fd, &address, sizeof address) < 0 ? error_errno(err, "connect to the agent") : 0;
}

static int container_start(struct backend *b, struct instance *instance, const struct image *const *images,
                           size_t image_count, dsec_error *err) {
    int code = launch(b, instance, images, image_count, err);
    dsec_error leftover;
    if (code < 0 && container_destroy(b, instance, &leftover) < 0)
        log_warning("clear away sandbox %s: %s", instance->id, leftover.message);
    return code;
}

const struct backend_ops container_backend = {
    .name = "container",
    .open = container_open,
    .close = container_close,
    .purge = container_purge,
    .adopt = container_adopt,
    .recover = container_recover,
    .start = container_start,
    .destroy = container_destroy,
};
