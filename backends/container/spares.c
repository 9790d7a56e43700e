#include "backends/container/spares.h"

#include "backends/container/fitting.h"
#include "backends/container/rootfs.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/ids.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/remove.h"

#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <unistd.h>
#include <utlist.h>

struct spares {
    int dir_fd;
    bool has_quotas;
    uint32_t owner_offset; /* keeps daemons on one machine apart */
    struct cgroup_slots *slots;
    struct jail *jail;

    pthread_mutex_t lock;
    struct spare *ready;  /* newest first, since its memory is likeliest to be in the processor's cache */
    uint32_t count, most; /* those that are missing of the most that there have been will be made again */
    struct limits likely;
};

struct spare_name {
    char text[16];
};

static struct spare_name name_of(const struct spare *spare) {
    struct spare_name name;
    snprintf(name.text, sizeof name.text, "%" PRIu32, spare->slot);
    return name;
}

uint64_t shm_bytes_for(const struct limits *limits) {
    return limits->memory_bytes / 2;
}

struct sockaddr_un agent_address(int dir_fd, const char *name) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s/agent.sock", dir_fd, name);
    return address;
}

int spares_open(struct spares **out, int state_fd, struct cgroup_slots *slots, struct jail *jail, dsec_error *err) {
    AUTO_FD int dir_fd = -1;
    if (directory_ensure(&dir_fd, state_fd, SPARES_DIR, 0700, err) < 0) return error_code(err);
    AUTO_DIR DIR *listing = directory_list(dir_fd, ".");
    if (!listing) return error_errno(err, "list " SPARES_DIR);
    for (struct dirent *entry; (entry = directory_next(listing));)
        if (remove_tree(dir_fd, entry->d_name, err) < 0) return error_code(err);
    struct spares *spares = must_new(struct spares);
    *spares = (struct spares){.dir_fd = fd_move(&dir_fd),
                              .slots = slots,
                              .jail = jail,
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .likely = {LIMIT_MEMORY_DEFAULT, 0, LIMIT_PROCESSES_DEFAULT}};
    spares->has_quotas = disk_quota_is_enforced(spares->dir_fd);
    random_bytes(&spares->owner_offset, sizeof spares->owner_offset);
    *out = spares;
    return 0;
}

void spare_free(struct spare *spare) {
    fd_close(&spare->proc_fd);
    free(spare);
}

/* Its process is not waited for: it is in none of the slot's cgroups, and has nothing open in the directory. */
void spare_discard(struct spares *spares, struct spare *take_spare) {
    if (take_spare->proc_fd >= 0) pidfd_send_signal(take_spare->proc_fd, SIGKILL, NULL, 0);
    dsec_error err;
    if (remove_tree(spares->dir_fd, name_of(take_spare).text, &err) < 0 ||
        cgroup_slot_release(spares->slots, take_spare->slot, NULL, &err) < 0)
        log_warning("clear away a spare: %s; the next start tries again", err.message);
    spare_free(take_spare);
}

void spares_close(struct spares *spares) {
    if (!spares) return;
    struct spare *spare, *next;
    LL_FOREACH_SAFE (spares->ready, spare, next) spare_discard(spares, spare);
    fd_close(&spares->dir_fd);
    free(spares);
}

static int furnish(struct spares *spares, struct spare *spare, dsec_error *err) {
    struct spare_name name = name_of(spare);
    AUTO_FD int dir_fd = -1;
    AUTO_SLOT_FDS struct slot_fds cgroup = {0};
    if (directory_ensure(&dir_fd, spares->dir_fd, name.text, 0700, err) < 0 ||
        rootfs_make_writable_layer(dir_fd, err) < 0 || (spares->has_quotas && fit_quota(dir_fd, err) < 0) ||
        cgroup_slot_open(&cgroup, spares->slots, spare->slot, err) < 0)
        return error_code(err);
    struct sockaddr_un address = agent_address(spares->dir_fd, name.text);
    AUTO_FD int listener_fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener_fd < 0 || bind(listener_fd, &address, sizeof address) < 0)
        return error_errno(err, "make the agent's socket");
    /* A socket's file is in no sandbox's quota, and leads nowhere. */
    int disk_fd = cgroup.fds[cgroup.count++] = open(address.sun_path, O_PATH | O_CLOEXEC);
    if (disk_fd < 0) return error_errno(err, "open the agent's socket");
    struct jail_plan plan = {.owner_uid = ids_owner(spares->owner_offset + spare->slot),
                             .shm_bytes = spare->shm_bytes,
                             .listener_fd = listener_fd,
                             .agent_fds = cgroup.fds,
                             .agent_fd_count = cgroup.count};
    if (jail_prepare(&spare->proc_fd, spares->jail, &plan, err) < 0) return error_code(err);
    return fit_cgroups(spare->proc_fd, spares->slots, spare->slot, err);
}

static int make(struct spare **out, struct spares *spares, const struct limits *limits, dsec_error *err) {
    uint32_t slot;
    if (cgroup_slot_acquire(&slot, spares->slots, limits, err) < 0) return error_code(err);
    struct spare *spare = must_new(struct spare);
    *spare = (struct spare){.slot = slot, .limits = *limits, .shm_bytes = shm_bytes_for(limits), .proc_fd = -1};
    int code = furnish(spares, spare, err);
    if (code < 0)
        spare_discard(spares, spare);
    else
        *out = spare;
    return code;
}

int spares_add(struct spares *spares, dsec_error *err) {
    pthread_mutex_lock(&spares->lock);
    struct limits limits = spares->likely;
    pthread_mutex_unlock(&spares->lock);
    struct spare *spare = NULL;
    if (make(&spare, spares, &limits, err) < 0) return error_code(err);
    pthread_mutex_lock(&spares->lock);
    LL_PREPEND(spares->ready, spare);
    if (++spares->count > spares->most) spares->most = spares->count;
    cgroup_slots_await(spares->slots, spares->most - spares->count);
    pthread_mutex_unlock(&spares->lock);
    return 0;
}

uint32_t spares_count(struct spares *spares) {
    pthread_mutex_lock(&spares->lock);
    uint32_t count = spares->count;
    pthread_mutex_unlock(&spares->lock);
    return count;
}

static struct spare *pop(struct spares *spares, const struct limits *limits) {
    pthread_mutex_lock(&spares->lock);
    spares->likely = *limits;
    struct spare *spare = spares->ready;
    if (spare) {
        spares->ready = spare->next;
        cgroup_slots_await(spares->slots, spares->most - --spares->count);
    }
    pthread_mutex_unlock(&spares->lock);
    return spare;
}

/* It dies with the launcher that made it. A process that has exited has no namespaces. */
static bool is_alive(const struct spare *spare) {
    char target[64];
    return readlinkat(spare->proc_fd, "ns/mnt", target, sizeof target) > 0;
}

int spares_take(struct spare **out, struct spares *spares, const struct limits *limits, dsec_error *err) {
    for (struct spare *spare; !limits->is_latency && (spare = pop(spares, limits)); spare_discard(spares, spare)) {
        /* A reused slot can refuse a lower memory limit, for what it is still charged with. */
        if (!is_alive(spare) || cgroup_slot_change(spares->slots, spare->slot, &spare->limits, limits, err) < 0)
            continue;
        spare->limits = *limits;
        *out = spare;
        return 0;
    }
    return make(out, spares, limits, err);
}

int spare_claim(struct spares *spares, const struct spare *spare, int dir_fd, const char *name, dsec_error *err) {
    if (renameat(spares->dir_fd, name_of(spare).text, dir_fd, name) == 0) return 0;
    return error_errno(err, "make the sandbox's directory");
}
