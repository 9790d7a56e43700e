/* Writes a rule at the end of the current chain, step by step. A step that does not match skips the rest of the rule.
 * Steps pass values in slots of four bytes; a key or a value of several fields takes the slots from 0 up. Numbers are
 * in host order. */
#pragma once

#include "net/kernel/nft.h"

#include <libnftnl/expr.h>

enum nft_field {
    FIELD_IN, /* an interface's index */
    FIELD_OUT,
    FIELD_MARK,
    FIELD_PROTOCOL,
    FIELD_VERSION_AND_LENGTH,
    FIELD_SIZE,
    FIELD_FRAGMENT,
    FIELD_SOURCE,
    FIELD_DESTINATION,
    FIELD_PORT, /* the destination's */
    FIELD_ICMP_TYPE,
    FIELD_FLOW_STATE,
    FIELD_FLOW_STATUS,
    FIELD_FLOW_CALLER,
    FIELD_FLOW_ANSWERER,
    FIELD_DESTINATION_TYPE, /* RTN_LOCAL and so on */
};

/* For what the steps below do not cover. The rule owns it. */
struct nftnl_expr *rule_step(struct nft *nft, const char *name);
#define SLOT_REGISTER(slot) (NFT_REG32_00 + (slot))

void rule_load(struct nft *nft, int slot, enum nft_field field);
/* A constant, in the form of that field. */
void rule_constant(struct nft *nft, int slot, enum nft_field field, uint32_t value);
/* The slot becomes (slot & keep) ^ flip. */
void rule_mask(struct nft *nft, int slot, uint32_t keep, uint32_t flip);

/* These use slot 0. */
void rule_is(struct nft *nft, enum nft_field field, uint32_t value);
void rule_is_not(struct nft *nft, enum nft_field field, uint32_t value);
void rule_has_any(struct nft *nft, enum nft_field field, uint32_t bits);
void rule_has_none(struct nft *nft, enum nft_field field, uint32_t bits);
void rule_is_within(struct nft *nft, enum nft_field field, uint32_t address, uint8_t prefix_length);
/* `key` is NFT_META_IIFNAME or NFT_META_OIFNAME. */
void rule_name_starts(struct nft *nft, enum nft_meta_keys key, const char *prefix);

/* Matches if the slots are in the set. A map's value replaces them. */
void rule_look_up(struct nft *nft, const struct nft_set *set);
/* Sets the packet's mark from slot 0. */
void rule_store_mark(struct nft *nft);

/* These keep a count for each source address, in a set of NFT_SET_EVAL. The first needs it to have a timeout. */
void rule_rate(struct nft *nft, const struct nft_set *set, bool is_over, uint64_t per_second, uint32_t burst);
void rule_flows_exceed(struct nft *nft, const struct nft_set *set, uint32_t count);

/* `bytes` of the packet, or all of it for 0. */
void rule_log(struct nft *nft, uint16_t group, uint32_t bytes);

/* Each of these ends the rule. */
void rule_end(struct nft *nft);
void rule_accept(struct nft *nft);
void rule_drop(struct nft *nft);
void rule_goto(struct nft *nft, const char *chain);
void rule_jump(struct nft *nft, const char *chain);
void rule_reset(struct nft *nft);
void rule_unreachable(struct nft *nft, uint8_t icmp_code);
/* To the address in slot 0, and the port in slot 1 if there is one. */
void rule_translate(struct nft *nft, enum nft_nat_types type, bool has_port);
void rule_masquerade(struct nft *nft);
