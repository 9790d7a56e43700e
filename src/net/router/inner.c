/* The rules of the router's namespace. A packet of a known connection passes one lookup and one comparison. */
#include "base/file.h"
#include "base/memory.h"
#include "net/netd_contact.h"
#include "net/router/router.h"

#include <linux/netfilter/nf_conntrack_common.h>
#include <netinet/ip.h>
#include <netinet/ip_icmp.h>

/* For each sandbox. docs/limits.md states them. */
enum {
    FLOWS_PER_SECOND = 1000,
    FLOWS_BURST = 5000,
    FLOWS_MAX = 8192,
    REFUSALS_PER_SECOND = 50,
    REFUSALS_BURST = 200,
    DATAGRAMS_PER_SECOND = 20000,
    LOOKUPS_PER_SECOND = 2000,
    FRAGMENTS_PER_SECOND = 2000,
};

enum {
    /* Around the kernel's own: reassembly at -400, tracking at -200. */
    BEFORE_REASSEMBLY = -450,
    BEFORE_TRACKING = -300,
    AFTER_TRACKING = -150,
    DESTINATION_NAT = -100,
    SOURCE_NAT = 100,

    PLAIN_IPV4 = 0x45, /* no options, so no source route */
    LOGGED_BYTES = 64,
    LOOKUP_BYTES_LIMIT = 1024, /* a power of two */
    SOURCES_MAX = 1 << 17,
    METER_MS = 10000,
};

#define METER(name) \
    { name, {TYPE_ADDRESS}, .flags = NFT_SET_EVAL, .size = SOURCES_MAX, .timeout_ms = METER_MS }
static const struct nft_set flow_rate = METER("flow_rate"), refusal_rate = METER("refusal_rate"),
                            flood_rate = METER("flood_rate"), datagram_rate = METER("datagram_rate"),
                            lookup_rate = METER("lookup_rate"), fragment_rate = METER("fragment_rate");
static const struct nft_set flow_count = {"flow_count", {TYPE_ADDRESS}, .flags = NFT_SET_EVAL, .size = SOURCES_MAX};

static void rule_in_range(struct nft *n, enum nft_field field, struct address_range range) {
    rule_is_within(n, field, range.address, range.prefix_length);
}

static void rule_on_own_wire(struct nft *n, enum nft_field address) {
    rule_load(n, 0, FIELD_IN);
    rule_load(n, 1, address);
    rule_look_up(n, &wires_set);
}

static void rule_for_netd(struct nft *n, uint8_t protocol, uint16_t port) {
    rule_is(n, FIELD_DESTINATION, NETD_ADDRESS);
    rule_is(n, FIELD_PROTOCOL, protocol);
    rule_is(n, FIELD_PORT, port);
}

static void rule_find_slot(struct nft *n) {
    rule_load(n, 0, FIELD_DESTINATION);
    rule_load(n, 1, FIELD_PROTOCOL);
    rule_load(n, 2, FIELD_PORT);
    rule_look_up(n, &slots_set);
}

static void add_refusals(struct nft *n) {
    nft_chain_add(n, "flooded", NULL);
    rule_rate(n, &flood_rate, false, 1, 1);
    rule_log(n, NETD_GROUP_FLOODED, LOGGED_BYTES);
    rule_end(n);

    nft_chain_add(n, "throttle", NULL);
    rule_jump(n, "flooded");
    rule_drop(n);

    nft_chain_add(n, "turn_away", NULL);
    rule_is(n, FIELD_PROTOCOL, IPPROTO_TCP);
    rule_reset(n);
    /* The one code that every system reports to a connected socket at once. */
    rule_is(n, FIELD_PROTOCOL, IPPROTO_UDP);
    rule_unreachable(n, ICMP_PORT_UNREACH);
    rule_unreachable(n, ICMP_PKT_FILTERED);

    static const struct {
        const char *chain;
        uint16_t group;
    } kinds[] = {{"refuse", NETD_GROUP_REFUSED}, {"too_many", NETD_GROUP_LIMITED}};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        nft_chain_add(n, kinds[i].chain, NULL);
        rule_rate(n, &refusal_rate, false, REFUSALS_PER_SECOND, REFUSALS_BURST);
        rule_log(n, kinds[i].group, LOGGED_BYTES);
        rule_goto(n, "turn_away");
        rule_jump(n, "flooded");
        rule_goto(n, "turn_away");
    }
}

