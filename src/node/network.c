/* The node's network, and the life of a sandbox's endpoint in it. */
#include "node/network.h"

#include "base/clock.h"
#include "base/memory.h"
#include "node/fault.h"

#include <arpa/inet.h>

static int place_helper(void *node, pid_t pid, dsec_error *err) {
    return cgroup_service_add(((struct node *)node)->options.host->cgroups, SERVICE_NETWORK, pid, err);
}

static void post_incident(void *node, const char *id, enum incident_kind kind, const char *subject, uint64_t count) {
    net_news_add_incident(((struct node *)node)->net_news, id, kind, subject, count);
}

static void post_fault(void *node, const char *id, int64_t from_unix_ms, int64_t to_unix_ms, const char *reason) {
    net_news_add_fault(((struct node *)node)->net_news, id, from_unix_ms, to_unix_ms, reason);
}

static void on_incident(void *node, const char *id, enum incident_kind kind, const char *subject, uint64_t count) {
    struct sandbox *s;
    if (id && node_find(&s, node, id, NULL) == 0) sandbox_note_incident(s, kind, subject, count);
}

int networks_open(struct node *node, dsec_error *err) {
    static const struct net_news_events events = {on_incident, network_on_fault};
    const struct backend_host *host = node->options.host;
    if (!node->options.net) return 0;
    node->net_news = net_news_new(node->loop, &events, node);
    node->net_host = (struct net_host){.program_dir = host->program_dir,
                                       .node_id = host->node_id,
                                       .state_fd = host->state_fd,
                                       .settings = *node->options.net,
                                       .place = place_helper,
                                       .on_incident = post_incident,
                                       .on_fault = post_fault,
                                       .context = node};
    if (net_open(&node->net, &node->net_host, err) < 0) return error_code(err);
    net_news_follow(node->net_news, node->net);
    return 0;
}

void networks_close(struct node *node) {
    if (node->net) net_close(node->net);
    net_news_close(node->net_news);
}

int network_vet_rules(struct policy **out, const struct node *node, const Dsec__V1__NetworkRules *rules,
                      bool by_operator, dsec_error *err) {
    if (!node->net) return error_set(err, -ENOTSUP, "this node has no network");
    struct policy *policy;
    if (rules_read(&policy, rules, err) < 0) return error_code(err);
    int code = net_check_policy(node->net, policy, err);
    if (code == 0 && by_operator) *out = policy_ref(policy);
    if (code == 0 && !by_operator) code = grants_confine(out, &node->options.grants, policy, err);
    policy_unref(policy);
    return code;
}

int network_vet_spec(struct policy **out, const struct node *node, const Dsec__V1__SandboxSpec *spec, bool by_operator,
                     dsec_error *err) {
    for (size_t i = 0; i < spec->n_publish && !by_operator; i++) {
        struct net_port port;
        if (port_read(&port, spec->publish[i], err) < 0 || grants_check_port(&node->options.grants, &port, err) < 0)
            return error_code(err);
    }
    if (spec_wants_network(spec)) return network_vet_rules(out, node, spec->network, by_operator, err);
    *out = NULL;
    return 0;
}

void network_new(struct sandbox *s, struct policy *policy) {
    s->network = must_new(struct network);
    s->network->sandbox = s;
    s->network->policy = policy ? policy_ref(policy) : NULL;
}

static void take_ports(struct network *network, Dsec__V1__PublishedPort *const *ports, size_t count) {
    network->ports = must_calloc(count, sizeof *network->ports);
    for (size_t i = 0; i < count; i++)
        network->port_count += port_read(&network->ports[network->port_count], ports[i], NULL) == 0;
}

void network_plan(struct sandbox *s, struct policy *policy) {
    if (!policy) return;
    network_new(s, policy);
    take_ports(s->network, s->spec->publish, s->spec->n_publish);
    group_join(s);
}

