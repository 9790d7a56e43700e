#include "unit/net/rig.h"

#include "base/fd.h"
#include "net/kernel/netlink.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sched.h>

struct net_host rig_host;

static int leave_in_place(void *context, pid_t pid, dsec_error *err) {
    (void)context, (void)pid, (void)err;
    return 0;
}

static void ignore_incident(void *context, const char *id, enum incident_kind kind, const char *subject,
                            uint64_t count) {
    (void)context, (void)id, (void)kind, (void)subject, (void)count;
}

static void ignore_fault(void *context, const char *id, int64_t from_unix_ms, int64_t to_unix_ms, const char *reason) {
    (void)context, (void)id, (void)from_unix_ms, (void)to_unix_ms, (void)reason;
}

int rig_enter(void **state) {
    assert_int_equal(unshare(CLONE_NEWNET), 0);
    assert_runs("sh", "-ec",
                "ip link set lo up; ip address add 198.51.100.2/32 dev lo; ip address add 10.99.0.2/32 dev lo; "
                "ip route add blackhole default");
    scratch_enter(state);
    rig_host = (struct net_host){.program_dir = PROGRAM_DIR,
                                 .node_id = "0000abcd",
                                 .state_fd = open(".", O_RDONLY | O_CLOEXEC),
                                 .settings = {.resolvers = "127.0.0.1"},
                                 .place = leave_in_place,
                                 .on_incident = ignore_incident,
                                 .on_fault = ignore_fault};
    return 0;
}

int rig_leave(void **state) {
    dsec_error err;
    assert_works(net_purge(rig_host.state_fd, rig_host.node_id, &err));
    fd_close(&rig_host.state_fd);
    return scratch_leave(state);
}

struct policy *policy_of(const char *text) {
    dsec_error err;
    struct policy *policy;
    assert_works(policy_from_text(&policy, text, &err));
    return policy;
}

int new_namespace(void) {
    dsec_error err;
    int fd;
    assert_works(namespace_new(&fd, &err));
    return fd;
}

int socket_in(int namespace_fd, int type, int protocol) {
    dsec_error err;
    int fd;
    assert_works(namespace_socket(&fd, namespace_fd, AF_INET, type, protocol, &err));
    return fd;
}

struct sockaddr_in socket_address(uint32_t address, uint16_t port) {
    return (struct sockaddr_in){AF_INET, htons(port), {htonl(address)}};
}
