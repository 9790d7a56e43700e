#include "resource/cgroup_root.h"

#include "base/buffer.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/ids.h"
#include "base/memory.h"
#include "base/text.h"
#include "resource/cgroup_cpuset.h"
#include "resource/core_cookie.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <unistd.h>

/* A format line, then the root's path in each hierarchy, one to a line, and last that of its v1 cpuset, if any. */
#define RECORD_NAME "cgroups"
#define RECORD_FORMAT "dsec cgroups 1"
#define CONTROLLERS "+cpu +memory +pids"

enum { DYING_PATIENCE_MS = 60000 };

static const char *const service_names[SERVICE_COUNT] = {
    [SERVICE_AGENTS] = "agents", [SERVICE_PAGER] = "pager", [SERVICE_NETWORK] = "network"};

/* Purging kills whatever these paths hold, so they must at least be named as ours are. */
static bool take_path(char out[PATH_MAX], const char *path) {
    return path && *path == '/' && strncmp(strrchr(path, '/'), "/dsec-", 6) == 0 && text_copy(out, PATH_MAX, path);
}

/* Returns 1 if there is a record. */
static int load_record(struct cgroup_layout *out, int state_fd, dsec_error *err) {
    AUTO_FREE char *text = must_realloc(NULL, 2 * sizeof *out);
    ssize_t size = file_read(text, 2 * sizeof *out, state_fd, RECORD_NAME, err);
    if (size < 0) return size == -ENOENT ? 0 : (int)size;
    char *rest = text;
    bool valid = strcmp(strsep(&rest, "\n"), RECORD_FORMAT) == 0;
    for (int h = 0; h < HIERARCHY_COUNT && valid; h++) valid = take_path(out->paths[h], strsep(&rest, "\n"));
    if (!take_path(out->cpuset, strsep(&rest, "\n"))) *out->cpuset = '\0';
    return valid ? 1 : error_set(err, -EBADMSG, "the file \"" RECORD_NAME "\" is damaged or from a later version");
}

static int save_record(const struct cgroup_layout *layout, int state_fd, dsec_error *err) {
    AUTO_BUFFER struct buffer text = {0};
    buffer_append_text(&text, RECORD_FORMAT "\n");
    for (int h = 0; h < HIERARCHY_COUNT; h++) buffer_printf(&text, "%s\n", layout->paths[h]);
    buffer_append_text(&text, layout->cpuset);
    return file_replace(state_fd, RECORD_NAME, buffer_data(&text), buffer_size(&text), 0600, err);
}

/* A copy of a state directory leads to the original's cgroups, where it would kill all that it did not recognise. The
 * lock is on a file that only root can open, and goes when this process closes any descriptor of it. */
static int lock_root(int *out, const struct cgroup_layout *layout, dsec_error *err) {
    *out = cgroup_open_file(AT_FDCWD, layout->paths[HIERARCHY_UNIFIED], "cgroup.kill", O_WRONLY);
    if (*out < 0) return errno == ENOENT ? 0 : error_errno(err, "open the node's cgroup");
    if (lockf(*out, F_TLOCK, 0) == 0) return 0;
    if (errno != EAGAIN && errno != EACCES) return error_errno(err, "lock the node's cgroup");
    return error_set(err, -EBUSY, "another dsecd on this machine is using %.200s: was this state directory copied?",
                     layout->paths[HIERARCHY_UNIFIED]);
}

static int remove_roots(const struct cgroup_layout *layout, dsec_error *err) {
    AUTO_FD int lock_fd = -1;
    if (lock_root(&lock_fd, layout, err) < 0) return error_code(err);
    int code = cgroup_empty(AT_FDCWD, layout->paths[HIERARCHY_UNIFIED], err);
    for (int h = 0; h < HIERARCHY_COUNT && code == 0; h++) code = cgroup_remove(AT_FDCWD, layout->paths[h], err);
    if (code == 0 && *layout->cpuset) code = cgroup_remove(AT_FDCWD, layout->cpuset, err);
    if (code == 0) scope_remove(layout->paths[HIERARCHY_UNIFIED]);
    return code;
}

