/* What the node keeps about a sandbox's network, from when it first needs one until its teardown. */
#pragma once

#include "node/net_news.h"
#include "node/node_private.h"
#include "node/outages.h"

struct network {
    struct sandbox *sandbox;
    struct policy *policy;
    /* While it is starting, a thread fills these in. The API sees only `shown`. */
    struct net_port *ports;
    size_t port_count;
    Dsec__V1__PublishedPort **shown; /* one block, for `shown_count` of them */
    size_t shown_count;
    char *adoption_failure;

    struct network_change *changes; /* oldest first, and only that one is under way */
    size_t change_count;

    struct outages outages;
    struct flush_waiter verdict; /* while a result is detained */
};

/* Once that is so, it stays so until its teardown. */
static inline bool network_is_plugged(const struct sandbox *s) {
    return s->network && *s->address;
}

/* network.c */
int networks_open(struct node *node, dsec_error *err);
/* The loop must run once more. */
void networks_close(struct node *node);

/* Whether this node can give these rules to this caller: -EINVAL, -ENOTSUP or -EPERM if not. */
int network_vet_rules(struct policy **out, const struct node *node, const Dsec__V1__NetworkRules *rules,
                      bool by_operator, dsec_error *err);
/* The same for a spec that has been checked. `out` is NULL if it needs no network. */
int network_vet_spec(struct policy **out, const struct node *node, const Dsec__V1__SandboxSpec *spec, bool by_operator,
                     dsec_error *err);

/* For a new sandbox, with the ports of its spec. A NULL policy does nothing. */
void network_plan(struct sandbox *sandbox, struct policy *policy);
/* With no ports, and no group. */
void network_new(struct sandbox *sandbox, struct policy *policy);
/* The rest accept a sandbox that has no network. */
void network_free(struct sandbox *sandbox);

/* These three block, and run on whichever thread has the instance. The first gives it an endpoint, and a failure is
 * judged as below. The last also waits for what the network has yet to report. */
int network_make_endpoint(struct sandbox *sandbox, dsec_error *err);
void network_drop_endpoint(struct sandbox *sandbox);
void network_retire_endpoint(struct sandbox *sandbox);
/* Marks a failure of an endpoint as fault_of_node does, unless the request is to blame. */
int network_judge_failure(dsec_error *err);

/* Back on the loop, after its endpoint or its ports have changed. */
void network_show(struct sandbox *sandbox);
void network_on_torn_down(struct sandbox *sandbox);
/* Whether others could tell that it is still there until its teardown. */
bool network_has_callers(const struct sandbox *sandbox);

struct inherited_ports {
    Dsec__V1__PublishedPort items[NET_PORTS_MAX], *pointers[NET_PORTS_MAX];
};

/* Has a spec publish the ports that are published now, each on any port of the node. The node's side is the original's
 * alone, and whoever forks or restores may lack the right to choose one. */
void network_inherit_ports(Dsec__V1__SandboxSpec *spec, struct inherited_ports *ports, const struct network *network);

/* What a record borrows. */
struct network_record_space {
    Dsec__Internal__NetworkRecord record;
    Dsec__Internal__Outage outages[OUTAGES_MAX], *pointers[OUTAGES_MAX];
};

Dsec__Internal__Outage **network_record_outages(struct network_record_space *space, const struct outages *outages);
void network_load_outages(struct outages *outages, Dsec__Internal__Outage *const *items, size_t count);
/* NULL unless it is plugged. */
Dsec__Internal__NetworkRecord *network_record(struct network_record_space *space, const struct sandbox *sandbox);
/* Blocks. A failure is kept in `adoption_failure`. */
void network_adopt(struct sandbox *sandbox, const Dsec__Internal__Record *record);
/* Once the backends have recovered. Blocks. */
int networks_recover(struct node *node, dsec_error *err);

/* For link_events.list_variables. */
bool network_list_variables(const struct sandbox *sandbox, struct buffer *tail);

/* network_blame.c. The context is the node. */
void network_on_fault(void *context, const char *id, int64_t from_unix_ms, int64_t to_unix_ms, const char *reason);
/* For link_events.detains and .vet. */
bool network_detains(struct sandbox *sandbox, const struct frame *frame);
void network_vet_result(const struct sandbox *sandbox, const struct channel *channel, struct frame *frame,
                        struct buffer *scratch);

/* groups.c. The first two accept a sandbox that has no group, and the second one that has left it. */
void group_join(struct sandbox *sandbox);
void group_leave(struct sandbox *sandbox);
/* Whether it has a member that has not ended. */
bool group_is_here(const struct node *node, const char *project, const char *name);
/* The name that is unique on the node, to be freed. */
char *group_scoped_name(const char *project, const char *name);
