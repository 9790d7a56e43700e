#include "pager/session.h"

#include "base/fd.h"
#include "base/file.h"

#include <assert.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define SOCKET_NAME "pager.sock"

enum { CLOCKS_FILE_BYTES = 4096, HAND_OUT_PATIENCE_MS = 30000, HAND_OUT_TRIES = 8, ORDERS_BUFFER_BYTES = 4 * MIB };

static int map_clocks(struct session *session, int state_fd, dsec_error *err) {
    AUTO_FD int fd = openat(state_fd, STALL_CLOCKS_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0644);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0) return error_errno(err, "open " STALL_CLOCKS_FILE);
    /* Written, since a store to a hole on a full disk would be a SIGBUS. */
    static const char zeros[CLOCKS_FILE_BYTES];
    if (status.st_size < CLOCKS_FILE_BYTES && fd_write_all(fd, zeros, sizeof zeros) < 0)
        return error_errno(err, "write " STALL_CLOCKS_FILE);
    void *clocks = mmap(NULL, CLOCKS_FILE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (clocks == MAP_FAILED) return error_errno(err, "map " STALL_CLOCKS_FILE);
    session->clocks = clocks;
    return 0;
}

int session_init(struct session *session, const char *state_dir, dsec_error *err) {
    *session = (struct session){.images_fd = -1};
    for (size_t i = 0; i < SESSION_FD_COUNT; i++) session->fds[i] = -1;
    AUTO_FD int state_fd = open(state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (state_fd < 0) return error_errno(err, "open %s", state_dir);
    if (directory_ensure(&session->images_fd, state_fd, "images", 0700, err) < 0) return error_code(err);
    return map_clocks(session, state_fd, err);
}

static void disconnect(struct session *session) {
    for (size_t i = 0; i < SESSION_FD_COUNT; i++) fd_close(&session->fds[i]);
    if (session->shared) munmap(session->shared, sizeof *session->shared);
    session->shared = NULL;
}

void session_fini(struct session *session) {
    disconnect(session);
    if (session->clocks) munmap(session->clocks, CLOCKS_FILE_BYTES);
    session->clocks = NULL;
    fd_close(&session->images_fd);
}

static int map_shared(struct session *session, dsec_error *err) {
    void *shared =
        mmap(NULL, sizeof *session->shared, PROT_READ | PROT_WRITE, MAP_SHARED, session->fds[SESSION_MEMORY], 0);
    if (shared == MAP_FAILED) return error_errno(err, "map the pager's shared memory");
    session->shared = shared;
    return 0;
}

/* The state directory's own path may not fit. */
static struct sockaddr_un socket_address(const struct session *session) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/" SOCKET_NAME, session->images_fd);
    return address;
}

static int make_sockets(struct session *session, dsec_error *err) {
    int type = SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK;
    if (socketpair(AF_UNIX, type, 0, &session->fds[SESSION_DAEMON_END]) < 0) return error_errno(err, "make a socket");
    setsockopt(session->fds[SESSION_DAEMON_END], SOL_SOCKET, SO_SNDBUFFORCE, &(int){ORDERS_BUFFER_BYTES}, sizeof(int));
    struct sockaddr_un address = socket_address(session);
    unlinkat(session->images_fd, SOCKET_NAME, 0);
    int listener = session->fds[SESSION_LISTENER] = socket(AF_UNIX, type, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) < 0 ||
        fchmodat(session->images_fd, SOCKET_NAME, 0600, 0) < 0 || listen(listener, HAND_OUT_TRIES) < 0)
        return error_errno(err, "listen on " SOCKET_NAME);
    return 0;
}

static int make_mount(struct session *session, dsec_error *err) {
    int device = session->fds[SESSION_DEVICE] = open("/dev/fuse", O_RDWR | O_NONBLOCK | O_CLOEXEC);
    if (device < 0) return error_errno(err, "images need FUSE (modprobe fuse): open /dev/fuse");
    char number[16];
    snprintf(number, sizeof number, "%d", device);
    const char *settings[][2] = {
        {"source", "dsec-pager"}, {"fd", number}, {"rootmode", "40000"}, {"user_id", "0"}, {"group_id", "0"}};
    AUTO_FD int context = fsopen("fuse", FSOPEN_CLOEXEC);
    if (context < 0) return error_errno(err, "make a FUSE filesystem");
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        if (fsconfig(context, FSCONFIG_SET_STRING, settings[i][0], settings[i][1], 0) < 0)
            return error_errno(err, "set FUSE's %s", settings[i][0]);
    /* The kernel reads a blob with the credentials of whoever needs the page. */
    if (fsconfig(context, FSCONFIG_SET_FLAG, "allow_other", NULL, 0) < 0 ||
        fsconfig(context, FSCONFIG_SET_FLAG, "ro", NULL, 0) < 0 ||
        fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return error_errno(err, "make a FUSE filesystem");
    session->fds[SESSION_MOUNT] =
        fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOSUID);
    return session->fds[SESSION_MOUNT] < 0 ? error_errno(err, "mount the FUSE filesystem") : 0;
}

