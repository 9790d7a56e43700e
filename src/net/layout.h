/* What the daemon and dsec-router both know of the router's namespace. A new daemon adopts an old router, so none of it
 * changes.
 *
 *     sandbox ── veth ── router ── uplink ── node
 *
 * dsec-router writes the rules, which are the same for every sandbox. The daemon fills the sets below. */
#pragma once

#include "net/kernel/nft_rule.h"
#include "net/rules.h"

#define ROUTER_TABLE "dsec"

enum { LOOPBACK_INDEX = 1, UPLINK_INDEX = 2, FIRST_WIRE_INDEX = 16 };

/* 169.254.80.0/21 has a block of eight addresses for each daemon on a node. */
#define UPLINKS_ADDRESS 0xa9fe5000U
enum { UPLINKS_PREFIX_LENGTH = 21, BLOCK_PREFIX_LENGTH = 29, BLOCK_SIZE_IN_ADDRESSES = 8, UPLINKS_MAX = 256 };

/* The node cannot see a packet's mark, so the router's address tells it what the packet is. */
enum block_offset {
    AT_NODE = 1,
    AT_OUTBOUND,  /* the source of what sandboxes send beyond the node */
    AT_NODEBOUND, /* the source of what their rules let them send to the node itself */
    AT_PUBLIC,    /* the destination for a published port */
    AT_LOCAL,     /* the same for one on the node's loopback address, which only AT_NODE may use */
};

/* A set of rules is compiled into a *program*, whose number a new connection looks up by its source. The longest prefix
 * of its destination then gives a *row*, and the longest prefix of its port a verdict. Each step tries a hash table
 * with every length, and leaves its result in the packet's mark:
 *
 *     program (17 bits) | row (10 bits) | length of the prefix (5 bits)      for a port
 *     program (17 bits) | MARK_IS_NODE  | length of the prefix (6 bits)      for an address */
enum {
    MARK_PROGRAM_SHIFT = 15,
    MARK_ROW_SHIFT = 5,
    MARK_IS_NODE = 1 << 14,
    PROGRAM_NUMBERS = 1 << 17,
    ROWS_MAX = 1 << 10
};
enum verdict { VERDICT_REFUSED, VERDICT_DIRECT, VERDICT_BY_NAME, VERDICT_TO_NODE };

/* The one source address that each veth may use. */
static const struct nft_set wires_set = {"wires", {TYPE_INTERFACE, TYPE_ADDRESS}};
static const struct nft_set programs_set = {"programs", {TYPE_ADDRESS}, {TYPE_MARK}};
static const struct nft_set addresses_set = {"addresses", {TYPE_MARK, TYPE_ADDRESS}, {TYPE_MARK}};
static const struct nft_set ports_set = {"ports", {TYPE_MARK, TYPE_PROTOCOL, TYPE_PORT}, {TYPE_MARK}};
/* A rule cannot compare two lookups, so membership is kept in both forms. */
static const struct nft_set groups_set = {"groups", {TYPE_ADDRESS}, {TYPE_MARK}};
static const struct nft_set members_set = {"members", {TYPE_MARK, TYPE_ADDRESS}};