int cgroup_root_purge(int state_fd, dsec_error *err) {
    struct cgroup_layout layout;
    int code = load_record(&layout, state_fd, err);
    if (code <= 0) return code;
    if (remove_roots(&layout, err) < 0) return error_code(err);
    return unlinkat(state_fd, RECORD_NAME, 0) < 0 ? error_errno(err, "remove the file \"" RECORD_NAME "\"") : 0;
}

static int move_process(int dir_fd, const char *name, pid_t pid, dsec_error *err) {
    AUTO_FD int fd = -1;
    char text[16];
    snprintf(text, sizeof text, "%d", pid);
    if (directory_ensure(&fd, dir_fd, name, 0755, err) < 0 || file_set(fd, "cgroup.procs", text, err) < 0)
        return error_wrap(err, "move a process to cgroup %s", name);
    return 0;
}

/* Under cgroup v2, only a cgroup without processes can hand controllers down. */
static int enable_controllers(int root_fd, dsec_error *err) {
    int code = file_set(root_fd, "cgroup.subtree_control", CONTROLLERS, NULL);
    if (code == 0) return 0;
    code = file_set(root_fd, "../cgroup.subtree_control", CONTROLLERS, err);
    if (code == -EBUSY || code == -ENOTSUP) {
        code = move_process(root_fd, "holder", getpid(), err);
        if (code == 0) code = file_set(root_fd, "../cgroup.subtree_control", CONTROLLERS, err);
    }
    if (code == 0) code = file_set(root_fd, "cgroup.subtree_control", CONTROLLERS, err);
    if (code == 0) return 0;
    return error_wrap(err, "dsecd needs a cgroup of its own that offers the cpu, memory and pids controllers");
}

static int choose_new(struct cgroup_layout *out, struct anchor *anchor, const char *name, dsec_error *err) {
    if (scope_is_needed() && anchor_start(anchor, name, err) < 0) return error_code(err);
    if (cgroup_layout_of(out, anchor->pid ? anchor->pid : getpid(), err) < 0) return error_code(err);
    for (int h = 0; h < HIERARCHY_COUNT + (*out->cpuset != '\0'); h++) {
        char *path = h < HIERARCHY_COUNT ? out->paths[h] : out->cpuset;
        size_t length = strlen(path);
        if ((size_t)snprintf(path + length, PATH_MAX - length, "/%s", name) >= PATH_MAX - length)
            return error_set(err, -ENAMETOOLONG, "the path of the daemon's cgroup is too long");
    }
    return 0;
}

/* The recorded cgroups are kept while they hold survivors. Otherwise the daemon starts afresh beneath its own. */
static int choose(struct cgroup_layout *out, struct anchor *anchor, int state_fd, const char *name, dsec_error *err) {
    int recorded = load_record(out, state_fd, err);
    if (recorded < 0) return recorded;
    if (recorded) {
        if (cgroup_is_populated(AT_FDCWD, out->paths[HIERARCHY_UNIFIED]))
            return scope_is_needed() ? anchor_start(anchor, NULL, err) : 0;
        if (remove_roots(out, err) < 0) return error_code(err);
    }
    return choose_new(out, anchor, name, err) < 0 ? error_code(err) : save_record(out, state_fd, err);
}

/* However many sandboxes fork to their own limits, the daemon and the rest of the machine keep an eighth. */
static int reserve_pids(int root_fd, dsec_error *err) {
    uint64_t pids = file_read_number("/proc/sys/kernel/pid_max", UINT32_MAX);
    uint64_t threads = file_read_number("/proc/sys/kernel/threads-max", UINT32_MAX);
    char text[24];
    snprintf(text, sizeof text, "%" PRIu64, (pids < threads ? pids : threads) / 8 * 7);
    return file_set(root_fd, "pids.max", text, err);
}

/* Each weighs as much as a hundred sandboxes, so busy ones cannot keep it from answering. */
static int make_service(const struct cgroup_root *root, int h, int root_fd, const char *name, dsec_error *err) {
    AUTO_FD int fd = -1;
    if (directory_ensure(&fd, root_fd, name, 0755, err) < 0) return error_code(err);
    if (!root->v1) return file_set(fd, "cpu.weight", "10000", err);
    return h == HIERARCHY_CPU ? file_set(fd, "cpu.shares", "102400", err) : 0;
}

