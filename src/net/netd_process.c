#include "net/netd_process.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/frame.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/process.h"
#include "base/text.h"
#include "net/netd_sockets.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define LOCK_FILE "netd.lock"
#define HEARD_FILE "netd.heard" /* empty: its time of modification is all that it says */
#define LOG_FILE "netd.log"
#define SOCKET_FILE "netd.sock"

enum { LINK_QUEUE_BYTES = 16 * MIB, HELLO_BYTES_MAX = 1024, VARIABLES_MAX = 16 };

static pid_t lock_holder(int fd) {
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    return fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK ? lock.l_pid : 0;
}

int netd_process_find(int state_fd) {
    AUTO_FD int lock = openat(state_fd, LOCK_FILE, O_RDWR | O_CLOEXEC);
    pid_t pid = lock < 0 ? 0 : lock_holder(lock);
    AUTO_FD int pidfd = pid > 0 ? pidfd_open(pid, 0) : -1;
    /* Asked again, since the pid could have gone to another process meanwhile. */
    return pidfd >= 0 && lock_holder(lock) == pid ? fd_move(&pidfd) : -1;
}

void netd_process_end(int *pidfd) {
    if (*pidfd < 0) return;
    pidfd_send_signal(*pidfd, SIGKILL, NULL, 0);
    fd_await(*pidfd, POLLIN, NETD_PATIENCE_MS);
    waitid(P_PIDFD, (id_t)*pidfd, &(siginfo_t){0}, WEXITED | WNOHANG);
    fd_close(pidfd);
}

int netd_process_purge(int state_fd, dsec_error *err) {
    int pidfd = netd_process_find(state_fd);
    netd_process_end(&pidfd);
    const char *files[] = {SOCKET_FILE, HEARD_FILE, LOG_FILE, LOCK_FILE};
    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (unlinkat(state_fd, files[i], 0) < 0 && errno != ENOENT) return error_errno(err, "remove %s", files[i]);
    return 0;
}

int64_t netd_process_last_heard(int state_fd) {
    struct stat status;
    if (fstatat(state_fd, HEARD_FILE, &status, 0) < 0) return 0;
    return status.st_mtim.tv_sec * 1000 + status.st_mtim.tv_nsec / (int64_t)NS_PER_MS;
}

void netd_process_note_heard(int state_fd, int64_t unix_ms) {
    struct timespec time = {unix_ms / 1000, unix_ms % 1000 * (int64_t)NS_PER_MS};
    AUTO_FD int fd = openat(state_fd, HEARD_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd >= 0) futimens(fd, (struct timespec[]){time, time});
}

/* The state directory's own path may not fit. */
static struct sockaddr_un control_address(int state_fd) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/" SOCKET_FILE, state_fd);
    return address;
}

static int describe_origin(struct netd_origin *out, char path[PATH_MAX], const struct net_host *host, int router_fd,
                           dsec_error *err) {
    snprintf(path, PATH_MAX, "%s/dsec-netd", host->program_dir);
    struct stat router, home, program;
    if (fstat(router_fd, &router) < 0 || stat("/proc/thread-self/ns/net", &home) < 0)
        return error_errno(err, "identify a network namespace");
    if (stat(path, &program) < 0) return error_errno(err, "find %s", path);
    *out = (struct netd_origin){router.st_ino, home.st_ino, program.st_ino,
                                (uint64_t)program.st_mtim.tv_sec * NS_PER_S + (uint64_t)program.st_mtim.tv_nsec};
    return 0;
}

static int greet(int *link, struct netd_hello *hello, int state_fd, dsec_error *err) {
    struct sockaddr_un address = control_address(state_fd);
    struct timeval patience = {.tv_sec = NETD_PATIENCE_MS / 1000};
    AUTO_FD int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_SNDBUFFORCE, &(int){LINK_QUEUE_BYTES}, sizeof(int)) < 0 ||
        connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
        return error_errno(err, "connect to dsec-netd");
    /* It says nothing more until it has been told of the endpoints. */
    char bytes[HELLO_BYTES_MAX];
    ssize_t size = TEMP_FAILURE_RETRY(recv(fd, bytes, sizeof bytes, 0));
    if (size < 0) return error_errno(err, "wait for dsec-netd");
    struct frame frame;
    if (frame_parse(&frame, bytes, (size_t)size) <= 0 || frame.type != NETD_HELLO)
        return error_set(err, -EPROTO, "dsec-netd sent no greeting");
    frame_fixed(hello, sizeof *hello, &frame);
    if (hello->version != NETD_VERSION)
        return error_set(err, -EPROTO, "dsec-netd speaks version %u, not %d", hello->version, NETD_VERSION);
    *link = fd_move(&fd);
    return 0;
}

