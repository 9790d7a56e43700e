/* The mounts are made before the user namespace, by the real root. So the mount and PID namespaces belong to the host,
 * and no capability that a sandbox could gain would let it change them. */
#include "jail/child.h"

#include "agent/agent.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/ids.h"
#include "base/memory.h"
#include "base/protocol.h"

#include <fcntl.h>
#include <grp.h>
#include <inttypes.h>
#include <linux/securebits.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/capability.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define SAFE_MOUNT (MS_NOSUID | MS_NODEV | MS_NOEXEC)
#define BIT(capability) (UINT64_C(1) << (capability))

/* Docker's defaults, and CAP_SYS_ADMIN, which the agent gives up for each command. Holding more than the workload is
 * also what keeps the workload from changing the agent's priority. */
static const uint64_t capabilities = BIT(CAP_AUDIT_WRITE) | BIT(CAP_CHOWN) | BIT(CAP_DAC_OVERRIDE) | BIT(CAP_FOWNER) |
                                     BIT(CAP_FSETID) | BIT(CAP_KILL) | BIT(CAP_MKNOD) | BIT(CAP_NET_BIND_SERVICE) |
                                     BIT(CAP_NET_RAW) | BIT(CAP_SETFCAP) | BIT(CAP_SETGID) | BIT(CAP_SETPCAP) |
                                     BIT(CAP_SETUID) | BIT(CAP_SYS_CHROOT) | BIT(CAP_SYS_ADMIN);

struct child {
    const struct child_plan *plan;
    int report_fd;
    int sysctl_fd; /* beneath the read-only mount */
};

static int mount_keyed(const struct child *c, const char *source, const char *target, const char *type,
                       unsigned long flags, const char *options, dsec_error *err) {
    if (syscall(SYS_mount, source, target, type, flags, options, c->plan->key) == 0) return 0;
    return error_errno(err, "mount /%s", target);
}

static int fill_dev(dsec_error *err) {
    static const struct {
        const char *name;
        unsigned major, minor;
    } devices[] = {{"null", 1, 3}, {"zero", 1, 5}, {"full", 1, 7}, {"random", 1, 8}, {"urandom", 1, 9}, {"tty", 5, 0}};
    static const char *const links[][2] = {{"fd", "/proc/self/fd"},
                                           {"stdin", "/proc/self/fd/0"},
                                           {"stdout", "/proc/self/fd/1"},
                                           {"stderr", "/proc/self/fd/2"},
                                           {"ptmx", "pts/ptmx"}};
    AUTO_FD int fd = open("dev", O_PATH | O_CLOEXEC);
    for (size_t i = 0; i < COUNT_OF(devices); i++)
        if (mknodat(fd, devices[i].name, S_IFCHR | 0666, makedev(devices[i].major, devices[i].minor)) < 0)
            return error_errno(err, "make /dev/%s", devices[i].name);
    for (size_t i = 0; i < COUNT_OF(links); i++)
        if (symlinkat(links[i][1], fd, links[i][0]) < 0) return error_errno(err, "make /dev/%s", links[i][0]);
    if (mkdirat(fd, "pts", 0755) < 0 || mkdirat(fd, "shm", 01777) < 0) return error_errno(err, "fill /dev");
    return 0;
}

/* /dev/shm is part of the same tmpfs, which saves a superblock. */
static int mount_dev(struct child *c, dsec_error *err) {
    enum { TTY_GROUP = 5, TERMINALS_MAX = 256 };
    char options[96];
    snprintf(options, sizeof options, "mode=755,size=%" PRIu64, c->plan->request.shm_bytes);
    if (mount_keyed(c, "tmpfs", "dev", "tmpfs", MS_NOSUID, options, err) < 0 || fill_dev(err) < 0 ||
        mount_keyed(c, "dev/shm", "dev/shm", NULL, MS_BIND, NULL, err) < 0)
        return error_code(err);
    snprintf(options, sizeof options, "ptmxmode=666,mode=620,gid=%d,max=%d", IDS_HOST_BASE + TTY_GROUP, TERMINALS_MAX);
    return mount_keyed(c, "devpts", "dev/pts", "devpts", MS_NOSUID | MS_NOEXEC, options, err);
}

static int mount_proc(struct child *c, dsec_error *err) {
    if (mount_keyed(c, "proc", "proc", "proc", SAFE_MOUNT, NULL, err) < 0) return error_code(err);
    c->sysctl_fd = open("proc/sys", O_PATH | O_CLOEXEC);
    if (mount_keyed(c, "proc/sys", "proc/sys", NULL, MS_BIND, NULL, err) < 0) return error_code(err);
    return mount_keyed(c, NULL, "proc/sys", NULL, MS_BIND | MS_REMOUNT | MS_RDONLY | SAFE_MOUNT, NULL, err);
}

static int unshare_keyed(const struct child *c, int flags, const char *what, dsec_error *err) {
    if (syscall(SYS_unshare, flags, 0, 0, 0, 0, c->plan->key) == 0) return 0;
    if (errno == ENOSPC) return error_set(err, -EAGAIN, "make %s: a limit in /proc/sys/user has been reached", what);
    return error_errno(err, "make %s", what);
}

