/* For seeded random rules, what the kernel does with a real packet is what policy_route says. The test stands in for
 * dsec-netd. */
#include "base/fd.h"
#include "base/memory.h"
#include "net/filter.h"
#include "net/kernel/links.h"
#include "net/netd_contact.h"
#include "net/router_client.h"
#include "net/wire.h"
#include "unit/net/rig.h"

#include <linux/if_ether.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_log.h>
#include <netinet/ip.h>
#include <netinet/ip_icmp.h>
#include <netpacket/packet.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

enum { POLICIES = 60, PROBES = 70, RULES_DRAWN_MAX = 14 };

static const struct address_range range = {ADDRESS(198, 19, 0, 0), 16};
static const uint32_t networks[] = {ADDRESS(203, 0, 113, 0), ADDRESS(198, 51, 100, 0), ADDRESS(10, 99, 0, 0),
                                    ADDRESS(169, 254, 77, 0), ADDRESS(192, 168, 77, 0)};

struct scene {
    struct router_client *router;
    struct filter *filter;
    int uplink_fd, relay_fd;
    struct netlink datagrams;
};

/* Close together, so that rules and probes meet. */
static uint32_t draw_address(void) {
    return networks[random_below(COUNT_OF(networks))] +
           (uint32_t)(random_below(3) ? random_below(4) : random_below(256));
}

static uint16_t draw_port(void) {
    static const uint16_t common[] = {1, 79, 80, 81, 443, 1023, 1024, 32768, 65535};
    return random_below(4) ? common[random_below(COUNT_OF(common))] : (uint16_t)(1 + random_below(65535));
}

static void draw_cidr(FILE *text) {
    uint8_t length = (uint8_t)(random_below(2) ? 29 + random_below(4) : random_below(33));
    uint32_t a = draw_address() & prefix_mask(length);
    fprintf(text, "%u.%u.%u.%u/%u", a >> 24, a >> 16 & 255, a >> 8 & 255, a & 255, length);
}

static void draw_rule(FILE *text) {
    static const char *const words[] = {"internet", "internet", "example.org", "*.example.org"};
    static const char *const protocols[] = {"", "", "/tcp", "/udp"};
    fputs(random_below(4) ? "allow " : "deny ", text);
    if (random_below(4))
        draw_cidr(text);
    else
        fputs(words[random_below(COUNT_OF(words))], text);
    uint16_t one = draw_port(), other = draw_port();
    uint64_t form = random_below(3);
    if (form == 1) fprintf(text, ":%u", one);
    if (form == 2) fprintf(text, ":%u-%u", one < other ? one : other, one < other ? other : one);
    fprintf(text, "%s\n", protocols[random_below(COUNT_OF(protocols))]);
}

static struct policy *draw_policy(void) {
    AUTO_FREE char *bytes = NULL;
    size_t size;
    FILE *text = open_memstream(&bytes, &size);
    for (uint64_t count = random_below(RULES_DRAWN_MAX + 1); count > 0; count--) draw_rule(text);
    if (random_below(4) == 0) {
        fputs("confine ", text);
        draw_cidr(text);
    }
    fclose(text);
    return policy_of(bytes);
}

static void watch_datagrams(struct netlink *link, int router_fd) {
    dsec_error err;
    assert_works(netlink_open(link, NETLINK_NETFILTER, router_fd, &err));
    struct nfgenmsg header = {.res_id = htons(NETD_GROUP_DATAGRAMS)};
    struct nlmsghdr *m = netlink_add(link, NFNL_SUBSYS_ULOG << 8 | NFULNL_MSG_CONFIG, 0, &header, sizeof header);
    mnl_attr_put_u8(m, NFULA_CFG_CMD, NFULNL_CFG_CMD_BIND);
    assert_works(netlink_send(link, "bind a log", &err));
}

static void scene_open(struct scene *s) {
    dsec_error err;
    assert_works(router_connect(&s->router, &rig_host, range, &err));
    int router_fd = router_namespace(s->router);
    assert_works(filter_open(&s->filter, router_fd, range, &err));
    watch_datagrams(&s->datagrams, router_fd);
    s->relay_fd = socket_in(router_fd, SOCK_STREAM, 0);
    struct sockaddr_in relay = socket_address(NETD_ADDRESS, NETD_RELAY_PORT);
    assert_int_equal(bind(s->relay_fd, &relay, sizeof relay), 0);
    assert_int_equal(listen(s->relay_fd, SOMAXCONN), 0);
    /* One for all protocols gets a packet before the node can answer it. */
    s->uplink_fd = socket(AF_PACKET, SOCK_DGRAM | SOCK_NONBLOCK, 0);
    struct sockaddr_ll uplink = {AF_PACKET, htons(ETH_P_ALL), (int)if_nametoindex("dsec-up00")};
    assert_int_not_equal(uplink.sll_ifindex, 0);
    assert_int_equal(bind(s->uplink_fd, (struct sockaddr *)&uplink, sizeof uplink), 0);
}

static void scene_close(struct scene *s) {
    netlink_close(&s->datagrams);
    fd_close(&s->relay_fd);
    fd_close(&s->uplink_fd);
    filter_close(s->filter);
    router_disconnect(s->router);
}