/* The table of tracked connections is the whole machine's. */
static void add_admission(struct nft *n) {
    nft_chain_add(n, "admit", NULL);
    rule_rate(n, &flow_rate, true, FLOWS_PER_SECOND, FLOWS_BURST);
    rule_goto(n, "throttle");
    /* Each lookup stays tracked for a while, though nothing is open. */
    rule_for_netd(n, IPPROTO_UDP, NETD_DNS_PORT);
    rule_accept(n);
    rule_flows_exceed(n, &flow_count, FLOWS_MAX);
    rule_goto(n, "too_many");
    rule_accept(n);

    nft_chain_add(n, "carry", NULL);
    rule_rate(n, &datagram_rate, true, DATAGRAMS_PER_SECOND, DATAGRAMS_PER_SECOND);
    rule_goto(n, "throttle");
    rule_log(n, NETD_GROUP_DATAGRAMS, 0);
    rule_drop(n);
}

static void add_programs(struct nft *n) {
    nft_chain_add(n, "obey", NULL);
    rule_is(n, FIELD_MARK, VERDICT_REFUSED);
    rule_goto(n, "refuse");
    rule_is(n, FIELD_MARK, VERDICT_BY_NAME);
    rule_is(n, FIELD_PROTOCOL, IPPROTO_UDP);
    rule_goto(n, "carry");
    rule_goto(n, "admit");

    nft_chain_add(n, "by_port", NULL);
    for (int length = 16; length >= 0; length--) {
        rule_load(n, 0, FIELD_MARK);
        rule_mask(n, 0, UINT32_MAX, (uint32_t)length);
        rule_load(n, 1, FIELD_PROTOCOL);
        rule_load(n, 2, FIELD_PORT);
        rule_mask(n, 2, prefix_mask((uint8_t)length) >> 16, 0);
        rule_look_up(n, &ports_set);
        rule_store_mark(n);
        rule_goto(n, "obey");
    }
    rule_goto(n, "refuse");

    nft_chain_add(n, "by_address", NULL);
    rule_load(n, 0, FIELD_DESTINATION);
    rule_look_up(n, &node_set);
    rule_load(n, 0, FIELD_MARK);
    rule_mask(n, 0, UINT32_MAX, MARK_IS_NODE);
    rule_store_mark(n);
    rule_end(n);
    for (int length = 32; length >= 0; length--) {
        rule_load(n, 0, FIELD_MARK);
        rule_mask(n, 0, UINT32_MAX, (uint32_t)length);
        rule_load(n, 1, FIELD_DESTINATION);
        rule_mask(n, 1, prefix_mask((uint8_t)length), 0);
        rule_look_up(n, &addresses_set);
        rule_store_mark(n);
        rule_goto(n, "by_port");
    }
    rule_goto(n, "refuse");
}

static void add_outbound(struct nft *n, struct address_range range) {
    nft_chain_add(n, "to_neighbour", NULL);
    rule_load(n, 0, FIELD_SOURCE);
    rule_look_up(n, &groups_set);
    rule_store_mark(n);
    rule_load(n, 0, FIELD_MARK);
    rule_load(n, 1, FIELD_DESTINATION);
    rule_look_up(n, &members_set);
    rule_constant(n, 0, FIELD_MARK, VERDICT_DIRECT);
    rule_store_mark(n);
    rule_goto(n, "admit");
    rule_goto(n, "refuse");

    nft_chain_add(n, "outbound", NULL);
    rule_is_not(n, FIELD_PROTOCOL, IPPROTO_TCP);
    rule_is_not(n, FIELD_PROTOCOL, IPPROTO_UDP);
    rule_is_not(n, FIELD_PROTOCOL, IPPROTO_ICMP);
    rule_goto(n, "refuse");
    rule_is(n, FIELD_PROTOCOL, IPPROTO_ICMP);
    rule_is_not(n, FIELD_ICMP_TYPE, ICMP_ECHO);
    rule_goto(n, "refuse");
    rule_for_netd(n, IPPROTO_UDP, NETD_DNS_PORT);
    rule_goto(n, "admit");
    rule_for_netd(n, IPPROTO_TCP, NETD_DNS_PORT);
    rule_goto(n, "admit");
    rule_for_netd(n, IPPROTO_TCP, NETD_SERVICE_PORT);
    rule_goto(n, "admit");
    rule_in_range(n, FIELD_DESTINATION, range);
    rule_goto(n, "to_neighbour");
    static const struct address_range never[] = {
        {0, 8}, {0x7f000000, 8}, {0xe0000000, 3}, {NETD_ADDRESS, 32}, {UPLINKS_ADDRESS, UPLINKS_PREFIX_LENGTH}};
    for (size_t i = 0; i < COUNT_OF(never); i++) {
        rule_in_range(n, FIELD_DESTINATION, never[i]);
        rule_goto(n, "refuse");
    }
    rule_load(n, 0, FIELD_SOURCE);
    rule_look_up(n, &programs_set);
    rule_store_mark(n);
    rule_goto(n, "by_address");
    /* A lookup can miss while its element is being replaced. The sender repeats, and is not blamed. */
    rule_drop(n);
}

