#include "agent/spawn.h"

#include "agent/agent.h"
#include "agent/clone.h"
#include "agent/image_read.h"
#include "agent/limits.h"
#include "agent/place.h"
#include "agent/pristine.h"
#include "agent/stdio_plan.h"
#include "agent/usage.h"
#include "agent/user.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utlist.h>

/* For this long, what a program has read is taken to be still in memory or in the node's disk cache. */
#define PROOF_LIFE_NS (60 * NS_PER_S)

static struct child *children;
static uint64_t filter_key, granted;
/* The last program that started and then exited. One that was killed may have been waiting for the image. */
static char proven_key[PROGRAM_KEY_SIZE];
static uint64_t proven_ns;
static int helper_image_fd = -1;

/* What a child works from. It may be writing to the agent's own memory, so the agent frees what it allocated. */
struct launch {
    const struct spawn_plan *plan;
    int report_fd;
    char **env;
};

void spawn_prepare(uint64_t key) {
    filter_key = key;
    usage_is_cgroup_v1(); /* found out once, here, rather than in each child */
}

static int describe_clone_failure(dsec_error *err) {
    if (errno == EAGAIN && usage_at_process_limit())
        return error_set(err, -EUSERS, "the sandbox has reached its limit on processes");
    return error_errno(err, "start a process");
}

void spawn_grant(uint64_t capabilities) {
    granted = capabilities;
}

static bool withhold(int capability) {
    return (granted & CAP_TO_MASK(capability)) || prctl(PR_CAPBSET_DROP, capability) == 0;
}

/* Turns a copy of the agent into a process of the workload. */
static int join_workload(dsec_error *err) {
    /* Moving only the calling thread, by writing 0, avoids a lock that would wait for an RCU grace period. */
    for (int i = 0; usage_is_cgroup_v1() && i < AGENT_TASKS_COUNT; i++)
        if (write(AGENT_FD_TASKS + i, "0", 1) < 0) return error_errno(err, "join the sandbox's cgroup");
    bool is_confined = place_is_guest() || (syscall(SYS_unshare, CLONE_NEWCGROUP, 0, 0, 0, 0, filter_key) == 0 &&
                                            withhold(CAP_SYS_ADMIN) && withhold(CAP_SYS_PTRACE));
    if (!is_confined || setsid() < 0) return error_errno(err, "leave the agent's privileges");
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    return 0;
}

/* No path may be resolved before this: /proc/self/fd would lead to the agent's cgroup directories. `fds` has room for
 * the pristine image's descriptor, which stays too, as the last. */
static int keep_only(int *image_fd, int *fds, size_t count, dsec_error *err) {
    fds[count] = pristine_fd();
    bool has_image = fds[count] >= 0;
    if (fd_keep_only(fds, count + has_image) < 0) return error_errno(err, "arrange descriptors");
    *image_fd = has_image ? (int)count : -1;
    return 0;
}

static int become(const struct user *user, size_t fd_count, dsec_error *err) {
    /* Opening /dev/stdout opens the pipe or terminal anew, which needs the right to. /dev/null's owner is not ours to
     * change, so that one fails. */
    for (size_t fd = 0; user->uid != 0 && fd < fd_count; fd++)
        if (fchown((int)fd, user->uid, (gid_t)-1) < 0) continue;
    if (setgroups(user->group_count, user->groups) < 0 || setresgid(user->gid, user->gid, user->gid) < 0 ||
        setresuid(user->uid, user->uid, user->uid) < 0)
        return error_errno(err, "become user %u:%u", user->uid, user->gid);
    return 0;
}

/* The sandbox's directory was made when it started, and is made again if the workload has removed it. */
static void restore_directory(const struct user *otherwise) {
    const struct settings *defaults = settings_defaults();
    if (!*defaults->cwd || access(defaults->cwd, F_OK) == 0 || errno != ENOENT) return;
    dsec_error ignored;
    struct user user;
    const struct user *owner = user_resolve(&user, defaults->user, -1, &ignored) < 0 ? otherwise : &user;
    directory_make_all(defaults->cwd, 0755, owner->uid, owner->gid, &ignored);
}

