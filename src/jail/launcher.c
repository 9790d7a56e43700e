/* dsec-launcher: clones containers for the daemon, which is too large to fork cheaply. It has one thread, a few pages
 * of memory and a few mounts, since each clone copies all three. It never waits for a child, so several start at once.
 */
#include "agent/usage.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/log.h"
#include "base/random.h"
#include "jail/child.h"
#include "jail/filter.h"
#include "jail/furnish.h"
#include "jail/masks.h"
#include "jail/own_limits.h"

#include <fcntl.h>
#include <linux/sched.h>
#include <malloc.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { CONTROL_FD = STDIN_FILENO, LARGER_THAN_ANY_FREE = 4 << 20 };

/* All sandboxes share one sysfs, of a network namespace that has only a loopback interface, as theirs do. */
static int enter_bare_root(struct child_plan *plan, bool has_cgroup_v1, dsec_error *err) {
    if (unshare(CLONE_NEWNS | CLONE_NEWNET) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return error_errno(err, "make namespaces");
    plan->sysfs_network_fd = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    plan->null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (plan->sysfs_network_fd < 0 || plan->null_fd < 0) return error_errno(err, "open /proc and /dev");
    if (furnish_loopback(err) < 0) return error_code(err);
    if (mount("tmpfs", "/proc", "tmpfs", MS_NOSUID | MS_NODEV, "mode=755") < 0 || chdir("/proc") < 0 ||
        mkdir("proc", 0755) < 0 || mkdir("dev", 0755) < 0)
        return error_errno(err, "mount a bare root");
    if (masks_prepare(err) < 0 || (has_cgroup_v1 && own_limits_prepare_v1(err) < 0)) return error_code(err);
    if (syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0 ||
        mount(NULL, "/", NULL, MS_REMOUNT | MS_RDONLY | MS_NOSUID | MS_NODEV, NULL) < 0)
        return error_errno(err, "enter a bare root");
    return 0;
}

/* Every clone inherits the mapping, so no agent needs a descriptor of the state directory's. */
static int map_stall_clocks(struct child_plan *plan, bool *has_cgroup_v1, dsec_error *err) {
    int fds[FD_PASS_MAX];
    size_t count = 0;
    if (fd_receive(CONTROL_FD, has_cgroup_v1, 1, fds, &count) <= 0 || count != 1)
        return error_set(err, -EIO, "the daemon sent no stall clocks");
    AUTO_FD int fd = fds[0];
    return usage_map_stall_clocks(&plan->stalls, fd, err);
}

/* Where the operator runs KSM. Every process of every container inherits this, on Linux 6.7 and later. */
static void offer_memory_for_merging(void) {
    enum { SET_MEMORY_MERGE = 67 };
    if (file_read_number("/sys/kernel/mm/ksm/run", 0) == 1) prctl(SET_MEMORY_MERGE, 1, 0, 0, 0);
}

/* malloc leaves what was freed unsorted until a request does not fit. Each clone would do that sorting, and so copy
 * every page of the heap. */
static void sort_free_memory(void) {
    void *volatile large = malloc(LARGER_THAN_ANY_FREE);
    free(large);
}

static int set_up(struct child_plan *plan, dsec_error *err) {
    bool has_cgroup_v1 = false;
    if (map_stall_clocks(plan, &has_cgroup_v1, err) < 0) return error_code(err);
    random_bytes(&plan->key, sizeof plan->key);
    offer_memory_for_merging();
    furnish_process();
    signal(SIGCHLD, SIG_IGN);
    if (enter_bare_root(plan, has_cgroup_v1, err) < 0 || filter_load(plan->key, FILTER_PLAIN, err) < 0)
        return error_code(err);
    malloc_trim(0);
    sort_free_memory();
    return 0;
}

static void launch(const struct child_plan *plan) {
    struct clone_args args = {.flags = CLONE_NEWPID | CLONE_NEWNS, .exit_signal = SIGCHLD};
    long pid = syscall(SYS_clone3, &args, sizeof args, 0, 0, 0, plan->key);
    if (pid == 0) child_run(plan);
    if (pid > 0) return;
    dsec_error err;
    error_errno(&err, "start the sandbox's first process");
    fd_send(plan->fds[LAUNCH_FD_REPORT], &err, sizeof err, NULL, 0);
}

int main(int argc, char **argv) {
    struct stat control;
    if (argc != 1 || fstat(CONTROL_FD, &control) < 0 || !S_ISSOCK(control.st_mode)) {
        log_error("dsec-launcher is started by dsecd");
        return 2;
    }
    int fds[FD_PASS_MAX];
    struct child_plan plan = {.title = argv[0], .fds = fds};
    dsec_error report = {0};
    int code = set_up(&plan, &report);
    if (fd_send(CONTROL_FD, &report, sizeof report, NULL, 0) < 0 || code < 0) return 1;
    while (fd_receive(CONTROL_FD, &plan.request, sizeof plan.request, fds, &plan.fd_count) > 0) {
        if (plan.fd_count > LAUNCH_FD_LISTENER) launch(&plan);
        while (plan.fd_count > 0) fd_close(&fds[--plan.fd_count]);
    }
    return 0;
}