static int make_user_namespace(struct child *c, dsec_error *err) {
    uid_t owner = c->plan->request.owner_uid;
    AUTO_FD int self_fd = open("/proc/self", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (self_fd < 0 || listen(c->plan->fds[LAUNCH_FD_LISTENER], 8) < 0 || setresgid(owner, owner, owner) < 0 ||
        setresuid(owner, owner, owner) < 0)
        return error_errno(err, "become the namespace's owner");
    if (unshare_keyed(c, CLONE_NEWUSER, "a user namespace", err) < 0) return error_code(err);
    return fd_send(c->report_fd, &(dsec_error){0}, sizeof(dsec_error), &self_fd, 1) < 0 ? error_errno(err, "report")
                                                                                        : 0;
}

int loopback_up(dsec_error *err) {
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING};
    AUTO_FD int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return fd < 0 || ioctl(fd, SIOCSIFFLAGS, &request) < 0 ? error_errno(err, "bring up the loopback interface") : 0;
}

/* This is the slowest step, and runs while the daemon writes the id maps. */
static int make_other_namespaces(struct child *c, dsec_error *err) {
    if (unshare_keyed(c, CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS, "network, IPC and UTS namespaces", err) < 0)
        return error_code(err);
    if (syscall(SYS_sethostname, SANDBOX_HOSTNAME, strlen(SANDBOX_HOSTNAME), 0, 0, 0, c->plan->key) < 0)
        return error_errno(err, "set the hostname");
    return loopback_up(err);
}

static int await_id_maps(struct child *c, dsec_error *err) {
    char byte;
    return read(c->report_fd, &byte, 1) == 1 ? 0 : error_set(err, -ECANCELED, "the daemon has gone");
}

/* As under Docker, any user may bind a low port and ping. */
static int open_network_to_users(struct child *c, dsec_error *err) {
    char groups[32];
    snprintf(groups, sizeof groups, "0 %d", IDS_COUNT - 1);
    if (file_set(c->sysctl_fd, "net/ipv4/ip_unprivileged_port_start", "0", err) < 0) return error_code(err);
    return file_set(c->sysctl_fd, "net/ipv4/ping_group_range", groups, err);
}

/* The real uid stays the owner's, which has no name inside. So no workload can match it, as prlimit would require. */
static int become_root_inside(struct child *c, dsec_error *err) {
    (void)c;
    if (setresgid(0, 0, 0) < 0 || setresuid((uid_t)-1, 0, 0) < 0) return error_errno(err, "become root inside");
    for (cap_value_t capability = 0; capability < cap_max_bits(); capability++)
        if (!(capabilities & BIT(capability)) && cap_drop_bound(capability) < 0)
            return error_errno(err, "drop a capability");
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2] = {
        {.effective = (uint32_t)capabilities, .permitted = (uint32_t)capabilities}};
    return capset(&header, sets) < 0 ? error_errno(err, "drop capabilities") : 0;
}

/* This process's memory still belongs to the host's user namespace. So, once it is non-dumpable, no capability inside
 * can trace it, and its files in /proc are the real root's. */
static int prepare_agent(struct child *c, dsec_error *err) {
    const struct child_plan *plan = c->plan;
    int fds[AGENT_FD_LISTENER + FD_PASS_MAX + 1] = {plan->null_fd, plan->null_fd, plan->null_fd};
    size_t count = AGENT_FD_LISTENER;
    for (size_t i = LAUNCH_FD_LISTENER; i < plan->fd_count; i++) fds[count++] = plan->fds[i];
    /* Held only so that /sys/class/net outlasts the launcher. */
    fds[count++] = plan->sysfs_network_fd;
    fds[count++] = c->report_fd;
    if (fd_keep_only(fds, count) < 0) return error_errno(err, "arrange descriptors");
    c->report_fd = (int)count - 1;
    signal(SIGCHLD, SIG_DFL);
    umask(022);
    strncpy(plan->title, AGENT_NAME, strlen(plan->title));
    return agent_prepare(plan->key, plan->stalls, err);
}

/* Until the daemon connects, having put the root on top of ours, this is no sandbox and dies with the launcher.
 *
 * The root is entered by chroot, because pivot_root would walk every thread on the host. ".." at "/" leads to the top
 * of what is mounted there, which is both the way in and the reason why there is no way out. */
static int await_root(struct child *c, dsec_error *err) {
    prctl(PR_SET_NAME, JAIL_SPARE_NAME);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || fd_send(c->report_fd, &(dsec_error){0}, sizeof *err, NULL, 0) < 0)
        return error_errno(err, "report");
    fd_close(&c->report_fd);
    if (fd_await(AGENT_FD_LISTENER, POLLIN, -1) < 0 || prctl(PR_SET_PDEATHSIG, 0) < 0 || chroot("/..") < 0 ||
        chdir("/") < 0)
        return error_errno(err, "enter the root");
    agent_run();
}

/* What is made from here on belongs to the sandbox's root. Capabilities stay, until the user namespace resets this. */
static int act_for_root_inside(struct child *c, dsec_error *err) {
    (void)c;
    umask(0);
    if (prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) < 0 || setgroups(0, NULL) < 0 ||
        setresgid((gid_t)-1, IDS_HOST_BASE, (gid_t)-1) < 0 || setresuid((uid_t)-1, IDS_HOST_BASE, (uid_t)-1) < 0)
        return error_errno(err, "change ids");
    return 0;
}

_Noreturn void child_run(const struct child_plan *plan) {
    static int (*const steps[])(struct child *, dsec_error *) = {
        mount_proc,    act_for_root_inside,   mount_dev,          make_user_namespace, make_other_namespaces,
        await_id_maps, open_network_to_users, become_root_inside, prepare_agent,       await_root};
    struct child c = {plan, plan->fds[LAUNCH_FD_REPORT], -1};
    dsec_error err;
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        if (steps[i](&c, &err) < 0) break;
    fd_send(c.report_fd, &err, sizeof err, NULL, 0);
    _exit(1);
}