static int enter(struct spawn_failure *failure, const char *own) {
    const char *sandbox = settings_defaults()->cwd;
    if (*own != '/' && *sandbox && chdir(sandbox) < 0) {
        if (errno != EACCES) failure->blame = BLAME_WORKLOAD;
        return error_errno(&failure->error, "working directory %s", sandbox);
    }
    return *own && chdir(own) < 0 ? error_errno(&failure->error, "working directory %s", own) : 0;
}

static int drop_administration(void) {
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2];
    if (syscall(SYS_capget, &header, sets) < 0) return -1;
    sets[0].effective = sets[0].permitted &=
        ~(CAP_TO_MASK(CAP_SYS_ADMIN) | CAP_TO_MASK(CAP_SYS_NICE) | CAP_TO_MASK(CAP_SYS_PTRACE) |
          CAP_TO_MASK(CAP_NET_ADMIN) | CAP_TO_MASK(CAP_SYS_TIME));
    return (int)syscall(SYS_capset, &header, sets);
}

static int settle_in(struct spawn_failure *failure, struct launch *launch, int take_image_fd) {
    AUTO_FD int image_fd = take_image_fd;
    const struct spawn_plan *plan = launch->plan;
    const struct settings *own = plan->settings;
    dsec_error *err = &failure->error;
    struct user user;
    if (user_resolve(&user, *own->user ? own->user : settings_defaults()->user, image_fd, err) < 0)
        return error_code(err);
    launch->env = settings_environment(own, user.home, plan->terminal_index >= 0);
    if (plan->prepare && plan->prepare(launch->env, fd_move(&image_fd), filter_key, err) < 0) {
        spawn_failure_of_setup(failure);
        return error_code(err);
    }
    fd_close(&image_fd);
    /* Or the paths that follow could lead into the agent's descriptors. */
    if (drop_administration() < 0) return error_errno(err, "leave the agent's privileges");
    if (*own->cwd != '/') restore_directory(&user);
    return become(&user, plan->fd_count, err) < 0 ? error_code(err) : enter(failure, own->cwd);
}

static void run_command(struct spawn_failure *failure, struct launch *launch) {
    const struct spawn_plan *plan = launch->plan;
    dsec_error *err = &failure->error;
    int fds[SPAWN_FDS_MAX + 2], image_fd;
    memcpy(fds, plan->fds, plan->fd_count * sizeof *fds);
    fds[plan->fd_count] = launch->report_fd;
    failure->exit_code = STATUS_PLATFORM;
    failure->blame = BLAME_PLATFORM;
    if (join_workload(err) < 0 || keep_only(&image_fd, fds, plan->fd_count + 1, err) < 0) return;
    launch->report_fd = (int)plan->fd_count;
    fcntl(launch->report_fd, F_SETFD, FD_CLOEXEC);
    if (plan->terminal_index >= 0 && ioctl(plan->terminal_index, TIOCSCTTY, 0) < 0) {
        error_errno(err, "take the terminal");
        return;
    }

    if (limits_impose() < 0) {
        error_errno(err, "limit the open files");
        return;
    }

    failure->exit_code = STATUS_CANNOT_START;
    failure->blame = BLAME_CALLER;
    if (settle_in(failure, launch, image_fd) == 0)
        plan->run(failure, launch->env, plan->argument);
    else if (image_read_is_our_fault(err->code))
        spawn_failure_of_setup(failure);
}

static _Noreturn void run_child(void *argument) {
    struct launch *launch = argument;
    struct spawn_failure failure;
    run_command(&failure, launch);
    fd_write_all(launch->report_fd, &failure, sizeof failure);
    _exit(STATUS_PLATFORM);
}

