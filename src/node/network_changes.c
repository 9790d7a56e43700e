/* A change is put in force on a thread, then in the sandbox, then on record. A daemon that dies before the last has not
 * answered, and the next one restores what the record says. If the record fails, the opposite change follows. */
#include "node/network_changes.h"

#include "base/memory.h"
#include "node/fault.h"
#include "node/machine_private.h"
#include "node/network.h"

#include <netinet/in.h>
#include <utlist.h>

enum { CHANGES_MAX = 256 };

struct network_change {
    struct machine_request request; /* for a container, only its job */
    struct sandbox *sandbox;        /* held */
    struct network_caller caller;
    enum { CHANGE_RULES, CHANGE_PUBLISH, CHANGE_UNPUBLISH } kind;
    struct policy *policy;
    Dsec__V1__SandboxSpec *spec; /* with those rules */
    struct net_port port;
    bool is_needless;
    dsec_error undone_for; /* zeroed unless it is being taken back */
    struct network_change *prev, *next;
};

static struct net_port *find_port(const struct network *network, const struct net_port *wanted) {
    for (size_t i = 0; i < network->port_count; i++)
        if (network->ports[i].port == wanted->port && network->ports[i].protocol == wanted->protocol)
            return &network->ports[i];
    return NULL;
}

static int change_endpoint(struct network_change *change, struct endpoint *endpoint, dsec_error *err) {
    struct net_port *port = &change->port;
    int code = change->kind == CHANGE_RULES     ? endpoint_set_policy(endpoint, change->policy, err)
               : change->kind == CHANGE_PUBLISH ? endpoint_publish(endpoint, port, err)
                                                : endpoint_unpublish(endpoint, port->protocol, port->port, err);
    return code < 0 ? network_judge_failure(err) : 0;
}

/* A first interface comes last, so that a workload sees nothing of a change that fails. */
static int enforce(struct lane_job *job, dsec_error *err) {
    struct network_change *change = CONTAINER_OF(job, struct network_change, request.job);
    struct sandbox *s = change->sandbox;
    if (change->is_needless) return 0;
    if (s->instance.endpoint) return change_endpoint(change, s->instance.endpoint, err);
    int code = network_make_endpoint(s, err);
    if (code == 0) code = change_endpoint(change, s->instance.endpoint, err);
    if (code == 0 && s->backend->ops->plug(s->backend->state, &s->instance, err) < 0) code = fault_of_node(err);
    if (code < 0) network_drop_endpoint(s);
    return code;
}

/* Leaves the change as its own opposite. */
static void apply(struct network_change *change) {
    struct sandbox *s = change->sandbox;
    struct network *network = s->network;
    if (change->kind == CHANGE_RULES) {
        struct policy *policy = network->policy;
        Dsec__V1__SandboxSpec *spec = s->changed_spec;
        network->policy = change->policy;
        s->changed_spec = change->spec;
        change->policy = policy;
        change->spec = spec;
    } else if (change->kind == CHANGE_PUBLISH) {
        network->ports = must_realloc(network->ports, (network->port_count + 1) * sizeof *network->ports);
        network->ports[network->port_count++] = change->port;
        change->kind = CHANGE_UNPUBLISH;
    } else {
        struct net_port *port = find_port(network, &change->port);
        change->port = *port;
        memmove(port, port + 1, (size_t)(network->ports + --network->port_count - port) * sizeof *port);
        change->kind = CHANGE_PUBLISH;
    }
    network_show(s);
}

static void change_free(struct network_change *change) {
    if (change->policy) policy_unref(change->policy);
    spec_unref(change->spec);
    free(change);
}

static void answer(struct network_change *change, const dsec_error *failure) {
    struct sandbox *s = change->sandbox;
    struct network *network = s->network;
    const struct net_port *port = failure ? NULL : find_port(network, &change->port);
    change->caller.done(change->caller.context, port ? network->shown[port - network->ports] : NULL, failure);
    DL_DELETE(network->changes, change);
    network->change_count--;
    change_free(change);
    sandbox_unref(s);
}

static int submit(struct network_change *change, dsec_error *err);

/* A stop waits until there is no change left. */
static void finish(struct network_change *change, const dsec_error *failure) {
    struct sandbox *s = change->sandbox;
    sandbox_ref(s);
    answer(change, failure);
    dsec_error err;
    while (s->network->changes && submit(s->network->changes, &err) < 0) answer(s->network->changes, &err);
    if (!s->network->changes) {
        s->backend_busy = false;
        if (s->state == SANDBOX_STOPPING) stop_continue(s);
    }
    sandbox_unref(s);
}

static void finish_undoing(struct network_change *change, bool is_undone) {
    dsec_error failure = change->undone_for;
    if (is_undone)
        sandbox_store_soon(change->sandbox);
    else if (!change->sandbox->node->quiescent)
        sandbox_fault(change->sandbox, "a change of its network could be neither recorded nor taken back");
    finish(change, &failure);
}

static void on_recorded(void *context, const dsec_error *failure) {
    struct network_change *change = context;
    if (!failure) {
        finish(change, NULL);
        return;
    }
    change->undone_for = *failure;
    if (submit(change, &(dsec_error){0}) < 0) finish_undoing(change, false);
}

