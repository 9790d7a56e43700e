#include "net/router_client.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/process.h"
#include "base/remove.h"
#include "net/router/router.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/un.h>
#include <unistd.h>
#include <uthash.h>

#define SOCKET_PATH ROUTER_DIR "/" ROUTER_SOCKET

enum { PATIENCE_S = 60, REPORT_PATIENCE_MS = 250, PURGE_ATTEMPTS = 100 };

struct published {
    struct publication key;
    UT_hash_handle hh;
};

struct router_client {
    const struct net_host *host;
    struct address_range range;
    int namespace_fd;
    pthread_mutex_t lock;
    int fd;
    pid_t child; /* or 0 */
    struct published *ports;
    bool is_settled, awaits_report;
    struct router_outage outage; /* heard, and not yet passed on */
};

static struct sockaddr_un socket_address(int state_fd) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/" SOCKET_PATH, state_fd);
    return address;
}

/* -1 with errno set if nothing listens. */
static int dial(int state_fd) {
    struct sockaddr_un address = socket_address(state_fd);
    struct timeval patience = {PATIENCE_S};
    AUTO_FD int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) < 0 ||
        connect(fd, &address, sizeof address) < 0)
        return -1;
    return fd_move(&fd);
}

static bool means_absence(int error) {
    return error == ENOENT || error == ECONNREFUSED;
}

bool router_is_running(int state_fd) {
    AUTO_FD int fd = dial(state_fd);
    return fd >= 0;
}

static void reap(struct router_client *router) {
    if (router->child > 0) process_stop(router->child);
    router->child = 0;
}