/* All that decides which files a child reads before its exec, or "" if that is not known or does not fit. */
static void describe_program(char key[PROGRAM_KEY_SIZE], const struct spawn_plan *plan) {
    const struct settings *own = plan->settings;
    const char *path = "";
    for (size_t i = 0; i < own->env_count; i++)
        if (strncmp(own->env[i], "PATH=", 5) == 0) path = own->env[i];
    if (!plan->program ||
        snprintf(key, PROGRAM_KEY_SIZE, "%s\n%s\n%s\n%s", plan->program, own->user, own->cwd, path) >= PROGRAM_KEY_SIZE)
        *key = '\0';
}

/* The agent waits while a child borrows its memory. That is safe if no other process exists, which could stop the child
 * or need the agent meanwhile, and if the program has just been read, so that the child will not wait for the store.
 * Should it wait after all, a silent agent is the platform's fault; that is not risked while the store is failing.
 * Near its memory limit a child can thrash for minutes, and the kernel never kills a borrowing one for memory. */
static bool can_borrow(const char *program_key) {
    siginfo_t child;
    return *program_key && strcmp(program_key, proven_key) == 0 && clock_monotonic_ns() - proven_ns < PROOF_LIFE_NS &&
           !clock_stands() && !usage_store_is_failing() &&
           waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT | __WALL) < 0 && errno == ECHILD &&
           usage_has_room_to_exec();
}

static pid_t start_child(const struct spawn_plan *plan, const char *program_key, int report_fd, dsec_error *err) {
    struct launch launch = {plan, report_fd};
    bool borrows = can_borrow(program_key);
    pid_t pid = borrows ? clone_borrowing(plan->leaf->dir_fd, filter_key, run_child, &launch)
                        : clone_copying(plan->leaf->dir_fd, filter_key);
    if (pid == 0) run_child(&launch);
    if (pid < 0) return describe_clone_failure(err);
    /* The child's change of user has reset this to the machine's default. */
    if (borrows) prctl(PR_SET_DUMPABLE, 0);
    free(launch.env);
    return pid;
}

static void exec_from_path(char *const *argv, char *const *env) {
    int worst = ENOENT;
    for (const char *directory = settings_value(env, "PATH");; directory++) {
        char path[PATH_MAX];
        int length = (int)strcspn(directory, ":");
        if (snprintf(path, sizeof path, "%.*s%s%s", length, directory, length ? "/" : "", argv[0]) < PATH_MAX) {
            execve(path, argv, env);
            if (errno != ENOENT && errno != ENOTDIR && errno != EACCES && errno != ENAMETOOLONG) return;
            /* A directory that cannot be searched is not a command that cannot be run. */
            if (errno == EACCES && access(path, F_OK) == 0) worst = EACCES;
        }
        directory += length;
        if (!*directory) break;
    }
    errno = worst;
}

void spawn_exec(struct spawn_failure *failure, char *const *argv, char *const *env) {
    if (strchr(argv[0], '/'))
        execve(argv[0], argv, env);
    else
        exec_from_path(argv, env);
    spawn_failure_of_exec(failure, argv[0]);
}

void spawn_failure_of_exec(struct spawn_failure *failure, const char *program) {
    int code = error_errno(&failure->error, "%s", program);
    bool has_directory = strchr(program, '/');
    bool ours = image_read_is_our_fault(code);
    failure->blame = ours ? BLAME_PLATFORM : BLAME_WORKLOAD;
    failure->exit_code = ours ? STATUS_PLATFORM : code == -ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_START;
    if (code == -ENOENT && !has_directory) error_describe(&failure->error, code, "%.300s: command not found", program);
    if (code == -ENOENT && has_directory && access(program, F_OK) == 0)
        error_describe(&failure->error, code, "%.300s: its interpreter or dynamic loader is missing", program);
}

void spawn_failure_of_setup(struct spawn_failure *failure) {
    /* Whatever runs short in a guest, its workload has used up. */
    int code = failure->error.code;
    bool own_limit = code == -EUSERS || code == -EINTR || (place_is_guest() && !image_read_is_our_fault(code));
    failure->exit_code = own_limit ? STATUS_CANNOT_START : STATUS_PLATFORM;
    failure->blame = own_limit ? BLAME_WORKLOAD : BLAME_PLATFORM;
}