int session_create(struct session *session, dsec_error *err) {
    int memory = session->fds[SESSION_MEMORY] = memfd_create("dsec-pager", MFD_CLOEXEC);
    if (memory < 0 || ftruncate(memory, sizeof *session->shared) < 0)
        return error_errno(err, "make the pager's shared memory");
    if (map_shared(session, err) < 0 || make_mount(session, err) < 0) return error_code(err);
    return make_sockets(session, err);
}

int session_send(const struct session *session, int socket) {
    return fd_send(socket, &(uint32_t){SESSION_FORMAT}, sizeof(uint32_t), session->fds, SESSION_FD_COUNT);
}

int session_receive(struct session *session, int socket, dsec_error *err) {
    uint32_t format = 0;
    int fds[FD_PASS_MAX];
    size_t count;
    ssize_t size = fd_receive(socket, &format, sizeof format, fds, &count);
    if (size < 0) return error_errno(err, "receive the pager's connection");
    if (size == 0) return error_set(err, -ECONNRESET, "the holder of the pager's connection has gone");
    if (format != SESSION_FORMAT || count != SESSION_FD_COUNT) {
        while (count > 0) fd_close(&fds[--count]);
        return error_set(err, -EPROTO, "the pager's connection has format %u, not %d", format, SESSION_FORMAT);
    }
    for (size_t i = 0; i < SESSION_FD_COUNT; i++) session->fds[i] = fds[i];
    return map_shared(session, err);
}

static int ask_a_holder(struct session *session, dsec_error *err) {
    struct sockaddr_un address = socket_address(session);
    AUTO_FD int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0) return error_errno(err, "make a socket");
    if (connect(fd, (struct sockaddr *)&address, sizeof address) < 0) {
        if (errno == ENOENT || errno == ECONNREFUSED) return error_set(err, -ESRCH, "no pager is left");
        return error_errno(err, "connect to " SOCKET_NAME);
    }
    if (fd_await(fd, POLLIN, HAND_OUT_PATIENCE_MS) < 0) return error_errno(err, "wait for the last pager");
    return session_receive(session, fd, err);
}

int session_take_over(struct session *session, dsec_error *err) {
    int code = -ECONNRESET;
    /* The holder that accepts may be dying while another lives. */
    for (int tries = 0; code == -ECONNRESET && tries < HAND_OUT_TRIES; tries++) code = ask_a_holder(session, err);
    if (code == 0 && session_is_aborted(session))
        code = error_set(err, -ECONNABORTED, "the pager's connection was aborted");
    if (code < 0) disconnect(session);
    return code;
}

void session_hand_out(const struct session *session) {
    for (;;) {
        AUTO_FD int fd = accept4(session->fds[SESSION_LISTENER], NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (fd < 0) return;
        struct ucred peer;
        if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 && peer.uid == geteuid())
            session_send(session, fd);
    }
}

void session_end(struct session *session) {
    unlinkat(session->images_fd, SOCKET_NAME, 0);
    session_run_clocks(session, false, false);
}

/* A record lock belongs to a process, not to the descriptor that all share, and goes only with its last thread. */
static int lock_role(const struct session *session, enum session_role role, int command, short type) {
    struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = role, .l_len = 1};
    return (int)TEMP_FAILURE_RETRY(fcntl(session->fds[SESSION_MEMORY], command, &lock));
}

int session_claim(const struct session *session, enum session_role role, dsec_error *err) {
    return lock_role(session, role, F_SETLKW, F_WRLCK) < 0 ? error_errno(err, "wait for a predecessor to end") : 0;
}

void session_note_absence(const struct session *session) {
    if (lock_role(session, ROLE_READER, F_SETLK, F_WRLCK) < 0) return;
    if (!session->shared->down_since_ns) session->shared->down_since_ns = clock_monotonic_ns();
    session_run_clocks(session, true, true);
    lock_role(session, ROLE_READER, F_SETLK, F_UNLCK);
}

static void run_clock(stall_clock *clock, bool running) {
    if ((*clock & 1) != running) stall_clock_run(clock, running, clock_monotonic_ns());
}

void session_run_clocks(const struct session *session, bool fetching, bool failing) {
    run_clock(&session->clocks->fetching, fetching);
    run_clock(&session->clocks->failing, failing);
}

void session_order(const struct session *session, enum order_kind kind, const struct pager_stack *stack) {
    assert(stack->image_count <= PAGER_STACK_IMAGES_MAX && stack->layer_count <= PAGER_STACK_LAYERS_MAX);
    struct order order = {.kind = kind};
    size_t size = offsetof(struct pager_stack, layers) + stack->layer_count * sizeof *stack->layers;
    memcpy(&order.stack, stack, size);
    fd_send(session->fds[SESSION_DAEMON_END], &order, offsetof(struct order, stack) + size, NULL, 0);
}

void session_nudge(const struct session *session) {
    fd_send(session->fds[SESSION_PAGER_END], "", 1, NULL, 0);
}

bool session_is_aborted(const struct session *session) {
    return fd_await(session->fds[SESSION_DEVICE], 0, 0) > 0;
}