void network_free(struct sandbox *s) {
    AUTO_FREE struct network *network = s->network;
    if (!network) return;
    s->network = NULL;
    group_leave(s);
    flush_waiter_cancel(&network->verdict);
    outages_fini(&network->outages);
    if (network->policy) policy_unref(network->policy);
    free(network->ports);
    free(network->shown);
    free(network->adoption_failure);
}

static struct endpoint_plan plan_of(const struct sandbox *s, const char *scoped_group) {
    return (struct endpoint_plan){s->id, s->network->policy, *s->spec->group ? scoped_group : NULL, s->spec->names,
                                  s->spec->n_names};
}

int network_judge_failure(dsec_error *err) {
    bool is_of_request = err->code == -EADDRINUSE || err->code == -EADDRNOTAVAIL || err->code == -E2BIG;
    return is_of_request ? err->code : fault_of_node(err);
}

int network_make_endpoint(struct sandbox *s, dsec_error *err) {
    if (!s->network) return 0;
    AUTO_FREE char *group = group_scoped_name(s->project, s->spec->group);
    struct endpoint_plan plan = plan_of(s, group);
    if (endpoint_new(&s->instance.endpoint, s->node->net, &plan, err) < 0) {
        error_prefix(err, "give the sandbox a network");
        return network_judge_failure(err);
    }
    for (size_t i = 0; i < s->network->port_count; i++) {
        if (endpoint_publish(s->instance.endpoint, &s->network->ports[i], err) == 0) continue;
        network_drop_endpoint(s);
        return network_judge_failure(err);
    }
    return 0;
}

void network_drop_endpoint(struct sandbox *s) {
    endpoint_free(s->instance.endpoint);
    s->instance.endpoint = NULL;
}

void network_retire_endpoint(struct sandbox *s) {
    if (s->instance.endpoint) net_flush(s->node->net);
    network_drop_endpoint(s);
}

static void format_address(char out[INET_ADDRSTRLEN], uint32_t address) {
    inet_ntop(AF_INET, &(struct in_addr){htonl(address)}, out, INET_ADDRSTRLEN);
}

void network_show(struct sandbox *s) {
    struct network *network = s->network;
    if (!s->instance.endpoint) return;
    format_address(s->address, endpoint_address(s->instance.endpoint));
    struct shown_port {
        Dsec__V1__PublishedPort message;
        char address[INET_ADDRSTRLEN];
    };
    size_t count = network->shown_count = network->port_count;
    free(network->shown);
    network->shown = must_calloc(count, sizeof *network->shown + sizeof(struct shown_port));
    struct shown_port *shown = (struct shown_port *)(network->shown + count);
    for (size_t i = 0; i < count; i++, shown++) {
        const struct net_port *port = &network->ports[i];
        dsec__v1__published_port__init(network->shown[i] = &shown->message);
        shown->message.port = port->port;
        shown->message.udp = port->protocol == IPPROTO_UDP;
        shown->message.node_port = port->node_port;
        format_address(shown->message.node_address = shown->address, port->node_address);
    }
}

void network_on_torn_down(struct sandbox *s) {
    if (network_is_plugged(s)) net_news_deliver(s->node->net_news);
    network_free(s);
}

bool network_has_callers(const struct sandbox *s) {
    return s->network && (s->network->shown_count > 0 || s->group);
}

void network_inherit_ports(Dsec__V1__SandboxSpec *spec, struct inherited_ports *ports, const struct network *network) {
    spec->publish = ports->pointers;
    spec->n_publish = network ? network->shown_count : 0;
    for (size_t i = 0; i < spec->n_publish; i++) {
        dsec__v1__published_port__init(ports->pointers[i] = &ports->items[i]);
        ports->items[i].port = network->shown[i]->port;
        ports->items[i].udp = network->shown[i]->udp;
    }
}

