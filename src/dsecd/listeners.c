#include "dsecd/listeners.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"
#include "gossip/address.h"

#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define PEM_MAX MIB

int listeners_load_pem(char **out, const char *path, dsec_error *err) {
    if (!path) return 0;
    *out = must_realloc(NULL, PEM_MAX);
    if (file_read(*out, PEM_MAX, AT_FDCWD, path, err) < 0) return error_code(err);
    return strstr(*out, "-----BEGIN ") ? 0 : error_set(err, -EINVAL, "%s is not in PEM format", path);
}

static int listen_tcp(struct rpc_server *server, const struct options *options, const char *chain, const char *key,
                      dsec_error *err) {
    char address[512];
    snprintf(address, sizeof address, "%s%s", *options->listen == ':' ? "[::]" : "", options->listen);
    int port = rpc_server_listen(server, &(struct rpc_listener){address, chain, key}, err);
    if (port < 0) return port;
    *strrchr(address, ':') = '\0';
    log_info("listening on %s:%d%s", address, port, chain ? " with TLS" : " without TLS");
    return 0;
}

static int listen_http(struct gateway *gateway, const struct options *options, const char *chain, const char *key,
                       dsec_error *err) {
    union address address;
    int listener;
    if ((!address_parse_any(&address, options->http) && address_resolve(&address, 1, options->http, err) < 0) ||
        address_listen(&listener, &address, err) < 0 || gateway_start(gateway, listener, chain, key, err) < 0)
        return error_wrap(err, "--http");
    log_info("serving HTTP on %s%s", address_format(&address).text, chain ? " with TLS" : " without TLS");
    return 0;
}

/* Without a group, only the user gets access, since a primary group may be shared with others. */
int listeners_parse_owner(uid_t *uid, gid_t *gid, const char *text, dsec_error *err) {
    AUTO_FREE char *copy = must_strdup(text ? text : "");
    char *group = copy;
    const char *user = strsep(&group, ":");
    uint64_t number = geteuid();
    const struct passwd *account = *user ? getpwnam(user) : NULL;
    if (*user && !account && !text_to_number(&number, user, UINT32_MAX - 1))
        return error_set(err, -EINVAL, "--socket-owner: no such user: %s", user);
    *uid = account ? account->pw_uid : (uid_t)number;
    number = geteuid() == 0 ? 0 : getegid();
    const struct group *entry = group && *group ? getgrnam(group) : NULL;
    if (group && *group && !entry && !text_to_number(&number, group, UINT32_MAX - 1))
        return error_set(err, -EINVAL, "--socket-owner: no such group: %s", group);
    *gid = entry ? entry->gr_gid : (gid_t)number;
    return 0;
}

/* It is bound under another name and renamed, so that it never has the wrong owner while clients can see it. */
static int listen_unix(struct rpc_server *server, const struct options *options, const struct state_dir *state,
                       dsec_error *err) {
    static const char unready[] = SOCKET_NAME ".new";
    uid_t uid;
    gid_t gid;
    if (listeners_parse_owner(&uid, &gid, options->socket_owner, err) < 0) return error_code(err);
    char address[64]; /* the directory's own path may be too long for an address */
    snprintf(address, sizeof address, "unix:/proc/self/fd/%d/%s", state->fd, unready);
    if (rpc_server_listen(server, &(struct rpc_listener){.address = address}, err) < 0)
        return error_set(err, -EIO, "cannot make a socket in %s; is its disk full?", state->path);
    if (fchownat(state->fd, unready, uid, gid, AT_SYMLINK_NOFOLLOW) < 0 || fchmodat(state->fd, unready, 0660, 0) < 0 ||
        renameat(state->fd, unready, state->fd, SOCKET_NAME) < 0)
        return error_errno(err, "set up %s/" SOCKET_NAME, state->path);
    log_info("dsecd " DSEC_VERSION ", node %s, listening on %s/" SOCKET_NAME, state->node_id, state->path);
    return 0;
}

/* One that nobody listens on is a dead daemon's. Nobody can connect before `listen`, so its owner is right by then. */
static int listen_docker(struct gateway *gateway, const struct options *options, dsec_error *err) {
    const char *path = options->docker_socket;
    struct sockaddr_un address = {AF_UNIX};
    struct stat st;
    uid_t uid;
    gid_t gid;
    if (listeners_parse_owner(&uid, &gid, options->socket_owner, err) < 0) return error_code(err);
    text_copy(address.sun_path, sizeof address.sun_path, path);
    AUTO_FD int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (lstat(path, &st) == 0 && S_ISSOCK(st.st_mode) &&
        connect(probe, (struct sockaddr *)&address, sizeof address) < 0 && errno == ECONNREFUSED)
        unlink(path);
    AUTO_FD int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || lchown(path, uid, gid) < 0 ||
        chmod(path, 0660) < 0 || listen(fd, SOMAXCONN) < 0)
        return error_errno(err, "--docker-socket: listen on %s", path);
    log_info("serving Docker's Engine API on %s", path);
    return gateway_start_engine(gateway, fd_move(&fd), err);
}

int listeners_start(struct rpc_server *server, struct gateway *gateway, const struct options *options,
                    const struct state_dir *state, dsec_error *err) {
    AUTO_FREE char *chain = NULL;
    AUTO_FREE char *key = NULL;
    if (listeners_load_pem(&chain, options->tls_cert, err) < 0 || listeners_load_pem(&key, options->tls_key, err) < 0 ||
        (options->listen && listen_tcp(server, options, chain, key, err) < 0) ||
        (options->http && listen_http(gateway, options, chain, key, err) < 0) ||
        (options->docker_socket && listen_docker(gateway, options, err) < 0))
        return error_code(err);
    return listen_unix(server, options, state, err);
}
