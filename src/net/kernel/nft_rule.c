#include "net/kernel/nft_rule.h"

#include "net/address_range.h"

#include <arpa/inet.h>
#include <libnftnl/rule.h>
#include <linux/netfilter/nf_conntrack_tuple_common.h>
#include <stdlib.h>
#include <string.h>

enum origin { FROM_META, FROM_IP_HEADER, FROM_TRANSPORT_HEADER, FROM_FLOW, FROM_ORIGINAL, FROM_REPLY, FROM_ROUTES };

static const struct {
    enum origin origin;
    uint32_t key; /* or the offset */
    uint32_t size;
    bool is_big_endian;
} fields[] = {
    [FIELD_IN] = {FROM_META, NFT_META_IIF, 4},
    [FIELD_OUT] = {FROM_META, NFT_META_OIF, 4},
    [FIELD_MARK] = {FROM_META, NFT_META_MARK, 4},
    [FIELD_PROTOCOL] = {FROM_META, NFT_META_L4PROTO, 1, true},
    [FIELD_VERSION_AND_LENGTH] = {FROM_IP_HEADER, 0, 1, true},
    [FIELD_SIZE] = {FROM_META, NFT_META_LEN, 4},
    [FIELD_FRAGMENT] = {FROM_IP_HEADER, 6, 2, true},
    [FIELD_SOURCE] = {FROM_IP_HEADER, 12, 4, true},
    [FIELD_DESTINATION] = {FROM_IP_HEADER, 16, 4, true},
    [FIELD_PORT] = {FROM_TRANSPORT_HEADER, 2, 2, true},
    [FIELD_ICMP_TYPE] = {FROM_TRANSPORT_HEADER, 0, 1, true},
    [FIELD_FLOW_STATE] = {FROM_FLOW, NFT_CT_STATE, 4},
    [FIELD_FLOW_STATUS] = {FROM_FLOW, NFT_CT_STATUS, 4},
    [FIELD_FLOW_CALLER] = {FROM_ORIGINAL, NFT_CT_SRC_IP, 4, true},
    [FIELD_FLOW_ANSWERER] = {FROM_REPLY, NFT_CT_SRC_IP, 4, true},
    [FIELD_DESTINATION_TYPE] = {FROM_ROUTES, NFT_FIB_RESULT_ADDRTYPE, 4},
};

static struct nftnl_expr *new_expression(const char *name) {
    struct nftnl_expr *e = nftnl_expr_alloc(name);
    if (!e) abort();
    return e;
}

struct nftnl_expr *rule_step(struct nft *nft, const char *name) {
    if (!nft->rule) nft->rule = nftnl_rule_alloc();
    if (!nft->rule) abort();
    struct nftnl_expr *e = new_expression(name);
    nftnl_rule_add_expr(nft->rule, e);
    return e;
}

void rule_end(struct nft *nft) {
    struct nlmsghdr *m = nft_request(nft, NFT_MSG_NEWRULE, NLM_F_CREATE | NLM_F_APPEND);
    mnl_attr_put_strz(m, NFTA_RULE_CHAIN, nft->chain);
    nftnl_rule_nlmsg_build_payload(m, nft->rule);
    nftnl_rule_free(nft->rule);
    nft->rule = NULL;
}

static void load_meta(struct nft *nft, int slot, uint32_t key) {
    struct nftnl_expr *e = rule_step(nft, "meta");
    nftnl_expr_set_u32(e, NFTNL_EXPR_META_KEY, key);
    nftnl_expr_set_u32(e, NFTNL_EXPR_META_DREG, SLOT_REGISTER(slot));
}

void rule_load(struct nft *nft, int slot, enum nft_field field) {
    enum origin origin = fields[field].origin;
    nft->loaded[slot] = field;
    if (origin == FROM_META) {
        load_meta(nft, slot, fields[field].key);
    } else if (origin == FROM_IP_HEADER || origin == FROM_TRANSPORT_HEADER) {
        struct nftnl_expr *e = rule_step(nft, "payload");
        nftnl_expr_set_u32(e, NFTNL_EXPR_PAYLOAD_BASE,
                           origin == FROM_IP_HEADER ? NFT_PAYLOAD_NETWORK_HEADER : NFT_PAYLOAD_TRANSPORT_HEADER);
        nftnl_expr_set_u32(e, NFTNL_EXPR_PAYLOAD_OFFSET, fields[field].key);
        nftnl_expr_set_u32(e, NFTNL_EXPR_PAYLOAD_LEN, fields[field].size);
        nftnl_expr_set_u32(e, NFTNL_EXPR_PAYLOAD_DREG, SLOT_REGISTER(slot));
    } else if (origin == FROM_ROUTES) {
        struct nftnl_expr *e = rule_step(nft, "fib");
        nftnl_expr_set_u32(e, NFTNL_EXPR_FIB_RESULT, fields[field].key);
        nftnl_expr_set_u32(e, NFTNL_EXPR_FIB_FLAGS, NFTA_FIB_F_DADDR);
        nftnl_expr_set_u32(e, NFTNL_EXPR_FIB_DREG, SLOT_REGISTER(slot));
    } else {
        struct nftnl_expr *e = rule_step(nft, "ct");
        nftnl_expr_set_u32(e, NFTNL_EXPR_CT_KEY, fields[field].key);
        nftnl_expr_set_u32(e, NFTNL_EXPR_CT_DREG, SLOT_REGISTER(slot));
        if (origin != FROM_FLOW)
            nftnl_expr_set_u8(e, NFTNL_EXPR_CT_DIR, origin == FROM_ORIGINAL ? IP_CT_DIR_ORIGINAL : IP_CT_DIR_REPLY);
    }
}