static void add_inbound(struct nft *n, uint32_t block) {
    nft_chain_add(n, "inbound", NULL);
    rule_is(n, FIELD_DESTINATION, block + AT_LOCAL);
    rule_is_not(n, FIELD_SOURCE, block + AT_NODE);
    rule_drop(n);
    rule_find_slot(n);
    rule_accept(n);
    rule_goto(n, "turn_away");
}

/* Before anything else sees the packet: a forged one could otherwise spoil a neighbour's fragments or connections. */
static void add_gate(struct nft *n, struct address_range range) {
    nft_chain_add(n, "from_node", NULL);
    rule_in_range(n, FIELD_SOURCE, range);
    rule_drop(n);
    rule_accept(n);

    nft_chain_add(n, "gate", &(struct nft_hook){"filter", NF_INET_PRE_ROUTING, BEFORE_REASSEMBLY, .drops = true});
    rule_is(n, FIELD_IN, UPLINK_INDEX);
    rule_goto(n, "from_node");
    rule_is_not(n, FIELD_VERSION_AND_LENGTH, PLAIN_IPV4);
    rule_drop(n);
    rule_has_none(n, FIELD_FRAGMENT, IP_MF | IP_OFFMASK);
    rule_on_own_wire(n, FIELD_SOURCE);
    rule_accept(n);
    rule_on_own_wire(n, FIELD_SOURCE);
    rule_rate(n, &fragment_rate, false, FRAGMENTS_PER_SECOND, FRAGMENTS_PER_SECOND);
    rule_accept(n);
}

static void add_decision(struct nft *n) {
    /* Anyone can write an ICMP error about anyone's connection. */
    nft_chain_add(n, "related", NULL);
    rule_is(n, FIELD_IN, UPLINK_INDEX);
    rule_accept(n);
    rule_on_own_wire(n, FIELD_FLOW_CALLER);
    rule_accept(n);
    rule_on_own_wire(n, FIELD_FLOW_ANSWERER);
    rule_accept(n);
    rule_drop(n);

    /* Such as what is left of a connection that was cut. */
    nft_chain_add(n, "invalid", NULL);
    rule_is(n, FIELD_PROTOCOL, IPPROTO_TCP);
    rule_reset(n);
    rule_drop(n);

    nft_chain_add(n, "decide", &(struct nft_hook){"filter", NF_INET_PRE_ROUTING, AFTER_TRACKING, .drops = true});
    rule_has_any(n, FIELD_FLOW_STATE, NF_CT_STATE_BIT(IP_CT_ESTABLISHED));
    rule_accept(n);
    rule_has_any(n, FIELD_FLOW_STATE, NF_CT_STATE_BIT(IP_CT_RELATED));
    rule_goto(n, "related");
    rule_has_any(n, FIELD_FLOW_STATE, NF_CT_STATE_INVALID_BIT);
    rule_goto(n, "invalid");
    /* Admitted, though not yet answered. */
    rule_has_any(n, FIELD_FLOW_STATUS, IPS_CONFIRMED);
    rule_accept(n);
    rule_is(n, FIELD_IN, UPLINK_INDEX);
    rule_goto(n, "inbound");
    rule_goto(n, "outbound");
}

static void add_local_traffic(struct nft *n) {
    /* All sandboxes share the resolver's queue. */
    nft_chain_add(n, "input", &(struct nft_hook){"filter", NF_INET_LOCAL_IN});
    rule_for_netd(n, IPPROTO_UDP, NETD_DNS_PORT);
    /* A burst that is sent as one segmented packet would count once below. */
    rule_has_any(n, FIELD_SIZE, ~(LOOKUP_BYTES_LIMIT - 1U));
    rule_goto(n, "throttle");
    rule_for_netd(n, IPPROTO_UDP, NETD_DNS_PORT);
    rule_rate(n, &lookup_rate, true, LOOKUPS_PER_SECOND, 2 * LOOKUPS_PER_SECOND);
    rule_goto(n, "throttle");

    nft_chain_add(n, "output", &(struct nft_hook){"filter", NF_INET_LOCAL_OUT, BEFORE_TRACKING});
    rule_is(n, FIELD_MARK, NETD_MARK_UNTRACKED);
    rule_step(n, "notrack");
    rule_end(n);
}

