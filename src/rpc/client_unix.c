/* Unix sockets are connected here and handed to gRPC. That gives the true errno, allows any length of path, and spares
 * every call the resolver and load balancer. */
#include "rpc/client_private.h"

#include "base/fd.h"
#include "base/text.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

static int fail(const char *path, dsec_error *err) {
    const char *cause = errno == ENOENT         ? "there is no such socket; is dsecd running?"
                        : errno == ECONNREFUSED ? "nothing is listening on the socket; is dsecd running?"
                        : errno == EACCES       ? "permission denied; dsecd's --socket-owner says who may use it"
                        : errno == EAGAIN       ? "it is not accepting connections"
                                                : strerrordesc_np(errno);
    return error_set(err, -ENOTCONN, "cannot reach the daemon at unix:%.360s: %s", path, cause);
}

int unix_link_connect(struct unix_link *out, const char *path, dsec_error *err) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    AUTO_FD int path_fd = -1;
    if (!text_copy(address.sun_path, sizeof address.sun_path, path)) {
        path_fd = open(path, O_PATH | O_CLOEXEC);
        if (path_fd < 0) return fail(path, err);
        snprintf(address.sun_path, sizeof address.sun_path, "/proc/thread-self/fd/%d", path_fd);
    }
    AUTO_FD int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) < 0) return fail(path, err);
    int watch_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (watch_fd < 0) return fail(path, err);
    *out = (struct unix_link){fd_move(&fd), watch_fd};
    return 0;
}

bool unix_link_is_up(const struct unix_link *link) {
    return fd_await(link->watch_fd, POLLRDHUP, 0) < 0;
}

void unix_link_hang_up(struct unix_link *link) {
    if (link->watch_fd >= 0) shutdown(link->watch_fd, SHUT_RDWR);
    fd_close(&link->watch_fd);
}

void unix_link_disown(struct unix_link *link) {
    struct stat ours, theirs;
    /* If gRPC has closed its descriptor, the number may be someone else's by now. */
    if (fstat(link->watch_fd, &ours) == 0 && fstat(link->grpc_fd, &theirs) == 0 && ours.st_dev == theirs.st_dev &&
        ours.st_ino == theirs.st_ino)
        fd_close(&link->grpc_fd);
    fd_close(&link->watch_fd);
}