static void set_value(struct nftnl_expr *e, uint16_t attribute, int field, uint32_t value) {
    uint32_t size = fields[field].size;
    uint32_t word = fields[field].is_big_endian ? htonl(value << (8 * (4 - size))) : value;
    nftnl_expr_set(e, attribute, &word, size);
}

void rule_constant(struct nft *nft, int slot, enum nft_field field, uint32_t value) {
    struct nftnl_expr *e = rule_step(nft, "immediate");
    nftnl_expr_set_u32(e, NFTNL_EXPR_IMM_DREG, SLOT_REGISTER(slot));
    set_value(e, NFTNL_EXPR_IMM_DATA, field, value);
    nft->loaded[slot] = field;
}

void rule_mask(struct nft *nft, int slot, uint32_t keep, uint32_t flip) {
    struct nftnl_expr *e = rule_step(nft, "bitwise");
    nftnl_expr_set_u32(e, NFTNL_EXPR_BITWISE_SREG, SLOT_REGISTER(slot));
    nftnl_expr_set_u32(e, NFTNL_EXPR_BITWISE_DREG, SLOT_REGISTER(slot));
    nftnl_expr_set_u32(e, NFTNL_EXPR_BITWISE_LEN, fields[nft->loaded[slot]].size);
    set_value(e, NFTNL_EXPR_BITWISE_MASK, nft->loaded[slot], keep);
    set_value(e, NFTNL_EXPR_BITWISE_XOR, nft->loaded[slot], flip);
}

static struct nftnl_expr *comparison(struct nft *nft, enum nft_cmp_ops operation) {
    struct nftnl_expr *e = rule_step(nft, "cmp");
    nftnl_expr_set_u32(e, NFTNL_EXPR_CMP_SREG, SLOT_REGISTER(0));
    nftnl_expr_set_u32(e, NFTNL_EXPR_CMP_OP, operation);
    return e;
}

static void compare(struct nft *nft, enum nft_field field, uint32_t mask, enum nft_cmp_ops operation, uint32_t value) {
    rule_load(nft, 0, field);
    if (mask != UINT32_MAX) rule_mask(nft, 0, mask, 0);
    set_value(comparison(nft, operation), NFTNL_EXPR_CMP_DATA, field, value);
}

void rule_is(struct nft *nft, enum nft_field field, uint32_t value) {
    compare(nft, field, UINT32_MAX, NFT_CMP_EQ, value);
}

void rule_is_not(struct nft *nft, enum nft_field field, uint32_t value) {
    compare(nft, field, UINT32_MAX, NFT_CMP_NEQ, value);
}

void rule_has_any(struct nft *nft, enum nft_field field, uint32_t bits) {
    compare(nft, field, bits, NFT_CMP_NEQ, 0);
}

void rule_has_none(struct nft *nft, enum nft_field field, uint32_t bits) {
    compare(nft, field, bits, NFT_CMP_EQ, 0);
}

void rule_is_within(struct nft *nft, enum nft_field field, uint32_t address, uint8_t prefix_length) {
    compare(nft, field, prefix_mask(prefix_length), NFT_CMP_EQ, address);
}

void rule_name_starts(struct nft *nft, enum nft_meta_keys key, const char *prefix) {
    load_meta(nft, 0, key);
    nftnl_expr_set(comparison(nft, NFT_CMP_EQ), NFTNL_EXPR_CMP_DATA, prefix, (uint32_t)strlen(prefix));
}

void rule_look_up(struct nft *nft, const struct nft_set *set) {
    struct nftnl_expr *e = rule_step(nft, "lookup");
    nftnl_expr_set_str(e, NFTNL_EXPR_LOOKUP_SET, set->name);
    nftnl_expr_set_u32(e, NFTNL_EXPR_LOOKUP_SREG, SLOT_REGISTER(0));
    if (set->value[0]) nftnl_expr_set_u32(e, NFTNL_EXPR_LOOKUP_DREG, SLOT_REGISTER(0));
}

void rule_store_mark(struct nft *nft) {
    struct nftnl_expr *e = rule_step(nft, "meta");
    nftnl_expr_set_u32(e, NFTNL_EXPR_META_KEY, NFT_META_MARK);
    nftnl_expr_set_u32(e, NFTNL_EXPR_META_SREG, SLOT_REGISTER(0));
}