static void forget(struct child *child) {
    if (!child->pid) return;
    DL_DELETE(children, child);
    fd_close(&child->terminal_fd);
    child->pid = 0;
}

static void report_exit(struct child *child) {
    text_copy(proven_key, sizeof proven_key, WIFEXITED(child->status) ? child->program_key : "");
    proven_ns = clock_monotonic_ns();
    child->on_exit(child);
}

/* The pipe closes on exec, so it carries either nothing or the reason why that never came. */
static void on_report(struct watch *watch, short ready) {
    (void)ready;
    struct child *child = CONTAINER_OF(watch, struct child, report);
    struct spawn_failure failure;
    ssize_t size = read(watch->fd, &failure, sizeof failure);
    watch_stop(watch);
    if (size == sizeof failure) {
        forget(child);
        child->on_failure(child, &failure);
        return;
    }
    child->on_start(child);
    if (!child->pid) report_exit(child);
}

int spawn_command(struct child *child, const struct spawn_plan *plan, struct spawn_failure *failure) {
    AUTO_FD int read_fd = -1;
    AUTO_FD int write_fd = -1;
    AUTO_FD int terminal_fd = -1;
    pid_t pid = stdio_pipe(&read_fd, &write_fd, 0, &failure->error);
    if (pid == 0 && plan->terminal_index >= 0) {
        terminal_fd = fcntl(plan->fds[plan->terminal_index], F_DUPFD_CLOEXEC, 0);
        if (terminal_fd < 0) pid = error_errno(&failure->error, "hold the terminal");
    }
    describe_program(child->program_key, plan);
    if (pid == 0) pid = start_child(plan, child->program_key, write_fd, &failure->error);
    if (pid < 0) {
        spawn_failure_of_setup(failure);
        return pid;
    }
    child->pid = pid;
    child->terminal_fd = fd_move(&terminal_fd);
    DL_APPEND(children, child);
    watch_start(&child->report, fd_move(&read_fd), POLLIN, on_report);
    return 0;
}

pid_t spawn_helper(struct leaf *leaf, int fd, dsec_error *err) {
    pid_t pid = clone_copying(leaf->dir_fd, filter_key);
    /* Files can be copied even at the limit on processes, which refuses a new process but not one that moves in. */
    bool moves_in = pid < 0 && errno == EAGAIN;
    if (moves_in) pid = fork();
    if (pid < 0) return error_errno(err, "start a process");
    if (pid == 0 && ((moves_in && file_set(leaf->dir_fd, "cgroup.procs", "0", err) < 0) || join_workload(err) < 0 ||
                     keep_only(&helper_image_fd, (int[]){fd, -1}, 1, err) < 0 || drop_administration() < 0))
        _exit(STATUS_PLATFORM);
    return pid;
}

int spawn_helper_take_image(void) {
    return fd_move(&helper_image_fd);
}

void spawn_stop_tracing(pid_t pid, int status) {
    syscall(SYS_ptrace, PTRACE_DETACH, pid, 0, WSTOPSIG(status) == SIGTRAP ? 0 : WSTOPSIG(status));
}

bool spawn_reap(void) {
    int status;
    pid_t pid;
    while ((pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0) {
        struct child *child;
        DL_SEARCH_SCALAR(children, child, pid, pid);
        if (!child) continue;
        if (WIFSTOPPED(status)) {
            spawn_stop_tracing(pid, status);
            continue;
        }
        child->status = status;
        forget(child);
        if (watch_is_active(&child->report))
            on_report(&child->report, POLLIN);
        else
            report_exit(child);
    }
    return pid == 0;
}

void spawn_kill_all(void) {
    const struct child *child;
    DL_FOREACH (children, child) kill(child->pid, SIGKILL);
}

void spawn_abandon(struct child *child) {
    if (!child->pid) return;
    watch_stop(&child->report);
    child->status = W_EXITCODE(0, SIGKILL);
    forget(child);
}
