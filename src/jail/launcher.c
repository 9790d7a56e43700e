/* dsec-launcher: clones containers for the daemon, which is too large to fork cheaply. It has one thread, a few pages
 * of memory and two mounts, since each clone copies all three. It never waits for a child, so several start at once. */
#include "base/fd.h"
#include "base/file.h"
#include "base/log.h"
#include "base/random.h"
#include "jail/child.h"
#include "jail/filter.h"

#include <fcntl.h>
#include <linux/sched.h>
#include <malloc.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { CONTROL_FD = STDIN_FILENO };

/* All sandboxes share one sysfs, of a network namespace that has only a loopback interface, as theirs do. */
static int enter_bare_root(struct child_plan *plan, dsec_error *err) {
    if (unshare(CLONE_NEWNS | CLONE_NEWNET) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return error_errno(err, "make namespaces");
    plan->sysfs_network_fd = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    plan->null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (plan->sysfs_network_fd < 0 || plan->null_fd < 0) return error_errno(err, "open /proc and /dev");
    if (loopback_up(err) < 0) return error_code(err);
    if (mount("tmpfs", "/proc", "tmpfs", MS_NOSUID | MS_NODEV, "mode=755") < 0 || chdir("/proc") < 0 ||
        mkdir("proc", 0755) < 0 || mkdir("dev", 0755) < 0 || mkdir("sys", 0755) < 0 ||
        mount("sysfs", "sys", "sysfs", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0)
        return error_errno(err, "mount a bare root");
    if (syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0 ||
        mount(NULL, "/", NULL, MS_REMOUNT | MS_RDONLY | MS_NOSUID | MS_NODEV, NULL) < 0)
        return error_errno(err, "enter a bare root");
    return 0;
}

/* Every clone inherits the mapping, so no agent needs a descriptor of the state directory's. */
static int map_stall_clocks(struct child_plan *plan, dsec_error *err) {
    int fds[FD_PASS_MAX];
    size_t count = 0;
    if (fd_receive(CONTROL_FD, &(char){0}, 1, fds, &count) <= 0 || count != 1)
        return error_set(err, -EIO, "the daemon sent no stall clocks");
    AUTO_FD int fd = fds[0];
    struct stat file;
    if (fstat(fd, &file) < 0 || (size_t)file.st_size < sizeof *plan->stalls)
        return error_set(err, -EIO, "the file " STALL_CLOCKS_FILE " is too short");
    plan->stalls = mmap(NULL, sizeof *plan->stalls, PROT_READ, MAP_SHARED, fd, 0);
    return plan->stalls == MAP_FAILED ? error_errno(err, "map " STALL_CLOCKS_FILE) : 0;
}

static int set_up(struct child_plan *plan, dsec_error *err) {
    if (map_stall_clocks(plan, err) < 0) return error_code(err);
    random_bytes(&plan->key, sizeof plan->key);
    /* A crash inside is routine, and should not fill the disk. A workload may raise this again. */
    struct rlimit core;
    getrlimit(RLIMIT_CORE, &core);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, core.rlim_max});
    /* posix_spawn leaves libc's two private signals ignored, and sigaction refuses to touch them. */
    static const unsigned long default_action[4];
    for (int number = __SIGRTMIN; number < SIGRTMIN; number++)
        syscall(SYS_rt_sigaction, number, default_action, NULL, 8);
    signal(SIGCHLD, SIG_IGN);
    /* When the node runs out of memory, sandboxes go before the daemon does. A tenth of memory is the handicap. */
    file_set(AT_FDCWD, "/proc/self/oom_score_adj", "100", NULL);
    if (enter_bare_root(plan, err) < 0 || filter_load(plan->key, err) < 0) return error_code(err);
    malloc_trim(0);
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