/* Each probe has a time to live of its own, so that an earlier one's repeat is not taken for it. */
static int send_probe(int namespace_fd, const struct destination *to, int ttl) {
    int type = to->protocol == IPPROTO_TCP ? SOCK_STREAM : to->protocol == IPPROTO_UDP ? SOCK_DGRAM : SOCK_RAW;
    int fd = socket_in(namespace_fd, type | SOCK_NONBLOCK, to->protocol);
    assert_int_equal(setsockopt(fd, SOL_IP, IP_RECVERR, &(int){1}, sizeof(int)), 0);
    assert_int_equal(setsockopt(fd, SOL_IP, IP_TTL, &ttl, sizeof ttl), 0);
    struct sockaddr_in address = socket_address(to->address, to->port);
    assert_true(connect(fd, &address, sizeof address) == 0 || errno == EINPROGRESS);
    uint16_t id = (uint16_t)ttl;
    struct icmphdr ping = {ICMP_ECHO, .checksum = htons((uint16_t) ~((ICMP_ECHO << 8) + id)), .un.echo.id = htons(id)};
    if (type != SOCK_STREAM) assert_int_equal(send(fd, &ping, sizeof ping, 0), sizeof ping);
    return fd;
}

static enum verdict observe(struct scene *s, int namespace_fd, const struct destination *to, int ttl) {
    AUTO_FD int fd = send_probe(namespace_fd, to, ttl);
    struct pollfd watched[] = {{fd, to->protocol == IPPROTO_TCP ? POLLOUT : 0},
                               {mnl_socket_get_fd(s->datagrams.socket), POLLIN},
                               {s->uplink_fd, POLLIN}};
    for (;;) {
        assert_true(poll(watched, COUNT_OF(watched), PATIENCE_MS) > 0);
        struct iphdr passed;
        while (recv(s->uplink_fd, &passed, sizeof passed, 0) == sizeof passed)
            if (passed.ttl == ttl - 1 && passed.daddr == htonl(to->address) && passed.protocol == to->protocol)
                return ntohl(passed.saddr) % BLOCK_SIZE_IN_ADDRESSES == AT_NODEBOUND ? VERDICT_TO_NODE : VERDICT_DIRECT;
        if (watched[0].revents & POLLERR) return VERDICT_REFUSED;
        if (watched[1].revents) netlink_drain(&s->datagrams, NULL, NULL);
        if (watched[0].revents) close(accept(s->relay_fd, NULL, NULL));
        if (watched[0].revents || watched[1].revents) return VERDICT_BY_NAME;
    }
}

static enum verdict predict(const struct policy *policy, const struct destination *to) {
    switch (policy_route(policy, to)) {
    case ROUTE_DIRECT:
        return to->is_node ? VERDICT_TO_NODE : VERDICT_DIRECT;
    case ROUTE_BY_NAME:
        return to->protocol == IPPROTO_ICMP ? VERDICT_REFUSED : VERDICT_BY_NAME;
    default:
        return VERDICT_REFUSED;
    }
}

static void probe_policy(size_t *counts, struct scene *s, int namespace_fd, const struct policy *policy) {
    static const uint8_t protocols[] = {IPPROTO_TCP, IPPROTO_TCP, IPPROTO_UDP, IPPROTO_UDP, IPPROTO_ICMP};
    for (int i = 0; i < PROBES; i++) {
        struct destination to = {draw_address(), .protocol = protocols[random_below(COUNT_OF(protocols))]};
        to.is_node = to.address == NODE_ADDRESS || to.address == NODE_PRIVATE_ADDRESS;
        to.port = to.protocol == IPPROTO_ICMP ? 0 : draw_port();
        enum verdict seen = observe(s, namespace_fd, &to, 100 + i);
        if (seen != predict(policy, &to))
            fail_msg("protocol %u to %08x:%u got verdict %d instead of %d under:\n%s", to.protocol, to.address, to.port,
                     seen, predict(policy, &to), policy_text(policy));
        counts[seen]++;
    }
}

static void the_kernel_agrees_with_the_policy(void **state) {
    (void)state;
    dsec_error err;
    struct scene s = {0};
    size_t counts[VERDICT_TO_NODE + 1] = {0};
    scene_open(&s);
    for (int i = 1; i <= POLICIES; i++) {
        struct policy *policy = draw_policy();
        struct standing standing = {filter_find_program(s.filter, policy_text(policy)), .wire = FIRST_WIRE_INDEX + i};
        AUTO_PROGRAM struct program program = {0};
        AUTO_FD int namespace_fd = new_namespace();
        assert_works(program_compile(&program, policy, &err));
        if (!standing.program)
            assert_works(filter_install(&standing.program, s.filter, policy_text(policy), &program, &err));
        assert_works(wire_make(router_namespace(s.router), namespace_fd, range.address + i, standing.wire, &err));
        assert_works(filter_set(s.filter, range.address + i, standing, &err));
        probe_policy(counts, &s, namespace_fd, policy);
        policy_unref(policy);
    }
    for (size_t i = 0; i < COUNT_OF(counts); i++) assert_true(counts[i] > 0);
    scene_close(&s);
}

int main(void) {
    const struct CMUnitTest tests[] = {rig_test(the_kernel_agrees_with_the_policy)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
