/* A sandbox's network rules: their grammar and their meaning. No I/O. A policy never changes, and any thread may use
 * it.
 *
 *     rule    = target [":" ports] ["/tcp" | "/udp"]  |  service [path]
 *     target  = "internet" | ADDRESS | CIDR | HOST | "*." DOMAIN
 *     ports   = PORT ["-" PORT]
 *
 * A word without a dot, other than "internet", is a service. A path is for `deny` alone. Any deny overrides any allow.
 * "internet" is every public address, under any name. A private or link-local address, or one of the node's own, is
 * reached only through a rule that names it: a CIDR that lies within such a range, the address itself, or a HOST. No
 * rule opens the node's loopback, or multicast. "*.DOMAIN" is every name beneath DOMAIN, but not DOMAIN itself. */
#pragma once

#include "base/error.h"
#include "net/address_range.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { RULES_MAX = 256, RULE_BYTES_MAX = 512, HOST_NAME_SIZE = 254 };

enum rule_target { RULE_INTERNET, RULE_CIDR, RULE_HOST, RULE_DOMAIN, RULE_SERVICE };

struct rule {
    const char *text; /* as it was given */
    bool denies;
    enum rule_target target;
    uint32_t address; /* of RULE_CIDR, in host order, as all addresses here are */
    uint8_t prefix_length;
    const char *name;               /* in lower case, without "*." or a final dot */
    const char *path;               /* of RULE_SERVICE, as url_path_fold gives it; or NULL */
    uint8_t protocol;               /* IPPROTO_TCP, IPPROTO_UDP, or 0 for both and ping */
    uint16_t first_port, last_port; /* 0 and 65535 if it names none. Ping has port 0. */
};

struct policy;

/* -EINVAL quotes the first rule that is malformed, and says why. It does not know which services exist. */
int policy_parse(struct policy **out, char *const *allow, size_t allow_count, char *const *deny, size_t deny_count,
                 dsec_error *err);
struct policy *policy_ref(struct policy *policy);
void policy_unref(struct policy *policy);
const struct rule *policy_rules(const struct policy *policy, size_t *count);
/* The same for the same set of rules, in any order or spelling. A line for each, which policy_from_text reads back. */
const char *policy_text(const struct policy *policy);
int policy_from_text(struct policy **out, const char *text, dsec_error *err);

/* Loopback, private, shared, link-local, multicast and otherwise reserved ranges. */
const struct address_range *reserved_ranges(size_t *count);
bool address_is_public(uint32_t address);
/* An address or a CIDR. -EINVAL quotes the text. */
int address_range_parse(struct address_range *out, const char *text, dsec_error *err);

enum { OPEN_RANGES_MAX = 16 };

/* The same rules, for an author who is not trusted: whatever they say, a private address or one of the node's own is
 * refused unless it lies in `open`. Its text says so too. */
int policy_confine(struct policy **out, const struct policy *policy, const struct address_range *open, size_t count,
                   dsec_error *err);
bool policy_is_confined(const struct policy *policy);
/* None if it is not confined. Only these, its CIDRs and the reserved ranges make a route depend on the address. */
const struct address_range *policy_open_ranges(const struct policy *policy, size_t *count);

struct destination {
    uint32_t address;
    bool is_node; /* one of the node's own addresses, which counts as private */
    uint8_t protocol;
    uint16_t port;
    /* That the address was found by; "" if the connection proved to have none; or NULL if it is not known. */
    const char *name;
};

enum policy_route {
    ROUTE_REFUSED,
    ROUTE_DIRECT,  /* allowed, whatever name it is for */
    ROUTE_BY_NAME, /* it depends on the name. Only for a destination without one. */
};

/* Whether it is a rule for that host, or for a domain above it. */
bool rule_covers_name(const struct rule *rule, const char *name);
enum policy_route policy_route(const struct policy *policy, const struct destination *to);
/* Whether some connection under that name could be allowed. Of the rules by address, only 0.0.0.0/0 allows lookups. */
bool policy_allows_lookup(const struct policy *policy, const char *name);
/* `path` is as the request has it, without its query. With NULL: whether some path is allowed. */
bool policy_allows_service(const struct policy *policy, const char *service, const char *path);

/* Copies a host name in lower case and without its final dot. Returns NULL, or else why it is no host name. */
const char *host_name_parse(char out[HOST_NAME_SIZE], const char *text, size_t length);
/* Whether a rule could name a service so. */
bool service_name_is_valid(const char *name);
