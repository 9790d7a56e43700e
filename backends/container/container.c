/* Each container has STATE/sandboxes/ID, with its writable layer and its agent's socket, and one cgroup slot, whose
 * number is the handle. Its mounts exist only in its own namespace, and go with its last process. */
#include "backends/container/container.h"

#include "backends/container/fitting.h"
#include "backends/container/freezing.h"
#include "backends/container/heritage.h"
#include "backends/container/rootfs.h"
#include "backends/container/spares.h"
#include "backends/stuck.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/remove.h"
#include "base/stall_clock.h"
#include "jail/root.h"
#include "layer/change.h"
#include "net/net.h"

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
#define SLOT_PREFIX "work-"

enum { DYING_PATIENCE_MS = 60000 };

struct backend {
    const struct backend_host *host;
    int sandboxes_fd, heritages_fd, stalls_fd;
    bool has_quotas;
    struct cgroup_slots *slots;
    struct jail *jail;
    struct spares *spares;
};

static void container_close(struct backend *b) {
    jail_close(b->jail); /* first, so that the spares all die at once */
    spares_close(b->spares);
    cgroup_slots_free(b->slots);
    fd_close(&b->stalls_fd);
    fd_close(&b->heritages_fd);
    fd_close(&b->sandboxes_fd);
    free(b);
}

static int container_open(struct backend **out, const struct backend_host *host, dsec_error *err) {
    AUTO_FD int sandboxes_fd = -1, heritages_fd = -1;
    AUTO_FD int stalls_fd = openat(host->state_fd, STALL_CLOCKS_FILE, O_RDONLY | O_CLOEXEC);
    if (stalls_fd < 0) return error_errno(err, "open " STALL_CLOCKS_FILE);
    if (directory_ensure(&sandboxes_fd, host->state_fd, SANDBOXES_DIR, 0700, err) < 0 ||
        directory_ensure(&heritages_fd, host->state_fd, HERITAGES_DIR, 0700, err) < 0)
        return error_code(err);
    struct backend *b = must_new(struct backend);
    *b = (struct backend){.host = host,
                          .sandboxes_fd = fd_move(&sandboxes_fd),
                          .heritages_fd = fd_move(&heritages_fd),
                          .stalls_fd = fd_move(&stalls_fd),
                          .slots = cgroup_slots_new(host->cgroups, SLOT_PREFIX)};
    b->has_quotas = disk_quota_is_enforced(b->sandboxes_fd);
    *out = b;
    return 0;
}

static int container_purge(const struct backend_host *host, dsec_error *err) {
    if (remove_tree(host->state_fd, SPARES_DIR, err) < 0 || remove_tree(host->state_fd, HERITAGES_DIR, err) < 0)
        return error_code(err);
    return remove_tree(host->state_fd, SANDBOXES_DIR, err);
}

static int open_directory(int *out, const struct backend *b, const struct instance *instance, dsec_error *err) {
    *out = openat(b->sandboxes_fd, instance->id, O_PATH | O_CLOEXEC);
    return *out < 0 ? error_errno(err, "open the sandbox's directory") : 0;
}

/* Returns the connection, or -1 with errno set. */
static int dial_agent(const struct backend *b, const struct instance *instance) {
    struct sockaddr_un address = agent_address(b->sandboxes_fd, instance->id);
    AUTO_FD int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    return fd < 0 || connect(fd, &address, sizeof address) < 0 ? -1 : fd_move(&fd);
}

static struct container_slot slot_of(const struct backend *b, const struct instance *instance) {
    return (struct container_slot){b->slots, (uint32_t)instance->handle, b->host->cgroups->v1};
}

static pid_t agent_pid(int link_fd) {
    struct ucred peer = {0};
    getsockopt(link_fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    return peer.pid;
}

/* If the link is still open afterwards, the directory that was opened is the agent's. */
static int open_agent_directory(int *out, const struct instance *instance, dsec_error *err) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d", agent_pid(instance->link_fd));
    AUTO_FD int proc_fd = open(path, O_PATH | O_CLOEXEC);
    if (proc_fd < 0 || fd_await(instance->link_fd, POLLRDHUP, 0) > 0)
        return error_set(err, -EIO, "the sandbox's agent has died");
    *out = fd_move(&proc_fd);
    return 0;
}

/* A workload that has taken the port meanwhile has only cut itself off. */
static void listen_again(struct instance *instance) {
    AUTO_FD int proc_fd = -1;
    dsec_error err;
    if (instance->api_port &&
        (open_agent_directory(&proc_fd, instance, &err) < 0 || fit_api_port(proc_fd, instance, &err) < 0))
        log_warning("sandbox %s: %s", instance->id, err.message);
}