/* The other two controllers serve only to tell the classes apart, and the node does without any that it is not given.
 * Where the disk's scheduler knows weights, best-effort slots together get a tenth of one other's. */
static int make_classes(const struct cgroup_root *root, int root_fd, dsec_error *err) {
    static const char *const optional[] = {"+cpuset", "+io"};
    AUTO_FD int work_fd = -1, best_effort_fd = -1;
    if (directory_ensure(&work_fd, root_fd, WORK_CGROUP, 0755, err) < 0 ||
        directory_ensure(&best_effort_fd, root_fd, BEST_EFFORT_CGROUP, 0755, err) < 0)
        return error_code(err);
    if (root->v1) return 0;
    if (file_set(work_fd, "cgroup.subtree_control", CONTROLLERS, err) < 0 ||
        file_set(best_effort_fd, "cgroup.subtree_control", CONTROLLERS, err) < 0)
        return error_code(err);
    for (size_t i = 0; i < COUNT_OF(optional); i++) {
        if (root->anchor.pid) file_set(root_fd, "../cgroup.subtree_control", optional[i], NULL);
        file_set(root_fd, "cgroup.subtree_control", optional[i], NULL);
        file_set(work_fd, "cgroup.subtree_control", optional[i], NULL);
    }
    file_set(best_effort_fd, "io.weight", "10", NULL);
    file_set(best_effort_fd, "io.bfq.weight", "10", NULL);
    /* The daemon may be in there. */
    file_set(root_fd, "holder/cpu.weight", "10000", NULL);
    return 0;
}

static int set_up(struct cgroup_root *root, int h, const char *path, dsec_error *err) {
    AUTO_FD int fd = -1;
    if (directory_ensure(&fd, AT_FDCWD, path, 0755, err) < 0) return error_code(err);
    if (root->anchor.pid && h == HIERARCHY_UNIFIED && move_process(fd, "holder", root->anchor.pid, err) < 0)
        return error_code(err);
    if (!root->v1 && enable_controllers(fd, err) < 0) return error_code(err);
    for (int service = 0; service < SERVICE_COUNT; service++)
        if (make_service(root, h, fd, service_names[service], err) < 0) return error_code(err);
    if (make_classes(root, fd, err) < 0) return error_code(err);
    /* To start a command in a cgroup, an agent needs this right on the nearest cgroup above both that and its own. */
    if (h == HIERARCHY_UNIFIED && fchownat(fd, "cgroup.procs", IDS_HOST_BASE, IDS_HOST_BASE, 0) < 0)
        return error_errno(err, "delegate cgroup %s", path);
    if ((!root->v1 || h == HIERARCHY_PIDS) && reserve_pids(fd, err) < 0) return error_code(err);
    root->fds[h] = open_tree(fd, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);
    root->mounted_fds[h] = fd_move(&fd);
    return root->fds[h] < 0 ? error_errno(err, "bind cgroup %s", path) : 0;
}

static int try_open(struct cgroup_root *out, int state_fd, const char *node_id, dsec_error *err) {
    struct cgroup_root root = {.fds = {-1, -1, -1, -1},
                               .mounted_fds = {-1, -1, -1, -1},
                               .lock_fd = -1,
                               .cpuset_fd = -1,
                               .schedules_cores = core_cookies_work()};
    struct cgroup_layout layout;
    snprintf(root.name, sizeof root.name, "dsec-%s", node_id);
    int code = choose(&layout, &root.anchor, state_fd, root.name, err);
    root.v1 = code == 0 && cgroup_layout_is_v1(&layout);
    root.hierarchy_count = root.v1 ? HIERARCHY_COUNT : 1;
    for (int h = 0; h < root.hierarchy_count && code == 0; h++) code = set_up(&root, h, layout.paths[h], err);
    if (code == 0) code = lock_root(&root.lock_fd, &layout, err);
    if (code == 0) root.cpuset_fd = cpuset_make_v1(layout.cpuset);
    if (code < 0) {
        cgroup_root_close(&root);
        return error_wrap(err, "set up cgroups");
    }
    *out = root;
    return 0;
}

