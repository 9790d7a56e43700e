/* Streams to a guest: its virtio-serial ports, and its TCP ports by way of its tap. */
#include "backends/vm/qemu/qemu.h"

#include "base/fd.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

enum { DIAL_ATTEMPTS = 8, CONNECT_PATIENCE_MS = 15000 };

static int hand_over(struct monitor *m, const char *id, int fd, dsec_error *err) {
    if (qemu_give_fd(m, id, fd, err) < 0) return error_code(err);
    return qemu_call(NULL, m, "add_client", json_pack("{s:s, s:s}", "protocol", id, "fdname", id), err);
}

int qemu_dial(int *out, struct monitor *m, enum guest_port port, dsec_error *err) {
    HOLD_MONITOR(m);
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) < 0)
        return error_errno(err, "make a socket");
    AUTO_FD int ours = pair[0];
    AUTO_FD int theirs = pair[1];
    const char *id = command_port_id(port);
    /* QEMU refuses while it has a client. A yank shuts that one's socket, which its main loop then notices. */
    for (int attempt = 1; hand_over(m, id, theirs, err) < 0; attempt++)
        if (err->code != -EIO || attempt == DIAL_ATTEMPTS ||
            qemu_call(NULL, m, "yank", json_pack("{s:[{s:s, s:s}]}", "instances", "type", "chardev", "id", id), err) <
                0)
            return error_wrap(err, "connect to the guest's port dsec.%s", id);
    *out = fd_move(&ours);
    return 0;
}

int qemu_open_network(int *out, struct monitor *m, dsec_error *err) {
    return cell_network_open(out, m->cell_pidfd, err);
}

/* Returns an errno, or 0. */
static int try_port(int fd, uint16_t port) {
    struct sockaddr_in guest = {AF_INET, htons(port), {htonl(FULL_MACHINE_ADDRESS)}};
    int failure = 0;
    if (fd_set_nonblocking(fd) < 0 ||
        (connect(fd, (struct sockaddr *)&guest, sizeof guest) < 0 && errno != EINPROGRESS) ||
        fd_await(fd, POLLOUT, CONNECT_PATIENCE_MS) < 0 ||
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){sizeof failure}) < 0)
        return errno;
    return failure;
}

int qemu_forward(int *out, struct monitor *m, uint16_t port, dsec_error *err) {
    if (port == 0) return error_set(err, -EINVAL, "a port is from 1 to 65535");
    AUTO_FD int fd = -1;
    if (cell_socket(&fd, m->cell_pidfd, err) < 0) return error_code(err);
    errno = try_port(fd, port);
    if (errno == ECONNREFUSED) return error_set(err, -ECONNREFUSED, "nothing listens on port %u of the guest", port);
    if (errno == ETIMEDOUT)
        return error_set(err, -ETIMEDOUT,
                         "the guest has not answered on port %u: its network card needs DHCP, or the address "
                         "10.0.2.15/24",
                         port);
    if (errno) return error_errno(err, "connect to port %u of the guest", port);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    *out = fd_move(&fd);
    return 0;
}