static int container_adopt(struct backend *b, struct instance *instance, dsec_error *err) {
    struct heritage heritage;
    if (heritage_of(&heritage, b->sandboxes_fd, instance->id, err) < 0) return error_code(err);
    instance->inherited = heritage.size;
    instance->link_fd = dial_agent(b, instance);
    if (instance->link_fd < 0) {
        if (errno == ECONNREFUSED || errno == ENOENT || errno == EAGAIN)
            return error_set(err, -ESRCH, "the sandbox's agent has died");
        return error_errno(err, "connect to the sandbox's agent");
    }
    instance->is_frozen = container_slot_is_frozen(slot_of(b, instance));
    listen_again(instance);
    return 0;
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
    const struct backend *b = context;
    return cgroup_service_add(b->host->cgroups, SERVICE_AGENTS, launcher, err);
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
    /* Slots go first, since a workload can keep its agent from dying; and again, for the leaves that agents made
     * meanwhile. */
    cgroup_slots_sweep(b->slots, keep_slot, &survivors, err);
    if (cgroup_service_sweep(b->host->cgroups, SERVICE_AGENTS, keep_agent, &survivors, err) < 0 ||
        cgroup_slots_sweep(b->slots, keep_slot, &survivors, err) < 0 || sweep_directories(b, &survivors, err) < 0 ||
        heritages_sweep(b->heritages_fd, err) < 0 ||
        jail_open(&b->jail, b->host->program_dir, b->stalls_fd, b->host->cgroups->v1, place_launcher, b, err) < 0)
        return error_code(err);
    return spares_open(&b->spares, b->host->state_fd, b->slots, b->jail, err);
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

static int remove_files(struct backend *b, const struct instance *instance, dsec_error *err) {
    struct heritage heritage = {0};
    if (instance->inherited.bytes && heritage_of(&heritage, b->sandboxes_fd, instance->id, err) < 0)
        log_warning("clear away sandbox %s: %s", instance->id, err->message);
    if (remove_tree(b->sandboxes_fd, instance->id, err) < 0) return error_code(err);
    if (*heritage.name) heritage_remove_if_unused(b->heritages_fd, &heritage);
    return 0;
}

static int container_destroy(struct backend *b, struct instance *instance, dsec_error *err) {
    /* The workload goes first: it can hold the lock of a pipe that the agent is reading, and no signal ends that wait.
     */
    if (instance->handle) cgroup_slot_empty(b->slots, (uint32_t)instance->handle, err);
    int code = kill_agent(instance->link_fd, err);
    fd_close(&instance->link_fd);
    if (code == 0 && instance->handle)
        code = cgroup_slot_release(b->slots, (uint32_t)instance->handle, instance->is_frozen ? NULL : &instance->limits,
                                   err);
    instance->handle = 0;
    return code < 0 ? code : remove_files(b, instance, err);
}

/* The first connection tells the spare that it has its root, and carries the image's mount. The second is the link. */
static int wake_agent(struct backend *b, struct instance *instance, int view_fd, dsec_error *err) {
    AUTO_FD int fd = dial_agent(b, instance);
    if (fd < 0 || fd_send(fd, "", 1, &view_fd, view_fd >= 0) < 0 || (instance->link_fd = dial_agent(b, instance)) < 0)
        return error_errno(err, "connect to the sandbox's agent");
    return 0;
}

static int give_root(struct backend *b, struct instance *instance, const struct spare *spare,
                     const struct image_stack *stack, const struct heritage *heritage, dsec_error *err) {
    AUTO_FD int root_fd = -1, inherited_fd = -1;
    AUTO_FD int dir_fd = -1;
    if (open_directory(&dir_fd, b, instance, err) < 0) return error_code(err);
    if (heritage && heritage_give(&inherited_fd, b->heritages_fd, heritage, dir_fd, err) < 0) return error_code(err);
    uint64_t shm_bytes = shm_bytes_for(&instance->limits);
    int view_fd;
    if (rootfs_mount(&root_fd, dir_fd, stack, inherited_fd, err) < 0 || rootfs_view(&view_fd, dir_fd, stack, err) < 0 ||
        jail_attach_root(spare->proc_fd, root_fd, shm_bytes == spare->shm_bytes ? 0 : shm_bytes, &instance->edits,
                         instance->protected_paths, instance->protected_count, err) < 0)
        return error_code(err);
    if (fit_limits(spare->proc_fd, dir_fd, instance, b->has_quotas, err) < 0) return error_code(err);
    if (wake_agent(b, instance, view_fd, err) < 0) return error_code(err);
    /* An agent is born in the best-effort class. */
    int code = instance->limits.is_latency
                   ? cgroup_slot_lend_class(b->slots, spare->slot, agent_pid(instance->link_fd), err)
                   : 0;
    if (code < 0) fd_close(&instance->link_fd);
    return code;
}

static int plug_into(int proc_fd, const struct instance *instance, dsec_error *err) {
    if (!instance->endpoint) return 0;
    AUTO_FD int namespace_fd = openat(proc_fd, "ns/net", O_RDONLY | O_CLOEXEC);
    if (namespace_fd < 0) return error_errno(err, "open the sandbox's network namespace");
    return endpoint_plug(instance->endpoint, namespace_fd, err);
}

static int container_plug(struct backend *b, struct instance *instance, dsec_error *err) {
    (void)b;
    AUTO_FD int proc_fd = -1;
    return open_agent_directory(&proc_fd, instance, err) < 0 ? error_code(err) : plug_into(proc_fd, instance, err);
}

/* The heritage may be NULL. */
static int start_with(struct backend *b, struct instance *instance, const struct image_stack *stack,
                      const struct heritage *heritage, dsec_error *err) {
    struct spare *spare = NULL;
    if (heritage) instance->inherited = heritage->size;
    if (spares_take(&spare, b->spares, &instance->limits, err) < 0) return error_code(err);
    if (spare_claim(b->spares, spare, b->sandboxes_fd, instance->id, err) < 0 ||
        plug_into(spare->proc_fd, instance, err) < 0 || fit_api_port(spare->proc_fd, instance, err) < 0 ||
        give_root(b, instance, spare, stack, heritage, err) < 0) {
        fd_close(&instance->api_fd);
        spare_discard(b->spares, spare);
        dsec_error leftover;
        if (remove_tree(b->sandboxes_fd, instance->id, &leftover) < 0)
            log_warning("clear away sandbox %s: %s", instance->id, leftover.message);
        return error_code(err);
    }
    instance->handle = spare->slot;
    spare_free(spare);
    return 0;
}

static int container_start(struct backend *b, struct instance *instance, const struct image_stack *stack,
                           dsec_error *err) {
    return start_with(b, instance, stack, NULL, err);
}

static int container_scan(struct backend *b, const struct instance *instance, struct change_sink *sink,
                          dsec_error *err) {
    AUTO_FD int upper_fd = -1, inherited_fd = -1, dir_fd = -1;
    if (open_directory(&dir_fd, b, instance, err) < 0) return error_code(err);
    if (heritage_open_layers(&upper_fd, &inherited_fd, b->heritages_fd, dir_fd, err) < 0) return error_code(err);
    return changes_scan(sink, upper_fd, inherited_fd, err);
}

static int container_bequeath(struct heritage **out, struct backend *b, const struct instance *instance,
                              dsec_error *err) {
    struct heritage heritage;
    AUTO_FD int dir_fd = -1;
    if (open_directory(&dir_fd, b, instance, err) < 0) return error_code(err);
    if (heritage_make(&heritage, b->heritages_fd, dir_fd, instance_disk_limit(instance), err) < 0)
        return error_code(err);
    *out = must_copy(&heritage, sizeof heritage);
    return 0;
}

static void container_drop_heritage(struct backend *b, struct heritage *heritage) {
    heritage_drop(b->heritages_fd, heritage);
    free(heritage);
}

static const struct changes_ops changes = {container_scan, container_bequeath, start_with, container_drop_heritage};

static void container_find_stuck(struct backend *b, struct suspect *suspects, size_t count) {
    stuck_find(suspects, count, b->slots);
}

static struct slot_path container_locate_cgroup(struct backend *b, const struct instance *instance) {
    return cgroup_slot_path(b->slots, (uint32_t)instance->handle);
}

static bool container_locate_disk(struct backend *b, const struct instance *instance, struct disk_site *out) {
    *out = (struct disk_site){b->sandboxes_fd, b->host->cgroups->fds[HIERARCHY_UNIFIED]};
    snprintf(out->directory, sizeof out->directory, "%s", instance->id);
    snprintf(out->cgroup, sizeof out->cgroup, "%s", container_locate_cgroup(b, instance).text);
    return !b->has_quotas;
}

static int container_add_spare(struct backend *b, dsec_error *err) {
    return spares_add(b->spares, err);
}

static uint32_t container_spare_count(struct backend *b) {
    return spares_count(b->spares);
}

static int container_freeze(struct backend *b, struct instance *instance, uint32_t patience_ms,
                            const atomic_bool *abandoned, dsec_error *err) {
    instance->is_frozen = true;
    return container_slot_freeze(slot_of(b, instance), patience_ms, abandoned, err);
}

static int container_thaw(struct backend *b, struct instance *instance, dsec_error *err) {
    if (container_slot_thaw(slot_of(b, instance), err) < 0) return error_code(err);
    instance->is_frozen = false;
    return 0;
}

static int container_push_out(struct buffer *working_set, struct backend *b, const struct instance *instance,
                              const atomic_bool *abandoned, dsec_error *err) {
    return container_slot_push_out(working_set, slot_of(b, instance), abandoned, err);
}

static const struct freezer_ops freezer = {container_freeze, container_thaw, container_push_out};

const struct backend_ops container_backend = {
    .name = "container",
    .freezer = &freezer,
    .changes = &changes,
    .open = container_open,
    .close = container_close,
    .purge = container_purge,
    .adopt = container_adopt,
    .recover = container_recover,
    .start = container_start,
    .plug = container_plug,
    .destroy = container_destroy,
    .find_stuck = container_find_stuck,
    .locate_cgroup = container_locate_cgroup,
    .locate_disk = container_locate_disk,
    .add_spare = container_add_spare,
    .spare_count = container_spare_count,
};