Dsec__Internal__Outage **network_record_outages(struct network_record_space *space, const struct outages *outages) {
    for (size_t i = 0; i < outages->count; i++) {
        dsec__internal__outage__init(space->pointers[i] = &space->outages[i]);
        space->outages[i].from_unix_ms = outages->items[i].from_unix_ms;
        space->outages[i].to_unix_ms = outages->items[i].to_unix_ms;
        space->outages[i].reason = outages->items[i].reason;
    }
    return space->pointers;
}

void network_load_outages(struct outages *outages, Dsec__Internal__Outage *const *items, size_t count) {
    for (size_t i = 0; i < count; i++)
        outages_add(outages, items[i]->from_unix_ms, items[i]->to_unix_ms, items[i]->reason);
}

Dsec__Internal__NetworkRecord *network_record(struct network_record_space *space, const struct sandbox *s) {
    if (!network_is_plugged(s) || !s->network->policy) return NULL;
    const struct outages *outages = &s->network->outages;
    dsec__internal__network_record__init(&space->record);
    space->record.policy = (char *)policy_text(s->network->policy);
    space->record.outages = network_record_outages(space, outages);
    space->record.n_outages = outages->count;
    return &space->record;
}

static int adopt_endpoint(struct sandbox *s, const char *policy_text, dsec_error *err) {
    struct network *network = s->network;
    struct in_addr address;
    if (inet_pton(AF_INET, s->address, &address) != 1) return error_set(err, -EBADMSG, "its record is damaged");
    if (policy_from_text(&network->policy, policy_text, err) < 0) return error_code(err);
    AUTO_FREE char *group = group_scoped_name(s->project, s->spec->group);
    struct endpoint_plan plan = plan_of(s, group);
    return endpoint_adopt(&s->instance.endpoint, s->node->net, &plan, ntohl(address.s_addr), network->ports,
                          network->port_count, err);
}

static void fail_adoption(struct sandbox *s, dsec_error *err) {
    error_prefix(err, "the daemon was restarted, and could not restore the sandbox's network");
    s->network->adoption_failure = must_strdup(err->message);
}

void network_adopt(struct sandbox *s, const Dsec__Internal__Record *record) {
    if (!record->network) return;
    network_new(s, NULL);
    group_join(s);
    take_ports(s->network, record->sandbox->ports, record->sandbox->n_ports);
    network_load_outages(&s->network->outages, record->network->outages, record->network->n_outages);
    dsec_error err;
    if (adopt_endpoint(s, record->network->policy, &err) < 0) fail_adoption(s, &err);
    network_show(s);
}

int networks_recover(struct node *node, dsec_error *err) {
    if (node->net && net_recover(node->net, err) < 0) return error_code(err);
    for (struct sandbox *s = node->sandboxes; s; s = s->hh.next) {
        if (!s->instance.endpoint || s->instance.is_paused || endpoint_is_plugged(s->instance.endpoint)) continue;
        dsec_error failure;
        if (s->backend->ops->plug(s->backend->state, &s->instance, &failure) < 0) fail_adoption(s, &failure);
        network_on_fault(node, s->id, s->started_unix_ms, clock_unix_ms(), "it was lost while the daemon was down");
    }
    return 0;
}

static bool spec_sets(const Dsec__V1__SandboxSpec *spec, const char *variable) {
    size_t length = strcspn(variable, "=") + 1;
    for (size_t i = 0; i < spec->n_env; i++)
        if (spec->env[i].len >= length && memcmp(spec->env[i].data, variable, length) == 0) return true;
    return false;
}

bool network_list_variables(const struct sandbox *s, struct buffer *tail) {
    const struct services *services = network_is_plugged(s) && s->network->policy ? net_services(s->node->net) : NULL;
    if (!services) return false;
    size_t count;
    AUTO_FREE const char **variables = services_variables(&count, services, s->network->policy);
    for (size_t i = 0; i < count; i++)
        if (!spec_sets(s->spec, variables[i])) frame_add_text(tail, variables[i]);
    return true;
}