static void on_enforced(struct network_change *change, const dsec_error *failure) {
    struct sandbox *s = change->sandbox;
    dsec_error ended;
    if (!failure && !change->is_needless) apply(change);
    if (change->undone_for.code)
        finish_undoing(change, !failure);
    else if (sandbox_require_running(s, &ended) < 0)
        finish(change, &ended);
    else if (failure || change->is_needless)
        finish(change, failure);
    else
        sandbox_record(s, on_recorded, change);
}

static void on_container_done(struct lane_job *job, const dsec_error *failure) {
    on_enforced(CONTAINER_OF(job, struct network_change, request.job), failure);
}

static void on_machine_done(struct machine_request *request, const dsec_error *failure) {
    on_enforced(CONTAINER_OF(request, struct network_change, request), failure);
}

/* Once it has its turn. */
static int weigh(struct network_change *change, dsec_error *err) {
    const struct sandbox *s = change->sandbox;
    const struct net_port *wanted = &change->port, *port = find_port(s->network, wanted);
    if (change->kind != CHANGE_PUBLISH) {
        change->is_needless = change->kind == CHANGE_UNPUBLISH
                                  ? !port
                                  : !network_is_plugged(s) && !(change->spec && rules_exist(change->spec->network));
        return 0;
    }
    change->is_needless = port != NULL;
    if (port &&
        (port->node_address != wanted->node_address || (wanted->node_port && port->node_port != wanted->node_port)))
        return error_set(err, -EEXIST, "port %d is already published at %s:%d; unpublish it first", port->port,
                         s->network->shown[port - s->network->ports]->node_address, port->node_port);
    if (!port && s->network->port_count >= NET_PORTS_MAX)
        return error_set(err, -EINVAL, "sandbox %s already has %d published ports, which is the limit", s->id,
                         NET_PORTS_MAX);
    return 0;
}

static int submit(struct network_change *change, dsec_error *err) {
    struct sandbox *s = change->sandbox;
    int code = s->machine ? machine_check_request(s, true, err) : sandbox_require_running(s, err);
    if (code < 0 || weigh(change, err) < 0) return error_code(err);
    change->request = (struct machine_request){NEED_NOTHING, .finish = on_machine_done, .job = {enforce}};
    s->backend_busy = true;
    if (s->machine) {
        machine_enqueue(s->machine, &change->request);
    } else {
        change->request.job.done = on_container_done;
        lane_submit(s->node->lanes, LANE_OF_NETWORKS, &change->request.job);
    }
    return 0;
}

static int check_able(struct sandbox *s, dsec_error *err) {
    if (sandbox_require_running(s, err) < 0) return error_code(err);
    if (!s->backend->ops->plug)
        return error_set(err, -ENOTSUP, "sandbox %s has the backend \"%s\", which has no network", s->id,
                         s->spec->backend);
    if (s->network && s->network->change_count >= CHANGES_MAX)
        return error_set(err, -EAGAIN, "sandbox %s already has %d changes of its network waiting, which is the limit",
                         s->id, CHANGES_MAX);
    if (s->network) return 0;
    struct policy *none;
    if (network_vet_rules(&none, s->node, NULL, true, err) < 0) return error_code(err);
    network_new(s, none);
    policy_unref(none);
    return 0;
}

static int enqueue(struct network_change fields, dsec_error *err) {
    struct sandbox *s = fields.sandbox;
    struct network_change *change = must_copy(&fields, sizeof fields);
    if (check_able(s, err) < 0 || (!s->network->changes && submit(change, err) < 0)) {
        change_free(change);
        return error_code(err);
    }
    sandbox_ref(s);
    DL_APPEND(s->network->changes, change);
    s->network->change_count++;
    return 0;
}

int sandbox_set_rules(struct sandbox *s, const Dsec__V1__NetworkRules *rules, struct network_caller caller,
                      dsec_error *err) {
    struct network_change change = {.sandbox = s, .caller = caller, .kind = CHANGE_RULES};
    if (network_vet_rules(&change.policy, s->node, rules, caller.is_operator, err) < 0) return error_code(err);
    Dsec__V1__SandboxSpec spec = *s->spec;
    spec.network = rules_exist(rules) ? (Dsec__V1__NetworkRules *)rules : NULL;
    change.spec = spec_copy(&spec);
    return enqueue(change, err);
}

int sandbox_publish(struct sandbox *s, const Dsec__V1__PublishedPort *port, struct network_caller caller,
                    dsec_error *err) {
    struct network_change change = {.sandbox = s, .caller = caller, .kind = CHANGE_PUBLISH};
    if (port_read(&change.port, port, err) < 0 ||
        (!caller.is_operator && grants_check_port(&s->node->options.grants, &change.port, err) < 0))
        return error_code(err);
    return enqueue(change, err);
}

int sandbox_unpublish(struct sandbox *s, uint32_t port, bool is_udp, struct network_caller caller, dsec_error *err) {
    struct network_change change = {.sandbox = s, .caller = caller, .kind = CHANGE_UNPUBLISH};
    Dsec__V1__PublishedPort wanted = DSEC__V1__PUBLISHED_PORT__INIT;
    wanted.port = port;
    wanted.udp = is_udp;
    return port_read(&change.port, &wanted, err) < 0 ? error_code(err) : enqueue(change, err);
}