static int spawn(struct router_client *router, dsec_error *err) {
    const struct net_host *host = router->host;
    AUTO_FD int dir_fd = -1;
    if (directory_ensure(&dir_fd, host->state_fd, ROUTER_DIR, 0700, err) < 0 ||
        (router->namespace_fd < 0 && namespace_new(&router->namespace_fd, err) < 0))
        return error_code(err);
    unlinkat(dir_fd, ROUTER_SOCKET, 0);
    struct sockaddr_un address = socket_address(host->state_fd);
    AUTO_FD int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (listener < 0 || bind(listener, &address, sizeof address) < 0 || listen(listener, SOMAXCONN) < 0)
        return error_errno(err, "listen on " SOCKET_PATH);
    AUTO_FD int log_fd = openat(dir_fd, ROUTER_LOG, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (log_fd < 0) return error_errno(err, "open " ROUTER_DIR "/" ROUTER_LOG);
    char path[PATH_MAX], network[INET_ADDRSTRLEN], range[INET_ADDRSTRLEN + 4];
    snprintf(path, sizeof path, "%s/" ROUTER_PROGRAM, host->program_dir);
    inet_ntop(AF_INET, &(struct in_addr){htonl(router->range.address)}, network, sizeof network);
    snprintf(range, sizeof range, "%s/%u", network, router->range.prefix_length);
    reap(router);
    pid_t pid = process_spawn((char *[]){path, (char *)host->node_id, range, NULL}, (char *[]){NULL},
                              (struct process_streams){listener, router->namespace_fd, log_fd}, err);
    if (pid < 0) return error_code(err);
    router->child = pid;
    if (host->place(host->context, pid, err) == 0) return 0;
    reap(router);
    return error_code(err);
}

/* `namespace_fd` may be NULL. Any failure to hear ends the connection, since a late answer would be taken for the next.
 */
static int hear(struct router_answer *out, int *namespace_fd, int fd, dsec_error *err) {
    int fds[FD_PASS_MAX];
    size_t count = 0;
    *out = (struct router_answer){0};
    ssize_t size = fd_receive(fd, out, sizeof *out, fds, &count);
    for (size_t i = 0; i < count; i++) {
        if (namespace_fd && *namespace_fd < 0) *namespace_fd = fd_move(&fds[i]);
        fd_close(&fds[i]);
    }
    if (size <= 0) {
        shutdown(fd, SHUT_RDWR);
        return error_set(err, -EPIPE, ROUTER_PROGRAM " did not answer; see " ROUTER_DIR "/" ROUTER_LOG);
    }
    out->message[sizeof out->message - 1] = '\0';
    if (out->version > ROUTER_PROTOCOL_VERSION)
        return error_set(err, -EPROTO, ROUTER_PROGRAM " speaks version %u, and this daemon up to %d", out->version,
                         ROUTER_PROTOCOL_VERSION);
    return out->code < 0 ? error_set(err, out->code, "%s", out->message) : 0;
}

static int connect_or_spawn(struct router_client *router, dsec_error *err) {
    AUTO_FD int fd = dial(router->host->state_fd);
    if (fd < 0 && means_absence(errno)) {
        if (spawn(router, err) < 0) return error_code(err);
        fd = dial(router->host->state_fd);
    }
    if (fd < 0) return error_errno(err, "connect to " ROUTER_PROGRAM);
    struct router_answer greeting;
    if (hear(&greeting, &router->namespace_fd, fd, err) < 0) return error_code(err);
    if (greeting.range_address != router->range.address ||
        greeting.range_prefix_length != router->range.prefix_length) {
        char network[INET_ADDRSTRLEN];
        inet_ntop(AF_INET, &(struct in_addr){htonl(greeting.range_address)}, network, sizeof network);
        return error_set(err, -EINVAL, "sandboxes have addresses in %s/%u, and the range cannot change until they end",
                         network, greeting.range_prefix_length);
    }
    router->fd = fd_move(&fd);
    return 0;
}

static int reach(struct router_client *router, dsec_error *err) {
    pid_t earlier_child = router->child;
    int code = connect_or_spawn(router, err);
    /* One that was dying may still have taken the connection. */
    return code == -EPIPE && router->child == earlier_child ? connect_or_spawn(router, err) : code;
}

int router_connect(struct router_client **out, const struct net_host *host, struct address_range range,
                   dsec_error *err) {
    struct router_client *router = must_new(struct router_client);
    *router = (struct router_client){host, range, -1, PTHREAD_MUTEX_INITIALIZER, -1};
    if (reach(router, err) == 0) {
        *out = router;
        return 0;
    }
    reap(router);
    router_disconnect(router);
    return error_wrap(err, "set up the network");
}

void router_disconnect(struct router_client *router) {
    if (!router) return;
    struct published *p = router->ports;
    HASH_CLEAR(hh, router->ports);
    for (struct published *next; p; p = next) {
        next = p->hh.next;
        free(p);
    }
    if (router->child > 0 && !router_is_running(router->host->state_fd)) reap(router);
    fd_close(&router->fd);
    fd_close(&router->namespace_fd);
    free(router);
}

int router_namespace(const struct router_client *router) {
    return router->namespace_fd;
}

static void hear_report(struct router_client *router) {
    struct router_answer answer;
    dsec_error ignored;
    router->awaits_report = false;
    if (hear(&answer, NULL, router->fd, &ignored) < 0 || answer.outage.to_unix_ms == 0) return;
    if (router->outage.to_unix_ms) answer.outage.from_unix_ms = router->outage.from_unix_ms;
    router->outage = answer.outage;
}

struct router_outage router_report(struct router_client *router) {
    int64_t deadline_ms = clock_unix_ms() + REPORT_PATIENCE_MS;
    if (pthread_mutex_timedlock(&router->lock, &(struct timespec){deadline_ms / 1000, deadline_ms % 1000 * 1000000}) !=
        0)
        return (struct router_outage){0};
    if (router->awaits_report && fd_await(router->fd, POLLIN, 0) > 0) hear_report(router);
    if (!router->awaits_report)
        router->awaits_report =
            fd_send(router->fd, &(struct router_request){ROUTER_REPORT}, sizeof(struct router_request), NULL, 0) >= 0;
    if (router->awaits_report && fd_await(router->fd, POLLIN, REPORT_PATIENCE_MS) > 0) hear_report(router);
    struct router_outage outage = router->outage;
    router->outage = (struct router_outage){0};
    pthread_mutex_unlock(&router->lock);
    return outage;
}

static int ask(struct router_client *router, enum router_verb verb, struct publication *publication, dsec_error *err) {
    struct router_answer answer;
    if (router->awaits_report) hear_report(router);
    if (fd_send(router->fd, &(struct router_request){verb, *publication}, sizeof(struct router_request), NULL, 0) < 0)
        return error_set(err, -EPIPE, ROUTER_PROGRAM " has died, and is being started again");
    if (hear(&answer, NULL, router->fd, err) < 0) return error_code(err);
    publication->node_port = answer.node_port;
    return 0;
}

static struct publication publication_of(uint32_t address, const struct net_port *port) {
    return (struct publication){address, port->protocol, port->port, port->node_address, port->node_port};
}

int router_publish(struct router_client *router, uint32_t address, struct net_port *port, dsec_error *err) {
    struct publication publication = publication_of(address, port);
    pthread_mutex_lock(&router->lock);
    int code = ask(router, ROUTER_PUBLISH, &publication, err);
    if (code == 0) {
        struct published *p = must_new(struct published);
        p->key = publication;
        HASH_ADD(hh, router->ports, key, sizeof p->key, p);
        port->node_port = (uint16_t)publication.node_port;
    }
    pthread_mutex_unlock(&router->lock);
    return code;
}

int router_unpublish(struct router_client *router, uint32_t address, const struct net_port *port, dsec_error *err) {
    struct publication publication;
    memset(&publication, 0, sizeof publication);
    publication = publication_of(address, port);
    struct published *p;
    pthread_mutex_lock(&router->lock);
    HASH_FIND(hh, router->ports, &publication, sizeof publication, p);
    if (p) HASH_DEL(router->ports, p);
    free(p);
    int code = ask(router, ROUTER_UNPUBLISH, &publication, err);
    pthread_mutex_unlock(&router->lock);
    return code;
}

int router_settle(struct router_client *router, dsec_error *err) {
    pthread_mutex_lock(&router->lock);
    router->is_settled = true;
    int code = ask(router, ROUTER_SETTLE, &(struct publication){0}, err);
    pthread_mutex_unlock(&router->lock);
    return code;
}

bool router_watch(struct router_client *router, int wake_fd, int timeout_ms) {
    if (router->fd < 0) return false;
    struct pollfd watched[] = {{wake_fd, POLLIN}, {router->fd, POLLRDHUP}};
    poll(watched, COUNT_OF(watched), timeout_ms);
    return !watched[1].revents;
}

struct loss {
    uint32_t address;
    dsec_error err;
};

static int publish_again(struct router_client *router, struct buffer *losses, dsec_error *err) {
    for (const struct published *p = router->ports; p; p = p->hh.next) {
        struct publication publication = p->key;
        int code = ask(router, ROUTER_PUBLISH, &publication, err);
        if (code == -EPIPE) return code;
        if (code < 0) buffer_append(losses, &(struct loss){p->key.address, *err}, sizeof(struct loss));
    }
    return router->is_settled ? ask(router, ROUTER_SETTLE, &(struct publication){0}, err) : 0;
}

int router_revive(struct router_client *router, void (*on_lost)(void *context, uint32_t address, const char *reason),
                  void *context, dsec_error *err) {
    AUTO_BUFFER struct buffer losses = {0};
    pthread_mutex_lock(&router->lock);
    fd_close(&router->fd);
    router->awaits_report = false;
    int code = reach(router, err);
    if (code == 0) code = publish_again(router, &losses, err);
    pthread_mutex_unlock(&router->lock);
    const struct loss *lost = (const struct loss *)buffer_data(&losses);
    for (size_t i = 0; i < buffer_size(&losses) / sizeof *lost; i++)
        on_lost(context, lost[i].address, lost[i].err.message);
    return code;
}

static int end_process(int state_fd, dsec_error *err) {
    AUTO_FD int fd = dial(state_fd);
    if (fd < 0) return means_absence(errno) ? 0 : error_errno(err, "connect to " ROUTER_PROGRAM);
    fd_send(fd, &(struct router_request){ROUTER_QUIT}, sizeof(struct router_request), NULL, 0);
    struct router_answer greeting;
    ssize_t size;
    do size = TEMP_FAILURE_RETRY(recv(fd, &greeting, sizeof greeting, 0));
    while (size > 0);
    return size < 0 && errno == EAGAIN ? error_set(err, -ETIMEDOUT, ROUTER_PROGRAM " did not end") : 0;
}

static int clear_node(const char *node_id, dsec_error *err) {
    char table[NODE_TABLE_SIZE];
    snprintf(table, sizeof table, NODE_TABLE_PREFIX "%s", node_id);
    AUTO_NETLINK struct netlink routes = {0};
    AUTO_NFT struct nft nft = {0};
    AUTO_FD int proc_fd = open("/proc", O_PATH | O_CLOEXEC);
    if (proc_fd < 0) return error_errno(err, "open /proc");
    if (netlink_open(&routes, NETLINK_ROUTE, NAMESPACE_OWN, err) < 0) return error_code(err);
    int others = uplink_remove(&routes, node_id, err);
    if (others < 0 || (others == 0 && forwarding_arrange(&routes, proc_fd, false, err) < 0)) return error_code(err);
    /* A kernel without nftables has nothing of ours in it. */
    int code = nft_open(&nft, NAMESPACE_OWN, table, err);
    if (code == 0) nft_table_delete(&nft);
    if (code == 0) code = nft_commit(&nft, "remove our table from the node's firewall", err);
    if (code == -EPROTONOSUPPORT || code == -EOPNOTSUPP) return 0;
    return code == 0 && others == 0 ? exceptions_arrange(&nft, false, err) : code;
}

int router_purge(int state_fd, const char *node_id, dsec_error *err) {
    if (faccessat(state_fd, ROUTER_DIR, F_OK, 0) < 0) return 0;
    if (end_process(state_fd, err) < 0) return error_code(err);
    int code = -EAGAIN;
    for (int attempt = 0; attempt < PURGE_ATTEMPTS && code == -EAGAIN; attempt++) code = clear_node(node_id, err);
    return code < 0 ? code : remove_tree(state_fd, ROUTER_DIR, err);
}