/* If all that the recorded cgroups held was an earlier daemon's dying helpers, systemd may remove them in mid-try. */
int cgroup_root_open(struct cgroup_root *out, int state_fd, const char *node_id, dsec_error *err) {
    return try_open(out, state_fd, node_id, err) == 0 ? 0 : try_open(out, state_fd, node_id, err);
}

void cgroup_root_close(struct cgroup_root *root) {
    for (int h = 0; h < root->hierarchy_count; h++) {
        fd_close(&root->fds[h]);
        fd_close(&root->mounted_fds[h]);
    }
    fd_close(&root->lock_fd);
    fd_close(&root->cpuset_fd);
    anchor_stop(&root->anchor);
}

int cgroup_set_work_memory(const struct cgroup_root *root, uint64_t bytes, dsec_error *err) {
    char text[24];
    snprintf(text, sizeof text, "%" PRIu64, bytes);
    return file_set(cgroup_root_fd(root, HIERARCHY_MEMORY),
                    root->v1 ? WORK_CGROUP "/memory.limit_in_bytes" : WORK_CGROUP "/memory.max", text, err);
}

int cgroup_set_idle(const struct cgroup_root *root, bool is_idle, dsec_error *err) {
    return file_set(cgroup_root_fd(root, HIERARCHY_CPU), BEST_EFFORT_CGROUP "/cpu.idle", is_idle ? "1" : "0", err);
}

int cgroup_service_add(const struct cgroup_root *root, enum cgroup_service service, pid_t pid, dsec_error *err) {
    for (int h = 0; h < root->hierarchy_count; h++)
        if (move_process(root->fds[h], service_names[service], pid, err) < 0) return error_code(err);
    return service == SERVICE_AGENTS ? cpuset_place(root, pid, false, err) : 0;
}

static int list_members(char **out, const struct cgroup_root *root, enum cgroup_service service, dsec_error *err) {
    enum { LIST_MAX = 8 << 22 }; /* every possible pid */
    char path[32];
    snprintf(path, sizeof path, "%s/cgroup.procs", service_names[service]);
    *out = must_realloc(NULL, LIST_MAX);
    return file_read(*out, LIST_MAX, root->fds[HIERARCHY_UNIFIED], path, err) < 0 ? error_code(err) : 0;
}

/* The pid may have passed to a stranger since it was listed. */
static bool is_member(pid_t pid, const struct cgroup_root *root, enum cgroup_service service) {
    char path[64], line_end[sizeof root->name + 32], text[16 * KIB];
    snprintf(path, sizeof path, "/proc/%d/cgroup", pid);
    snprintf(line_end, sizeof line_end, "/%s/%s\n", root->name, service_names[service]);
    return file_read(text, sizeof text, AT_FDCWD, path, NULL) > 0 && strstr(text, line_end);
}

int cgroup_service_sweep(const struct cgroup_root *root, enum cgroup_service service,
                         bool (*keep)(pid_t pid, void *context), void *context, dsec_error *err) {
    /* An old launcher may still be starting what it had been asked for, so this repeats until it finds no more. */
    for (bool found = true; found;) {
        AUTO_FREE char *list = NULL;
        if (list_members(&list, root, service, err) < 0) return error_code(err);
        found = false;
        uint64_t pid;
        for (char *rest = list, *line; (line = strsep(&rest, "\n"));) {
            if (!text_to_number(&pid, line, INT_MAX) || pid == 0 || keep((pid_t)pid, context)) continue;
            AUTO_FD int pidfd = pidfd_open((pid_t)pid, 0);
            if (pidfd < 0 || !is_member((pid_t)pid, root, service)) continue;
            found = true;
            pidfd_send_signal(pidfd, SIGKILL, NULL, 0);
            if (fd_await(pidfd, POLLIN, DYING_PATIENCE_MS) < 0) return error_errno(err, "end process %s", line);
        }
    }
    return 0;
}