static void for_each_source(struct nft *nft, const struct nft_set *set, struct nftnl_expr *take_test) {
    rule_load(nft, 0, FIELD_SOURCE);
    struct nftnl_expr *e = rule_step(nft, "dynset");
    nftnl_expr_set_str(e, NFTNL_EXPR_DYNSET_SET_NAME, set->name);
    nftnl_expr_set_u32(e, NFTNL_EXPR_DYNSET_SREG_KEY, SLOT_REGISTER(0));
    nftnl_expr_set_u32(e, NFTNL_EXPR_DYNSET_OP, set->timeout_ms ? NFT_DYNSET_OP_UPDATE : NFT_DYNSET_OP_ADD);
    nftnl_expr_set(e, NFTNL_EXPR_DYNSET_EXPR, take_test, 0);
}

void rule_rate(struct nft *nft, const struct nft_set *set, bool is_over, uint64_t per_second, uint32_t burst) {
    struct nftnl_expr *limit = new_expression("limit");
    nftnl_expr_set_u64(limit, NFTNL_EXPR_LIMIT_RATE, per_second);
    nftnl_expr_set_u64(limit, NFTNL_EXPR_LIMIT_UNIT, 1);
    nftnl_expr_set_u32(limit, NFTNL_EXPR_LIMIT_BURST, burst);
    nftnl_expr_set_u32(limit, NFTNL_EXPR_LIMIT_TYPE, NFT_LIMIT_PKTS);
    nftnl_expr_set_u32(limit, NFTNL_EXPR_LIMIT_FLAGS, is_over ? NFT_LIMIT_F_INV : 0);
    for_each_source(nft, set, limit);
}

void rule_flows_exceed(struct nft *nft, const struct nft_set *set, uint32_t count) {
    struct nftnl_expr *limit = new_expression("connlimit");
    nftnl_expr_set_u32(limit, NFTNL_EXPR_CONNLIMIT_COUNT, count);
    nftnl_expr_set_u32(limit, NFTNL_EXPR_CONNLIMIT_FLAGS, NFT_CONNLIMIT_F_INV);
    for_each_source(nft, set, limit);
}

void rule_log(struct nft *nft, uint16_t group, uint32_t bytes) {
    struct nftnl_expr *e = rule_step(nft, "log");
    nftnl_expr_set_u16(e, NFTNL_EXPR_LOG_GROUP, group);
    /* Otherwise the kernel gathers a hundred packets, or waits for a second. */
    nftnl_expr_set_u16(e, NFTNL_EXPR_LOG_QTHRESHOLD, 1);
    if (bytes) nftnl_expr_set_u32(e, NFTNL_EXPR_LOG_SNAPLEN, bytes);
}

static void end_with(struct nft *nft, int verdict, const char *chain) {
    struct nftnl_expr *e = rule_step(nft, "immediate");
    nftnl_expr_set_u32(e, NFTNL_EXPR_IMM_DREG, NFT_REG_VERDICT);
    nftnl_expr_set_u32(e, NFTNL_EXPR_IMM_VERDICT, (uint32_t)verdict);
    if (chain) nftnl_expr_set_str(e, NFTNL_EXPR_IMM_CHAIN, chain);
    rule_end(nft);
}

void rule_accept(struct nft *nft) {
    end_with(nft, NF_ACCEPT, NULL);
}

void rule_drop(struct nft *nft) {
    end_with(nft, NF_DROP, NULL);
}

void rule_goto(struct nft *nft, const char *chain) {
    end_with(nft, NFT_GOTO, chain);
}

void rule_jump(struct nft *nft, const char *chain) {
    end_with(nft, NFT_JUMP, chain);
}

void rule_reset(struct nft *nft) {
    nftnl_expr_set_u32(rule_step(nft, "reject"), NFTNL_EXPR_REJECT_TYPE, NFT_REJECT_TCP_RST);
    rule_end(nft);
}

void rule_unreachable(struct nft *nft, uint8_t icmp_code) {
    struct nftnl_expr *e = rule_step(nft, "reject");
    nftnl_expr_set_u32(e, NFTNL_EXPR_REJECT_TYPE, NFT_REJECT_ICMP_UNREACH);
    nftnl_expr_set_u8(e, NFTNL_EXPR_REJECT_CODE, icmp_code);
    rule_end(nft);
}

void rule_translate(struct nft *nft, enum nft_nat_types type, bool has_port) {
    struct nftnl_expr *e = rule_step(nft, "nat");
    nftnl_expr_set_u32(e, NFTNL_EXPR_NAT_TYPE, type);
    nftnl_expr_set_u32(e, NFTNL_EXPR_NAT_FAMILY, NFPROTO_IPV4);
    nftnl_expr_set_u32(e, NFTNL_EXPR_NAT_REG_ADDR_MIN, SLOT_REGISTER(0));
    if (has_port) nftnl_expr_set_u32(e, NFTNL_EXPR_NAT_REG_PROTO_MIN, SLOT_REGISTER(1));
    rule_end(nft);
}

void rule_masquerade(struct nft *nft) {
    rule_step(nft, "masq");
    rule_end(nft);
}