static void add_translation(struct nft *n, struct address_range range, uint32_t block) {
    nft_chain_add(n, "destination", &(struct nft_hook){"nat", NF_INET_PRE_ROUTING, DESTINATION_NAT});
    rule_is(n, FIELD_IN, UPLINK_INDEX);
    rule_find_slot(n);
    rule_translate(n, NFT_NAT_DNAT, true);
    rule_is(n, FIELD_MARK, VERDICT_BY_NAME);
    rule_constant(n, 0, FIELD_DESTINATION, NETD_ADDRESS);
    rule_constant(n, 1, FIELD_PORT, NETD_RELAY_PORT);
    rule_translate(n, NFT_NAT_DNAT, true);

    nft_chain_add(n, "source", &(struct nft_hook){"nat", NF_INET_POST_ROUTING, SOURCE_NAT});
    rule_is(n, FIELD_MARK, VERDICT_TO_NODE);
    rule_constant(n, 0, FIELD_SOURCE, block + AT_NODEBOUND);
    rule_translate(n, NFT_NAT_SNAT, false);
    rule_is(n, FIELD_OUT, UPLINK_INDEX);
    rule_in_range(n, FIELD_SOURCE, range);
    rule_constant(n, 0, FIELD_SOURCE, block + AT_OUTBOUND);
    rule_translate(n, NFT_NAT_SNAT, false);
}

/* A new namespace inherits some of these from the node. */
static int tune(void *context, dsec_error *err) {
    static const char *const settings[][2] = {
        {"sys/net/ipv4/conf/all/rp_filter", "0"},
        {"sys/net/ipv4/conf/default/rp_filter", "0"},
        {"sys/net/ipv4/conf/all/send_redirects", "0"},
        {"sys/net/ipv4/conf/default/send_redirects", "0"},
        /* Every refusal is prompt. */
        {"sys/net/ipv4/icmp_ratemask", "0"},
        /* With the rate of fragments, these leave room for several sandboxes that never finish a packet. */
        {"sys/net/ipv4/ipfrag_high_thresh", "134217728"},
        {"sys/net/ipv4/ipfrag_time", "2"},
        /* A connection that was forgotten stays cut, and a late segment of one that was not is never called invalid. */
        {"sys/net/netfilter/nf_conntrack_tcp_loose", "0"},
        {"sys/net/netfilter/nf_conntrack_tcp_be_liberal", "1"},
        {"sys/net/netfilter/nf_conntrack_tcp_timeout_time_wait", "10"},
        /* Nothing takes a half-closed connection up again, and its answer may be a long time coming. */
        {"sys/net/netfilter/nf_conntrack_tcp_timeout_close_wait", "3600"},
        {"sys/net/ipv4/ip_forward", "1"},
    };
    const struct router *r = context;
    int code = file_set(r->proc_fd, "sys/net/ipv6/conf/all/disable_ipv6", "1", err);
    if (code < 0 && code != -ENOENT) return code;
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        if (file_set(r->proc_fd, settings[i][0], settings[i][1], err) < 0) return error_code(err);
    return 0;
}

int inner_install(struct router *r, dsec_error *err) {
    static const struct nft_set *const sets[] = {&wires_set,   &programs_set, &addresses_set, &ports_set,
                                                 &groups_set,  &members_set,  &node_set,      &slots_set,
                                                 &flow_rate,   &refusal_rate, &flood_rate,    &datagram_rate,
                                                 &lookup_rate, &flow_count,   &fragment_rate};
    struct nft *n = &r->inner_nft;
    nft_table_add(n);
    nft_table_flush(n);
    for (size_t i = 0; i < COUNT_OF(sets); i++) nft_set_add(n, sets[i]);
    node_addresses_put(r);
    nft_set_flush(n, &slots_set);
    ports_put_inner(r);
    add_refusals(n);
    add_admission(n);
    add_programs(n);
    add_outbound(n, r->range);
    add_inbound(n, r->block);
    add_gate(n, r->range);
    add_decision(n);
    add_local_traffic(n);
    add_translation(n, r->range, r->block);
    if (nft_commit(n, "install the router's rules, which need nftables with NAT, reject, limit, connlimit and log",
                   err) < 0)
        return error_code(err);
    link_up(&r->inner_routes, LOOPBACK_INDEX, NULL);
    address_add(&r->inner_routes, LOOPBACK_INDEX, NETD_ADDRESS, 32);
    route_add(&r->inner_routes, &(struct route){r->range.address, r->range.prefix_length});
    if (netlink_send(&r->inner_routes, "give the router its address", err) < 0) return error_code(err);
    return namespace_visit(r->namespace_fd, tune, r, err);
}
