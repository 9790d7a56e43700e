/* The node's network: gives a network namespace an eth0 whose traffic is filtered outside it. Nothing is set up, and
 * the host is not touched, until the first sandbox needs it. What is in force stays so without the daemon.
 *
 * Thread-safe, and everything blocks unless it says otherwise. Calls for one endpoint come one at a time. */
#pragma once

#include "base/error.h"
#include "base/incident.h"
#include "base/resolver.h"
#include "net/services.h"

#include <sys/types.h>

struct net;
/* One sandbox's address, rules, membership of a group and published ports. */
struct endpoint;

struct net_settings {
    const char *range;         /* the CIDR that sandboxes' addresses come from, or NULL for the default */
    const char *services_file; /* or NULL */
    const char *resolvers;     /* ADDRESS[:PORT], separated by commas; or NULL for the host's own */
};

/* Borrowed for as long as the network is open. */
struct net_host {
    const char *program_dir, *node_id;
    int state_fd;
    struct net_settings settings;
    /* Puts a helper process into its cgroup. */
    int (*place)(void *context, pid_t pid, dsec_error *err);
    /* These two come on any thread, may name a sandbox that has gone, and must not call back. */
    void (*on_incident)(void *context, const char *id, enum incident_kind kind, const char *subject, uint64_t count);
    /* The platform failed to carry traffic that the rules allow, at some point between those times. `id` is NULL if
     * that may have hit any sandbox whose rules need names or services. */
    void (*on_fault)(void *context, const char *id, int64_t from_unix_ms, int64_t to_unix_ms, const char *reason);
    void *context;
};

int net_parse_range(struct address_range *out, const char *text, dsec_error *err);
/* Checks the settings, and reads the services. */
int net_open(struct net **out, const struct net_host *host, dsec_error *err);
/* Frees the endpoints, which stay in force. */
void net_close(struct net *net);
/* For a daemon that is not running: leaves nothing, on the host either. */
int net_purge(int state_fd, const char *node_id, dsec_error *err);

/* These two never block. -EINVAL names a rule whose service this node does not define. */
int net_check_policy(const struct net *net, const struct policy *policy, dsec_error *err);
const struct services *net_services(const struct net *net);

struct net_port {
    uint8_t protocol;
    uint16_t port, node_port;
    uint32_t node_address;
};

enum { NET_PORTS_MAX = 64, NET_NAMES_MAX = 8 };

struct endpoint_plan {
    const char *id;
    struct policy *policy;
    const char *group;  /* unique on the node, so with its project in it; or NULL */
    char *const *names; /* by which the group finds it, beside its id */
    size_t name_count;
};

/* It has its address from now on, but no interface. -ENOSPC if the range is used up. -E2BIG, here and for new rules, if
 * they are too intricate for the filter. */
int endpoint_new(struct endpoint **out, struct net *net, const struct endpoint_plan *plan, dsec_error *err);
/* Makes eth0 in that namespace, with the address and a default route. An earlier eth0, in any namespace, goes. */
int endpoint_plug(struct endpoint *endpoint, int namespace_fd, dsec_error *err);
/* Whether its eth0 exists. One that was adopted has none if the router was lost while there was no daemon. */
bool endpoint_is_plugged(struct endpoint *endpoint);
/* Cuts the connections that the new rules do not allow. After a failure the old rules stand. */
int endpoint_set_policy(struct endpoint *endpoint, struct policy *policy, dsec_error *err);
/* Fills in a node_port of 0. -EADDRINUSE if anything on the node has it. */
int endpoint_publish(struct endpoint *endpoint, struct net_port *port, dsec_error *err);
int endpoint_unpublish(struct endpoint *endpoint, uint8_t protocol, uint16_t port, dsec_error *err);
/* Whoever gets its address next inherits nothing. Accepts NULL. */
void endpoint_free(struct endpoint *endpoint);
/* Never blocks. */
uint32_t endpoint_address(const struct endpoint *endpoint);

/* After net_open: endpoint_adopt for each on record, which puts back in force what the record says, whatever a daemon
 * that died had half done; then net_recover, once, which removes all others. */
int endpoint_adopt(struct endpoint **out, struct net *net, const struct endpoint_plan *plan, uint32_t address,
                   const struct net_port *ports, size_t port_count, dsec_error *err);
int net_recover(struct net *net, dsec_error *err);

/* Returns once all that happened before the call has been given to on_incident and on_fault, or after a second. */
void net_flush(struct net *net);
