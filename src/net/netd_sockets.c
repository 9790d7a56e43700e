#include "net/netd_sockets.h"

#include "base/memory.h"
#include "net/kernel/netlink.h"
#include "net/netd_contact.h"

#include <arpa/inet.h>
#include <linux/filter.h>
#include <linux/netfilter/nfnetlink_log.h>
#include <stdbool.h>

/* A refusal needs the longest IP header and the ports. */
enum { QUEUE_BYTES = 8 * MIB, BACKLOG = 4096, REFUSAL_BYTES = 64, DATAGRAM_BYTES = 0xffff };

static int set_option(int fd, int level, int name, int value) {
    return setsockopt(fd, level, name, &value, sizeof value);
}

static int open_server(int *out, int type, uint16_t port, dsec_error *err) {
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(NETD_ADDRESS)}};
    int fd = *out = socket(AF_INET, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    bool is_stream = type == SOCK_STREAM;
    if (fd < 0 ||
        set_option(fd, SOL_SOCKET, is_stream ? SO_REUSEADDR : SO_RCVBUFFORCE, is_stream ? 1 : QUEUE_BYTES) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || (is_stream && listen(fd, BACKLOG) < 0))
        return error_errno(err, "listen on port %u of the router", port);
    return 0;
}

static int open_log(int *out, dsec_error *err) {
    int fd = *out = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_NETFILTER);
    if (fd < 0 || set_option(fd, SOL_SOCKET, SO_RCVBUFFORCE, QUEUE_BYTES) < 0 ||
        set_option(fd, SOL_NETLINK, NETLINK_NO_ENOBUFS, 1) < 0)
        return error_errno(err, "open the packet log");
    return 0;
}

static int join_group(int fd, uint16_t group, uint32_t copied_bytes, dsec_error *err) {
    _Alignas(struct nlmsghdr) char bytes[512] = {0};
    struct nlmsghdr *message = mnl_nlmsg_put_header(bytes);
    message->nlmsg_type = NFNL_SUBSYS_ULOG << 8 | NFULNL_MSG_CONFIG;
    message->nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK;
    struct nfgenmsg *header = mnl_nlmsg_put_extra_header(message, sizeof *header);
    *header = (struct nfgenmsg){AF_UNSPEC, NFNETLINK_V0, htons(group)};
    struct nfulnl_msg_config_cmd command = {NFULNL_CFG_CMD_BIND};
    struct nfulnl_msg_config_mode mode = {htonl(copied_bytes), NFULNL_COPY_PACKET};
    mnl_attr_put(message, NFULA_CFG_CMD, sizeof command, &command);
    mnl_attr_put(message, NFULA_CFG_MODE, sizeof mode, &mode);
    /* Or the kernel would hold packets back for up to a second, to send them together. */
    mnl_attr_put_u32(message, NFULA_CFG_QTHRESH, htonl(1));
    ssize_t size = send(fd, message, message->nlmsg_len, 0);
    /* The answer is there when send returns, behind any packets that have been logged. */
    while (size >= 0 && (size = recv(fd, bytes, sizeof bytes, 0)) >= 0) {
        if (message->nlmsg_type != NLMSG_ERROR) continue;
        errno = -((const struct nlmsgerr *)mnl_nlmsg_get_payload(message))->error;
        if (errno == 0) return 0;
        break;
    }
    return error_errno(err, "join group %u of the packet log (modprobe nfnetlink_log)", group);
}

/* It sends under any address, and receives nothing. */
static int open_raw(int *out, int protocol, dsec_error *err) {
    struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
    struct sock_fprog filter = {1, &drop};
    int fd = *out = socket(AF_INET, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, protocol);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter) < 0 ||
        set_option(fd, SOL_SOCKET, SO_MARK, NETD_MARK_UNTRACKED) < 0 ||
        set_option(fd, SOL_SOCKET, SO_SNDBUFFORCE, QUEUE_BYTES) < 0 || set_option(fd, SOL_IP, IP_TRANSPARENT, 1) < 0)
        return error_errno(err, "open a raw socket in the router");
    return 0;
}

static int open_all(void *context, dsec_error *err) {
    int *fds = context;
    if (open_server(&fds[NETD_FD_DNS_UDP], SOCK_DGRAM, NETD_DNS_PORT, err) < 0 ||
        open_server(&fds[NETD_FD_DNS_TCP], SOCK_STREAM, NETD_DNS_PORT, err) < 0 ||
        open_server(&fds[NETD_FD_SERVICES], SOCK_STREAM, NETD_SERVICE_PORT, err) < 0 ||
        open_server(&fds[NETD_FD_RELAY], SOCK_STREAM, NETD_RELAY_PORT, err) < 0 ||
        open_log(&fds[NETD_FD_REFUSALS], err) < 0 || open_log(&fds[NETD_FD_DATAGRAMS], err) < 0 ||
        join_group(fds[NETD_FD_REFUSALS], NETD_GROUP_REFUSED, REFUSAL_BYTES, err) < 0 ||
        join_group(fds[NETD_FD_REFUSALS], NETD_GROUP_FLOODED, REFUSAL_BYTES, err) < 0 ||
        join_group(fds[NETD_FD_REFUSALS], NETD_GROUP_LIMITED, REFUSAL_BYTES, err) < 0 ||
        join_group(fds[NETD_FD_DATAGRAMS], NETD_GROUP_DATAGRAMS, DATAGRAM_BYTES, err) < 0 ||
        open_raw(&fds[NETD_FD_RAW_UDP], IPPROTO_UDP, err) < 0)
        return error_code(err);
    return open_raw(&fds[NETD_FD_RAW_ICMP], IPPROTO_ICMP, err);
}

int netd_sockets_open(int fds[NETD_FD_COUNT], int router_fd, dsec_error *err) {
    return namespace_visit(router_fd, open_all, fds, err);
}