int netd_process_adopt(int *link, const struct net_host *host, int router_fd, dsec_error *err) {
    char path[PATH_MAX];
    struct netd_origin ours;
    struct netd_hello hello;
    AUTO_FD int fd = -1;
    if (describe_origin(&ours, path, host, router_fd, err) < 0 || greet(&fd, &hello, host->state_fd, err) < 0)
        return error_code(err);
    if (hello.origin.router_inode != ours.router_inode || hello.origin.home_inode != ours.home_inode)
        return error_set(err, -ESRCH, "dsec-netd serves another network");
    if (hello.origin.program_inode != ours.program_inode ||
        hello.origin.program_changed_ns != ours.program_changed_ns) {
        if (!hello.is_busy) return error_set(err, -ESRCH, "the program dsec-netd has changed");
        log_info("the program dsec-netd has changed, but the one that runs is in use, so it stays");
    }
    *link = fd_move(&fd);
    return 0;
}

static int open_descriptors(int fds[NETD_FD_COUNT], int state_fd, int router_fd, dsec_error *err) {
    fds[NETD_FD_LOCK] = openat(state_fd, LOCK_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fds[NETD_FD_LOCK] < 0) return error_errno(err, "open " LOCK_FILE);
    if (netd_sockets_open(fds, router_fd, err) < 0) return error_code(err);
    struct sockaddr_un address = control_address(state_fd);
    unlinkat(state_fd, SOCKET_FILE, 0);
    int fd = fds[NETD_FD_CONTROL] = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        fchmodat(state_fd, SOCKET_FILE, 0600, 0) < 0 || listen(fd, SOMAXCONN) < 0)
        return error_errno(err, "listen on " SOCKET_FILE);
    return 0;
}

/* It outlives the daemon, so it must not keep a pipe or a terminal open. */
static int open_log(int state_fd) {
    struct stat status;
    if (fstat(STDERR_FILENO, &status) == 0 && (S_ISREG(status.st_mode) || S_ISSOCK(status.st_mode)))
        return fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    return openat(state_fd, LOG_FILE, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
}

/* The rest of the daemon's environment may hold secrets. */
static void choose_variables(char *chosen[VARIABLES_MAX]) {
    const char *prefixes[] = {
        "LD_LIBRARY_PATH=", "ASAN_OPTIONS=", "UBSAN_OPTIONS=", "TSAN_OPTIONS=", (LOG_FORMAT_VARIABLE "=")};
    size_t count = 0;
    for (char **variable = environ; *variable; variable++)
        for (size_t i = 0; i < COUNT_OF(prefixes) && count + 1 < VARIABLES_MAX; i++)
            if (text_starts_with(*variable, prefixes[i])) chosen[count++] = *variable;
    chosen[count] = NULL;
}

static pid_t spawn(char *path, const struct netd_origin *origin, const int *fds, const struct net_host *host,
                   dsec_error *err) {
    AUTO_FD int log = open_log(host->state_fd);
    int ends[2];
    if (log < 0) return error_errno(err, "open " LOG_FILE);
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0) return error_errno(err, "make a socket");
    AUTO_FD int ours = ends[0];
    AUTO_FD int theirs = ends[1];
    char *variables[VARIABLES_MAX];
    choose_variables(variables);
    pid_t pid = process_spawn((char *[]){path, NULL}, variables, (struct process_streams){theirs, -1, log}, err);
    if (pid < 0) return pid;
    int code = host->place(host->context, pid, err);
    if (code == 0 && fd_send(ours, origin, sizeof *origin, fds, NETD_FD_COUNT) < 0)
        code = error_errno(err, "reach dsec-netd");
    if (code < 0) process_stop(pid);
    return code < 0 ? code : pid;
}

int netd_process_start(int *link, const struct net_host *host, int router_fd, dsec_error *err) {
    char path[PATH_MAX];
    struct netd_origin origin;
    if (describe_origin(&origin, path, host, router_fd, err) < 0) return error_code(err);
    int last = netd_process_find(host->state_fd);
    netd_process_end(&last);

    int fds[NETD_FD_COUNT];
    for (size_t i = 0; i < NETD_FD_COUNT; i++) fds[i] = -1;
    pid_t pid = open_descriptors(fds, host->state_fd, router_fd, err);
    if (pid == 0) pid = spawn(path, &origin, fds, host, err);
    for (size_t i = 0; i < NETD_FD_COUNT; i++) fd_close(&fds[i]);
    if (pid < 0) return pid;

    struct netd_hello hello;
    int code = greet(link, &hello, host->state_fd, err);
    if (code < 0) process_stop(pid);
    return code;
}
